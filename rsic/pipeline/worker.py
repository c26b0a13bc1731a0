"""Setting up a process for torch, above all a Ray worker."""

import ctypes
import gc
import platform
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def claim_device(threads: int, has_gpu: bool) -> "torch.device":
    """Keep torch to what Ray granted. Ray leaves a node's GPUs visible to work that asked for none."""
    collect_garbage_seldom()
    import torch

    from rsic.device import choose_device

    keep_freed_memory()
    torch.set_num_threads(threads)
    return choose_device("cuda" if has_gpu else "cpu", granted_by_ray=True)


def collect_garbage_seldom() -> None:
    """At Python's default rate, collecting takes much of the time of importing torch or reading a caption file."""
    gc.set_threshold(100_000)


def keep_freed_memory() -> None:
    """glibc would hand each batch's tensors back to the kernel, and the next batch would fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 * 1024**2)
