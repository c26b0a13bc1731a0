import safetensors.torch
import torch
from torch import nn

from rsic.training.optimizer import build_optimizer, load_checkpoint, optimizer_step, save_checkpoint


def test_a_checkpoint_has_the_released_layout_and_resumes_to_the_bit():
    torch.manual_seed(0)
    values = torch.randn(4, 3)
    unbroken, resumed = (nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)) for _ in range(2))
    optimizers = build_optimizer(unbroken), build_optimizer(resumed)
    optimizer_step(optimizers[0], unbroken[0](values).square().sum(), 0.1)  # the second layer gets no gradient

    checkpoint = save_checkpoint(unbroken, optimizers[0])
    moments = {f"adam/{index}/{name}" for index in (0, 1) for name in ("exp_avg", "exp_avg_sq", "step")}
    assert set(safetensors.torch.load(checkpoint)) == {f"model/{name}" for name in unbroken.state_dict()} | moments

    load_checkpoint(resumed, optimizers[1], checkpoint)
    for model, optimizer in zip((unbroken, resumed), optimizers, strict=True):
        optimizer_step(optimizer, model(values).square().sum(), 0.2)
    assert save_checkpoint(resumed, optimizers[1]) == save_checkpoint(unbroken, optimizers[0])
