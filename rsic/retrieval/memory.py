"""The training images that a model looks things up in. No held-out image or caption is ever among them."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rsic.data.dataset import Words
from rsic.errors import InputError
from rsic.store import Store

FORMAT = 1

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Memory:
    image_ids: list[int | str]
    captions: Sequence[Sequence[Words]]
    features: Vectors
    """Pooled, a row for each image."""
    sketches: Vectors | None = None
    """What tells a copy. Precomputed regions come with no pixels, and so with none."""
    centroids: Vectors | None = None
    """Of the lists of an approximate index."""
    files: list[str] | None = None
    """Each image's name in its dataset."""

    def save(self, store: Store, folder: str) -> None:
        arrays = {
            name: np.ascontiguousarray(value) for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        store.write(f"{folder}/index.safetensors", safetensors.numpy.save(arrays))
        texts = [list(map(" ".join, image)) for image in self.captions]
        record = {"format": FORMAT, "image_ids": self.image_ids, "files": self.files, "captions": texts}
        store.write_json(f"{folder}/index.json", record)

    @classmethod
    def load(cls, store: Store) -> "Memory":
        if not (store.exists("index.safetensors") and (record := store.read_record("index.json", FORMAT))):
            raise InputError(f"{store.address()} lacks index.json or index.safetensors. Copy the whole folder.")
        captions = [[tuple(text.split(" ")) for text in image] for image in record["captions"]]
        arrays = safetensors.numpy.load(store.read("index.safetensors"))
        return cls(record["image_ids"], captions, files=record.get("files"), **arrays)


def need_faiss() -> None:
    if importlib.util.find_spec("faiss") is None:
        raise InputError("retrieval needs faiss. Install faiss-cpu or faiss-gpu, as rsic's extras cpu and gpu do.")


def unit_length(vectors: NDArray[np.floating]) -> Vectors:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)).astype(np.float32, copy=False)
