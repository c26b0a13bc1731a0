"""Setting up a process for torch, above all a Ray worker."""

import ctypes
import gc
import os
import platform
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def claim_device(threads: int, has_gpu: bool) -> "torch.device":
    """Keep torch to what Ray granted, and to arithmetic that repeats."""
    collect_garbage_seldom()
    import torch

    keep_freed_memory()
    torch.set_num_threads(threads)
    if not (has_gpu and torch.cuda.is_available()):
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")


def collect_garbage_seldom() -> None:
    """At Python's default rate, collecting takes much of the time of importing torch or reading a caption file."""
    gc.set_threshold(100_000)


def keep_freed_memory() -> None:
    """glibc would hand each batch's tensors back to the kernel, and the next batch would fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 * 1024**2)
