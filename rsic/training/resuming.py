"""What makes resumed training equal unbroken training: a stored state, and randomness that needs no storing."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from rsic.training.adam import Adam


def as_bytes(tensors: Mapping[str, Tensor]) -> bytes:
    # Copies, because safetensors refuses tied weights.
    return safetensors.torch.save({key: tensor.to("cpu", copy=True).contiguous() for key, tensor in tensors.items()})


def save_state(model: nn.Module, optimizer: Adam | torch.optim.Adam) -> bytes:
    """The weights and the optimiser's moments, as one flat table."""
    moments = optimizer.state_dict()["state"]
    return as_bytes(
        {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        | {f"adam/{index}/{name}": tensor for index, tensors in moments.items() for name, tensor in tensors.items()}
    )


def restore_state(model: nn.Module, optimizer: Adam | torch.optim.Adam, state: bytes) -> None:
    weights: dict[str, Tensor] = {}
    moments: dict[int, dict[str, Tensor]] = {}
    for path, tensor in safetensors.torch.load(state).items():
        owner, _, name = path.partition("/")
        if owner == "model":
            weights[name] = tensor
        else:
            index, _, name = name.partition("/")
            moments.setdefault(int(index), {})[name] = tensor.clone()
    model.load_state_dict(weights)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": moments})


@contextmanager
def seeded(seed: int, epoch: int, device: torch.device) -> Iterator[np.random.Generator]:
    random = np.random.default_rng([seed, epoch])
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(int(random.integers(2**63)))
        yield random
