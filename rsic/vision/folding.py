"""Folding batch norm into the convolution before it."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn


@torch.no_grad()
def fold_batch_norm(network: nn.Module, run: Callable[[nn.Module], Tensor]) -> nn.Module:
    """A network that computes the same with fewer passes over memory. `run` applies a network to a probe image."""
    folded = copy.deepcopy(network)
    expected, pairs = _find_pairs(folded, run)
    for convolution_name, norm_name in pairs.items():
        convolution, norm = folded.get_submodule(convolution_name), folded.get_submodule(norm_name)
        folded.set_submodule(convolution_name, nn.utils.fuse_conv_bn_eval(convolution, norm))  # type: ignore[type-var,arg-type]
        folded.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation
    # Hooks cannot see that a convolution's output also feeds something else, as in pre-activation networks.
    error = (run(folded) - expected).abs().max()
    return folded if error <= 1e-4 * expected.abs().max() else network


def _find_pairs(network: nn.Module, run: Callable[[nn.Module], Tensor]) -> tuple[Tensor, dict[str, str]]:
    """The network's output, and for each convolution the norm that reads its output directly."""
    names = {module: name for name, module in network.named_modules()}
    made_by: dict[Tensor, str] = {}
    pairs: dict[str, str] = {}

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            made_by[output] = names[module]
        elif inputs[0] in made_by and module.track_running_stats:
            pairs[made_by[inputs[0]]] = names[module]

    watched = (module for module in names if type(module) is nn.Conv2d or isinstance(module, nn.BatchNorm2d))
    hooks = [module.register_forward_hook(watch) for module in watched]
    output = run(network)
    for hook in hooks:
        hook.remove()
    return output, pairs
