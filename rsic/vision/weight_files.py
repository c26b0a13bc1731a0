"""A user's file of a backbone's weights, under whatever names their training code has given the tensors."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from rsic.errors import InputError, count, some

# torch.compile, DataParallel, FSDP and activation checkpointing add these, at any depth.
_WRAPPERS = {"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
# Contrastive pretraining keeps a slow copy of the network, which its authors do not use afterwards.
_COPIES = ("encoder_k", "momentum")
_MAX_NESTING = 4


def read_weights_file(name: str, path: Path) -> dict[str, Tensor]:
    """The dictionaries within a checkpoint become prefixes of the tensors' names."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # many checkpoints hold their command's arguments
            is_safetensors = path.suffix.lower() == ".safetensors"
            state: Any = (
                safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
            )
        return dict(_tensors_in(state.get("state_dict", state), "", _MAX_NESTING))
    except Exception as error:
        raise InputError(
            f"{path} does not hold weights of {name}, or is cut off. Give a .safetensors file, or a file saved with "
            "torch.save(model.state_dict(), FILE). rsic does not load a pickled model, as that runs code."
        ) from error


def own_weights(state: Mapping[str, Tensor], network: nn.Module, name: str, path: str) -> dict[str, Tensor]:
    """The tensors below the one prefix that has all of the network's, such as `model.backbone.`, without it."""
    own = {_unwrapped(key): key for key in network.state_dict()}
    needed, given = [key for key in own if not key.endswith("num_batches_tracked")], set(map(_unwrapped, state))
    prefixes = sorted(key.removesuffix(needed[0]) for key in given if needed and f".{key}".endswith(f".{needed[0]}"))
    whole = [prefix for prefix in prefixes if all(prefix + key in given for key in needed)]
    whole = [""] if "" in whole else [each for each in whole if not any(word in each for word in _COPIES)] or whole
    if whole[1:]:
        raise InputError(f"{path} holds {name} several times, under {some(whole)}. Save the one to use by itself.")
    prefix = next(iter(whole), "")
    below = {_unwrapped(key).removeprefix(prefix): state[key] for key in state if _unwrapped(key).startswith(prefix)}
    return {own.get(key, key): tensor for key, tensor in below.items()}


def load_weights(network: nn.Module, state: Mapping[str, Tensor], heads: tuple[str, ...], name: str, path: str) -> None:
    """`state` may also hold the `heads`, such as a classifier, which the network lacks."""
    shapes = {key: list(tensor.shape) for key, tensor in state.items()}
    for key, tensor in network.state_dict().items():
        if shapes.get(key, list(tensor.shape)) != list(tensor.shape):
            raise InputError(
                f'{path} does not fit {name}: "{key}" is {shapes[key]} there and {list(tensor.shape)} in the network. '
                "Name the backbone that these weights belong to; it must read three bands."
            )
    missing, extra = network.load_state_dict(state, strict=False)
    unexpected = [key for key in extra if not key.startswith(tuple(f"{head}." for head in heads))]
    if missing or unexpected:
        raise InputError(
            f"{path} does not fit {name}: {count(len(missing), 'tensor')} missing and {len(unexpected)} unexpected, "
            f'such as "{[*missing, *unexpected][0]}". Name the backbone that these weights belong to.'
        )


def _tensors_in(state: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    for key, value in state.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value.detach()
        elif isinstance(value, Mapping) and depth:
            yield from _tensors_in(value, f"{prefix}{key}.", depth - 1)


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)
