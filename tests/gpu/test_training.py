from functools import partial

import numpy as np
import pytest
import torch

from rsic.admin.gpu_check import TOKENIZER, TRAIN, differences, toy_trainer
from rsic.device import has_bf16
from rsic.spec.registry import LOSSES
from rsic.training.batching import TrainingCaptions
from rsic.training.fusion import fused_epoch
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from rsic.training.optimizer import load_checkpoint, optimizer_step, save_checkpoint
from rsic.vision.backbones import as_bytes
from tests.gpu.cases import MODELS, OWN, Slow, config_of, slow_except, training


@pytest.mark.parametrize("model", MODELS)
def test_a_model_trains_as_on_the_cpu(gpu, model):
    assert differences(partial(training, config_of(model)), gpu) == []


@pytest.mark.parametrize("loss", [name for name in LOSSES if name != "pce"])
def test_a_loss_trains_as_on_the_cpu(gpu, loss):
    assert differences(partial(training, config_of("lstm", loss=loss, label_smoothing=0.1)), gpu) == []


def test_fused_trials_train_as_on_the_cpu(gpu):
    def work(device):
        configs = [config_of("lstm", loss=loss) for loss in ("pce", "nce", f"{OWN}:plain_loss")]
        trainers = [toy_trainer(config, device)[0] for config in configs]
        epochs = [measures for epoch in (1, 2) for measures in fused_epoch(trainers, epoch)]
        return {name: np.array([measures[name] for measures in epochs]) for name in epochs[0]}

    assert differences(work, gpu) == []


@pytest.mark.parametrize("form", ["beam", "sample"])
@pytest.mark.parametrize("model", [*slow_except("lstm"), "Lstm", "Gru"])
def test_scst_trains_as_on_the_cpu(gpu, model, form):
    assert differences(partial(training, config_of(model, scst=form)), gpu) == []


@pytest.mark.parametrize("model", slow_except("lstm", "soft"))
def test_mixed_precision_stays_near_the_cpus_fp32(gpu, model):
    def losses(device):
        results = training(config_of(model, precision="bf16" if device.type == "cuda" else "fp32"), device)
        return {"losses": results["losses"]}

    if not has_bf16(gpu):
        pytest.skip("this GPU has no native bf16")
    assert differences(losses, gpu, tolerance=0.05) == []


@pytest.mark.parametrize("model", ["lstm", Slow("hard"), Slow("adaptive+vt"), Slow("retrieval")])
def test_a_resumed_trial_equals_an_unbroken_one_to_the_bit(gpu, model):
    config = config_of(model, **({} if model in ("lstm", "hard") else {"dropout": 0.2}))
    (unbroken, _), (resumed, _), (stopped, _) = (toy_trainer(config, gpu) for _ in range(3))
    stopped.train_epoch(1)
    load_checkpoint(resumed.model, resumed.optimizer, save_checkpoint(stopped.model, stopped.optimizer))
    unbroken.train_epoch(1)
    ends = [(each.train_epoch(2), each.validation_loss(), each.validate()) for each in (unbroken, resumed)]
    assert ends[0] == ends[1]
    assert as_bytes(unbroken.model.state_dict()) == as_bytes(resumed.model.state_dict())


@pytest.mark.parametrize("gpu", ["real"], indirect=True)
def test_the_host_waits_in_no_step_after_the_first(gpu):
    """tests/training/test_device.py shows on a CPU that a step asks for no value."""
    trainer, inputs = toy_trainer(config_of("lstm"), gpu)
    losses = []
    try:
        for batch in TrainingCaptions(TRAIN.captions, inputs, TOKENIZER, 5).shuffled(2, np.random.default_rng(0)):
            losses.append(batch_loss(trainer.model, positive_cross_entropy, batch))
            optimizer_step(trainer.optimizer, losses[-1], 1e-3)
            torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().tolist() == [True] * 4
