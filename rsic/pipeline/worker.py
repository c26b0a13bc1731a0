"""Setting up torch inside a Ray worker."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def claim_device(threads: int, has_gpu: bool) -> "torch.device":
    """Keep torch to what Ray granted, and to arithmetic that repeats."""
    import torch

    torch.set_num_threads(threads)
    if not (has_gpu and torch.cuda.is_available()):
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda")
