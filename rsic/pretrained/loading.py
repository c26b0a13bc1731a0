"""Loading a base model with transformers, from its stored files. No code of the model's author is run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from rsic.errors import InputError, RsicError, describe
from rsic.pretrained.files import BaseModel

LOCAL: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


@contextmanager
def blaming(base: BaseModel, what: str) -> Iterator[None]:
    """transformers raises many kinds of errors for a model that it cannot use."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (RsicError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise InputError(f"{base.name} {what} ({describe(error)}).") from error


def load_network(base: BaseModel, reads_images: bool) -> Any:
    """On the CPU, frozen, and in eval mode."""
    auto: Any = transformers.AutoModelForImageTextToText if reads_images else transformers.AutoModelForCausalLM
    dtype = torch.bfloat16 if base.is_large else torch.float32
    # The weights of a large model are mapped from their files, so they need no free memory until they are used.
    check_fits(base, 0 if base.is_large else base.weight_bytes, torch.device("cpu"))
    with base.opened() as folder, blaming(base, "cannot be loaded"), torch.random.fork_rng(devices=[]):
        network, found = auto.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True, **LOCAL
        )
    check_complete(base, found["missing_keys"])
    return network.requires_grad_(False).eval()


def check_complete(base: BaseModel, missing_keys: Iterable[str]) -> None:
    """transformers fills a missing tensor with random values. An encoder's pooler is never read here."""
    if missing := sorted(key for key in missing_keys if "pooler." not in key):
        raise InputError(f"{base.name} lacks {len(missing)} of its tensors, such as {missing[0]}. Download it again.")


def check_fits(base: BaseModel, needed: int, device: torch.device, advice: str = "") -> None:
    """`needed` is in bytes."""
    if device.type == "cuda":
        free, place, sharing = torch.cuda.mem_get_info(device)[0], "the GPU", "gpus_per_trial"
    else:
        free, place, sharing = free_memory(), "this machine", "cpus_per_trial"
    if needed > free:
        raise InputError(
            f"{base.name} does not fit: it needs about {needed / 1e9:,.1f} GB, and {place} has {free / 1e9:,.1f} GB "
            f"free. {advice}If other trials share {place}, raise {sharing}. Otherwise choose a smaller model."
        )


def free_memory() -> int:
    import psutil

    return psutil.virtual_memory().available
