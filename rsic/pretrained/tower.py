"""A vision-language model's frozen vision tower, whose output is stored as features.

`tokens` are the image's tokens after the connector, [T, D]. For a model on the plain path they are its pixels, [S, S].
"""

import inspect
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rsic.device import full_gpu_reported
from rsic.pretrained.files import BaseModel
from rsic.pretrained.loading import check_fits, load_network
from rsic.pretrained.prompt import Prompt, prompt_of

IMAGES_AT_ONCE = {"cpu": 1, "cuda": 16}


class Tower:
    @full_gpu_reported()
    def __init__(self, base: BaseModel, side: int, device: torch.device) -> None:
        self._prompt, self._is_fast, self._device = prompt_of(base, side, None), base.is_fast, device
        network = load_network(base, reads_images=True)
        if base.is_fast:
            drop(network, network.get_decoder(), network.get_output_embeddings())
        check_fits(base, bytes_of(network) * (device.type == "cuda"), device)
        self._network = network.to(device)

    @full_gpu_reported()
    @torch.no_grad()
    def __call__(self, pixels: NDArray[np.uint8]) -> dict[str, NDArray[np.float32]]:
        """Turn [B, S, S, 3] into `tokens` and `pooled`."""
        step, run = IMAGES_AT_ONCE[self._device.type], image_tokens if self._is_fast else encoder_output
        parts = (pixels[first : first + step] for first in range(0, len(pixels), step))
        outputs = (run(self._network, self._prompt, part).float().cpu().numpy() for part in parts)
        if self._is_fast:
            return {"tokens": (tokens := np.concatenate(list(outputs))), "pooled": tokens.mean(axis=1)}
        return {"tokens": packed(pixels), "pooled": np.concatenate([each.mean(axis=1) for each in outputs])}


def inputs_for(network: Any, prompt: Prompt, pixels: NDArray[np.uint8]) -> dict[str, Tensor]:
    return {
        name: value.to(network.device, network.dtype if value.is_floating_point() else None)
        for name, value in prompt.inputs(list(pixels)).items()
    }


def image_tokens(network: Any, prompt: Prompt, pixels: NDArray[np.uint8]) -> Tensor:
    """[B, T, D]."""
    takes, inputs = inspect.signature(network.get_image_features).parameters, inputs_for(network, prompt, pixels)
    found = network.get_image_features(**{name: inputs[name] for name in inputs if name in takes}).pooler_output
    return torch.cat(list(found)).view(len(pixels), -1, found[0].shape[-1])


def encoder_output(network: Any, prompt: Prompt, pixels: NDArray[np.uint8]) -> Tensor:
    """[B, patches, F]. Each architecture calls its tower in its own way, so the call is watched and then ended."""
    inputs = with_captions(network, prompt, inputs_for(network, prompt, pixels), None)
    output = intercepted(tower_of(network), network, inputs, is_before=False)
    patches = output if isinstance(output, Tensor) else output[0]
    return patches.reshape(len(pixels), -1, patches.shape[-1])


def with_captions(network: Any, prompt: Prompt, inputs: dict[str, Tensor], ids: Tensor | None) -> dict[str, Tensor]:
    """The inputs of teacher forcing, for caption tokens [B, L]. The last L + 1 logits predict those and one more."""
    inputs = prompt.open_ended(inputs)
    rows = len(inputs.get("input_ids", next(iter(inputs.values()))))
    ids = torch.zeros(rows, 0, dtype=torch.int64, device=network.device) if ids is None else ids
    if network.config.is_encoder_decoder:
        settings = network.generation_config
        start = settings.bos_token_id if settings.decoder_start_token_id is None else settings.decoder_start_token_id
        return inputs | {"decoder_input_ids": nn.functional.pad(ids, (1, 0), value=start)}
    # PaliGemma's token type 1 is the caption. In the other models, 1 is the image.
    is_suffix = int(network.config.model_type == "paligemma")
    values = {"attention_mask": 1, "token_type_ids": is_suffix, "mm_token_type_ids": 0}
    longer = {
        name: nn.functional.pad(inputs[name], (0, ids.shape[1]), value=values[name]) for name in values.keys() & inputs
    }
    return inputs | longer | {"input_ids": torch.cat([inputs["input_ids"], ids], dim=1)}


class _Seen(Exception):
    pass


def intercepted(module: nn.Module, network: nn.Module, inputs: dict[str, Any], is_before: bool) -> Any:
    """Run a network only as far as one of its modules. Returns that module's keyword arguments, or its output."""

    def stop(_: nn.Module, args: Any, seen: Any) -> None:
        raise _Seen(seen)

    with module.register_forward_pre_hook(stop, with_kwargs=True) if is_before else module.register_forward_hook(stop):
        try:
            network(**inputs)
        except _Seen as seen:
            return seen.args[0]
    raise ValueError(f"it never calls its {type(module).__name__}")


def tower_of(network: Any) -> nn.Module:
    found = [network.get_encoder(modality="image"), getattr(network.base_model, "image_encoder", network)]
    return next((each for each in found if each not in (network, network.base_model)), None) or network.get_encoder()


def drop(network: nn.Module, *parts: nn.Module) -> None:
    """Free the memory of modules that will not be called."""
    for name in [name for name, module in network.named_modules() if module in parts]:
        network.set_submodule(name, nn.Identity())


def bytes_of(network: nn.Module) -> int:
    return sum(weights.nbytes for weights in network.parameters())


def packed(pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Features are float32, whose 24 bits hold one pixel exactly."""
    return (pixels.astype(np.int32) << [16, 8, 0]).sum(axis=-1).astype(np.float32)


def unpacked(values: Tensor) -> NDArray[np.uint8]:
    return (values.cpu().numpy().astype(np.int32)[..., None] >> [16, 8, 0]).astype(np.uint8)
