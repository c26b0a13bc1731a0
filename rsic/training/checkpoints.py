"""Checkpoints and seeding. Together they make resumed training equal to uninterrupted training, bit for bit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer


def as_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # The tensors are copied because safetensors refuses tied weights.
    return safetensors.torch.save({key: tensor.to("cpu", copy=True).contiguous() for key, tensor in tensors.items()})


def save_checkpoint(model: nn.Module, optimizer: Optimizer) -> bytes:
    """The weights and the optimizer's state, as one safetensors file."""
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


@contextmanager
def seeded(seed: int, epoch: int, device: torch.device) -> Iterator[np.random.Generator]:
    """Each epoch has its own random streams, so a checkpoint needs no generator state."""
    random = np.random.default_rng([seed, epoch])
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(int(random.integers(2**63)))
        yield random
