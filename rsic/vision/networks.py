"""Building a backbone's network by name, and loading its weights."""

from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from rsic.components import BACKBONES, Component
from rsic.errors import InputError, count, suggestion


def check_name(backbone: Component) -> None:
    if backbone.source is not None:
        backbone.load(BACKBONES)
    elif not (backbone.name in BACKBONES or backbone.name.startswith("hf-hub:") or timm.is_model(backbone.name)):
        raise InputError(
            f'backbone: "{backbone.name}" is not {", ".join(BACKBONES)}, a timm name or FILE.py:NAME.'
            + suggestion(backbone.name, [*BACKBONES, *timm.list_models()])
        )


def build_network(backbone: Component, pretrained: bool) -> nn.Module:
    """The network with no classifier. Random weights are the same each time."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if backbone.source is not None or backbone.name in BACKBONES:
            return backbone.load(BACKBONES)(pretrained).eval()
        return timm.create_model(backbone.name, pretrained=pretrained, num_classes=0).eval()


def input_of(network: nn.Module) -> tuple[int, list[float], list[float]]:
    """The side in pixels, and each band's mean and deviation, that the weights were trained with."""
    config = _config(network)
    side = config.get("input_size", (3, 224, 224))[-1]
    return side, list(config.get("mean", IMAGENET_DEFAULT_MEAN)), list(config.get("std", IMAGENET_DEFAULT_STD))


def pooled(network: Any, images: Tensor) -> Tensor:
    """The last block's output, averaged over the image: [B, 3, S, S] to [B, F]."""
    # Some of timm's heads (VGG, MobileNet) hold layers after the pooling. Those are left out.
    has_deep_head = getattr(network, "head_hidden_size", None) not in (None, getattr(network, "num_features", None))
    output = network.forward_features(images) if has_deep_head else network(images)
    if output.ndim != 4:
        return output
    return output.mean(dim=(1, 2) if getattr(network, "output_fmt", "") == "NHWC" else (2, 3))


def load_weights_file(network: nn.Module, name: str, path: Path) -> None:
    """Load a safetensors file or a torch state dict, which may also hold the classifier."""
    try:
        is_safetensors = path.suffix.lower() == ".safetensors"
        given: Any = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        given = {key.removeprefix("module."): tensor for key, tensor in given.get("state_dict", given).items()}
        shapes = {key: list(tensor.shape) for key, tensor in given.items()}
    except Exception as error:
        raise InputError(
            f"{path} does not hold weights of {name}. Give a .safetensors file, or a file saved with "
            "torch.save(model.state_dict(), FILE); a whole pickled model is never run."
        ) from error
    for key, tensor in network.state_dict().items():
        if shapes.get(key, list(tensor.shape)) != list(tensor.shape):
            raise InputError(
                f'{path} does not fit {name}: "{key}" is {shapes[key]} there and {list(tensor.shape)} in the network. '
                "Name the backbone that these weights belong to; it must read three bands."
            )
    missing, extra = network.load_state_dict(given, strict=False)
    heads = _config(network).get("classifier") or ()
    prefixes = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    foreign = [key for key in extra if not key.startswith(prefixes)]
    if missing or foreign:
        raise InputError(
            f"{path} does not fit {name}: {count(len(missing), 'tensor')} missing and {len(foreign)} unknown, "
            f'such as "{[*missing, *foreign][0]}". Name the backbone that these weights belong to.'
        )


def _config(network: nn.Module) -> dict[str, Any]:
    return getattr(network, "pretrained_cfg", {})
