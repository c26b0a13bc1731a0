"""The optimizer, its learning rate at each step, and checkpoints of a model with its optimizer."""

import math

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from rsic.spec.settings import TrialConfig
from rsic.vision.backbones import as_bytes

SGD_MOMENTUM = 0.9


def build_optimizer(model: nn.Module, name: str = "adam", weight_decay: float = 0.0) -> Optimizer:
    """Frozen parameters stay in the list and get no state, so a parameter's number in a checkpoint never changes."""
    if name == "sgd":
        return torch.optim.SGD(model.parameters(), momentum=SGD_MOMENTUM, weight_decay=weight_decay)
    kind = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
    return kind(model.parameters(), weight_decay=weight_decay, fused=True)


def optimizer_step(optimizer: Optimizer, loss: Tensor, learning_rate: float, grad_clip: float = 0.0) -> None:
    loss.backward()
    update_weights(optimizer, learning_rate, grad_clip)


def update_weights(optimizer: Optimizer, learning_rate: float, grad_clip: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
    if grad_clip:
        nn.utils.clip_grad_norm_([each for group in optimizer.param_groups for each in group["params"]], grad_clip)
    optimizer.step()
    optimizer.zero_grad()


def learning_rate_at(config: TrialConfig, step: int, steps_per_epoch: int) -> float:
    """The rates of `LinearLR` and `CosineAnnealingLR`, after a linear warm-up. Steps count from 1.

    It is a function of the step, so a checkpoint needs no scheduler's state.
    """
    assert config.learning_rate and config.epochs
    if step <= (warmup := config.warmup_epochs * steps_per_epoch):
        return config.learning_rate * (step / warmup)
    done = (step - 1 - math.floor(warmup)) / (config.epochs * steps_per_epoch - math.floor(warmup))
    factors = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return config.learning_rate * factors[config.lr_schedule]


def save_checkpoint(model: nn.Module, optimizer: Optimizer) -> bytes:
    state = optimizer.state_dict()["state"]
    return as_bytes(
        {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        | {f"adam/{index}/{name}": tensor for index, tensors in state.items() for name, tensor in tensors.items()}
    )


def load_checkpoint(model: nn.Module, optimizer: Optimizer, checkpoint: bytes) -> None:
    weights: dict[str, Tensor] = {}
    state: dict[int, dict[str, Tensor]] = {}
    for path, tensor in safetensors.torch.load(checkpoint).items():
        owner, _, name = path.partition("/")
        if owner == "model":
            weights[name] = tensor
        else:
            index, _, name = name.partition("/")
            state.setdefault(int(index), {})[name] = tensor.clone()
    model.load_state_dict(weights)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
