"""The optimizer, checkpoints and seeding. Together they make resumed training equal to unbroken training."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

_DEFAULTS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0}


class Adam:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self._parameters = list(parameters)
        self._state: dict[int, dict[str, Tensor]] = {}

    def descend(self, loss: Tensor, rate: float) -> None:
        """One step. A parameter that the loss does not reach stays as it is."""
        loss.backward()
        reached = {index: weights for index, weights in enumerate(self._parameters) if weights.grad is not None}
        for index in reached.keys() - self._state.keys():
            zeros = {name: torch.zeros_like(reached[index]) for name in ("exp_avg", "exp_avg_sq")}
            self._state[index] = zeros | {"step": torch.zeros((), device=loss.device)}
        means, squares, steps = ([self._state[i][name] for i in reached] for name in ("exp_avg", "exp_avg_sq", "step"))
        weights, gradients = list(reached.values()), [each.grad for each in reached.values() if each.grad is not None]
        with torch.no_grad():
            torch._foreach_add_(steps, 1)
            torch._fused_adam_(
                weights, gradients, means, squares, [], steps, lr=rate, amsgrad=False, maximize=False, **_DEFAULTS
            )
        for each in weights:
            each.grad = None

    def state_dict(self) -> dict[str, Any]:
        """As that of `torch.optim.Adam`."""
        return {"state": self._state}

    def load_state_dict(self, given: Mapping[str, Any]) -> None:
        self._state = {
            index: {name: tensor.to(self._parameters[index].device) for name, tensor in moments.items()}
            for index, moments in given["state"].items()
        }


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
