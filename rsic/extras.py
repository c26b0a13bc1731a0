"""Packages that only an extra of rsic installs."""

import importlib.util
from typing import Any

from rsic.errors import InputError


def need_faiss(work: str = "retrieval") -> None:
    """It does not import faiss, whose OpenMP runtime can clash with PyTorch's."""
    if importlib.util.find_spec("faiss") is None:
        raise InputError(f"{work} needs faiss. Install faiss-cpu or faiss-gpu, as rsic's extras cpu and gpu do.")


def import_faiss(work: str = "retrieval") -> Any:
    need_faiss(work)
    return importlib.import_module("faiss")
