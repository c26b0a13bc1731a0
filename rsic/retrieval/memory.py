"""The training images that a model searches. No held-out image or caption is ever among them."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rsic.data.dataset import Words
from rsic.errors import InputError
from rsic.store import Store

FORMAT = 2
"""Format 1 always had the ids and the captions, and no digests."""

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Memory:
    image_ids: list[int | str]
    captions: Sequence[Sequence[Words]]
    """The ids and the captions are empty in a saved model that does not keep them."""
    features: Vectors
    """Pooled features, with a row for each image."""
    sketches: Vectors | None = None
    """Small summaries of the pixels, which identify copies. Precomputed regions have no pixels, and so have none."""
    centroids: Vectors | None = None
    """The centroids of an approximate index."""
    files: list[str] | None = None
    """Each image's name in its dataset."""
    digests: list[str] | None = None
    """The hash of each image's file."""

    def save(self, store: Store, folder: str) -> None:
        arrays = {
            name: np.ascontiguousarray(value) for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        store.write(f"{folder}/index.safetensors", safetensors.numpy.save(arrays))
        texts = [list(map(" ".join, image)) for image in self.captions]
        lists = {"digests": self.digests, "image_ids": self.image_ids, "files": self.files, "captions": texts}
        store.write_json(
            f"{folder}/index.json", {"format": FORMAT} | {key: kept for key, kept in lists.items() if kept}
        )

    @classmethod
    def load(cls, store: Store) -> "Memory":
        if not (store.exists("index.safetensors") and (record := store.read_record("index.json", 1, FORMAT))):
            raise InputError(f"{store.address()} lacks index.json or index.safetensors. Copy the complete folder.")
        captions = [[tuple(text.split(" ")) for text in image] for image in record.get("captions", ())]
        arrays = safetensors.numpy.load(store.read("index.safetensors"))
        ids, files, digests = record.get("image_ids", []), record.get("files"), record.get("digests")
        return cls(ids, captions, files=files, digests=digests, **arrays)


def need_faiss() -> None:
    if importlib.util.find_spec("faiss") is None:
        raise InputError("retrieval needs faiss. Install faiss-cpu or faiss-gpu, as rsic's extras cpu and gpu do.")


def unit_length(vectors: NDArray[np.floating]) -> Vectors:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype(np.float32, copy=False)
