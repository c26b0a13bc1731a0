"""What this machine's processors offer."""

from collections.abc import Sequence

import numpy as np
import torch

from rsic.processor import cpu_name


def choose_device(wanted: str = "auto") -> torch.device:
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.device(wanted)


def send(arrays: Sequence[np.ndarray], device: torch.device) -> list[torch.Tensor]:
    """Arrays of one type, in one copy. From pinned memory, it does not wait for the GPU's earlier work."""
    joined = torch.from_numpy(np.concatenate(arrays, axis=None))
    moved = (joined.pin_memory() if device.type == "cuda" else joined).to(device, non_blocking=True)
    parts = moved.split([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


def processor_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()


def has_bf16(device: torch.device) -> bool:
    """Whether bfloat16 products are native here. Emulated ones are far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
