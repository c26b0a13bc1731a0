"""Adam by torch's fused kernel. `torch.optim` would first import torch's compiler, which takes as long as torch."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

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
