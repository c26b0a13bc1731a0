"""Choosing the device that torch computes on, and setting up a process for it. Importing this loads no torch."""

from __future__ import annotations

import ctypes
import gc
import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from rsic.errors import InputError, RsicError, count

if TYPE_CHECKING:
    import torch


# For each major release of CUDA, the oldest NVIDIA driver that runs it.
OLDEST_DRIVER = {"12": 525, "13": 580}

_NAME = re.compile(r"auto|cpu|cuda(?::(0|[1-9][0-9]{0,3}))?")
# Only torch's own allocator raises OutOfMemoryError. The driver and NVIDIA's libraries use these messages.
_FULL = re.compile(r"CUDA.*out of memory|CU\w+_ALLOC(ATION)?_FAILED")
_FREE_IT = "Stop the other programs that use it, which nvidia-smi lists."

# A trial's matrices are too small to keep more threads busy.
MOST_TRIAL_CORES = 16

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4


@dataclass(frozen=True)
class Hardware:
    """Where a job computes. Nothing is imported or set until the job claims it, so a light job loads no torch."""

    device: str = "auto"
    threads: int | None = None
    granted_by_ray: bool = False

    @classmethod
    def granted(cls, threads: int, has_gpu: bool) -> Hardware:
        """The hardware of a Ray worker. Ray leaves a node's GPUs visible even to a task that asked for none."""
        return cls("cuda" if has_gpu else "cpu", threads, granted_by_ray=True)

    def claim(self) -> torch.device:
        if self.granted_by_ray:
            collect_garbage_seldom()
        import torch

        if self.granted_by_ray:
            keep_freed_memory()
        if self.threads:
            torch.set_num_threads(self.threads)
        return choose_device(self.device, granted_by_ray=self.granted_by_ray)

    @property
    def processor(self) -> str:
        return cpu_name() if self.device == "cpu" else processor_name(self.claim())


def check_device(device: str) -> None:
    """Refuse a bad device before any work. `auto` is always valid, so it does not import torch."""
    if device != "auto":
        choose_device(device)


def choose_device(wanted: str | torch.device = "auto", *, granted_by_ray: bool = False) -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. A GPU is tested, and its numerics are set for the whole process."""
    import torch

    if not (named := _NAME.fullmatch(name := str(wanted))):
        why = "is not supported: rsic uses only NVIDIA's GPUs" if name.startswith("mps") else "is unknown"
        raise InputError(f'the device "{name}" {why}. Give auto, cpu, cuda or cuda:N.')
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # makes cuBLAS deterministic; read at the first matmul
    if not (fault := gpu_fault(int(named[1] or 0))):
        _set_gpu_numerics()
        return torch.device("cuda" if name == "auto" else name)
    cause, fix = fault
    if not granted_by_ray:
        instead = "pass --device cpu, or set gpus_per_trial: 0 for rsic.train"
        raise InputError(f"the GPU cannot be used: {cause}.\n{fix} To use the CPU, {instead}.")
    if os.environ.get("RSIC_LOGICAL_GPUS") == "1":
        return torch.device("cpu")
    raise RsicError(f"Ray granted a GPU that cannot be used: {cause}.\n{fix} To use CPUs, set gpus_per_trial: 0.")


def gpu_fault(index: int) -> tuple[str, str] | None:
    """Why torch cannot compute on this GPU, and how to fix that. None if it can."""
    import torch

    if 0 < (seen := torch.cuda.device_count()) <= index:
        fix = "Count from cuda:0, check CUDA_VISIBLE_DEVICES, and pass every GPU to any container."
        return f"PyTorch sees {count(seen, 'GPU')}, so there is no cuda:{index}", fix
    try:
        torch.ones(1, device=f"cuda:{index}").item()
    except (AssertionError, RuntimeError) as error:
        if _FULL.search(str(error)):
            return "its memory is full", _FREE_IT
        if not (cuda := torch.version.cuda):
            return f"PyTorch {torch.__version__} is built without CUDA", "Install a PyTorch that is built with CUDA."
        oldest = OLDEST_DRIVER.get(cuda.partition(".")[0])
        driver = f"NVIDIA driver {oldest} or later" if oldest else "an NVIDIA driver for that release"
        first_sentence = re.split(r"\.\s|\n", str(error))[0]
        return first_sentence, (
            f"This PyTorch is built for CUDA {cuda}, which needs {driver}; nvidia-smi shows yours. Update the driver, "
            "or install a PyTorch that is built for your driver and GPU, and pass the GPU to any container."
        )
    return None


def _set_gpu_numerics() -> None:
    """Make results deterministic and equal to the CPU's within rounding, without needing a C compiler."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    torch.set_deterministic_debug_mode("warn")  # an error would refuse a user's model for one such operation
    # In that mode, only plain attention has a deterministic backward pass.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    # Recent releases of torch send some matmuls to Triton, which compiles with gcc.
    if python_native := getattr(torch.backends, "python_native", None):
        python_native.disable_dispatch_keys("CUDA")


@contextmanager
def full_gpu_reported() -> Iterator[None]:
    """Turn a GPU out-of-memory error into a message with advice. It also decorates a function."""
    try:
        yield
    except RuntimeError as error:
        import torch

        if not (isinstance(error, torch.OutOfMemoryError) or _FULL.search(str(error))):
            raise
        raise RsicError(
            f"the GPU's memory is full.\n{_FREE_IT} In a run, lower batch_size, or raise gpus_per_trial so that "
            "fewer trials share a GPU. With caption or evaluate, pass --device cpu."
        ) from error


def processor_name(device: torch.device) -> str:
    import torch

    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name()


def has_bf16(device: torch.device) -> bool:
    """Whether the device has native bfloat16 matmul. Emulation is far slower than fp32."""
    import torch

    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


@cache
def cpu_name() -> str:
    listing = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    found = re.search(r"^model name\s*: (.+)", listing, re.MULTILINE)
    return found[1].strip() if found else platform.processor() or platform.machine()


def collect_garbage_seldom() -> None:
    """At Python's default rate, collecting takes much of the time of importing torch or reading a caption file."""
    gc.set_threshold(100_000)


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        gc.disable()
        yield


def return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread alone, so large images would add up over the threads."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def merge_freed_memory() -> None:
    """glibc sets small freed blocks aside. They split the gaps between large tensors, which then fit in no gap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MXFAST, 0)


def cache_few_kernels() -> None:
    """In bf16, oneDNN keeps a kernel for each shape, and each batch has a new length. It reads these at first use."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "64")


def keep_freed_memory() -> None:
    """glibc would hand each batch's tensors back to the kernel, and the next batch would fault every page in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 512 * 1024**2)
