"""A trial's index in the store. Each image's nearest training image is found once, and trials share it."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from rsic.data.splits import Split, split_file
from rsic.device import Hardware
from rsic.jobs import SerialJob
from rsic.metrics.ngrams import Ints
from rsic.retrieval.search import Index, Memory, find_centroids
from rsic.store import Store, key_of
from rsic.store.tensors import read_tensors, write_tensors
from rsic.vision.features import open_arrays

FORMAT = 1
RECALL_IMAGES = 1_000


@dataclass(frozen=True)
class Lookup(SerialJob):
    """As a job, it finds the nearest training image for each row of the training dataset's own features."""

    store: Store
    train_key: str
    features: Mapping[str, str]
    """For each role, the key of the features that hold the training images."""
    search: str | None

    title = "Finding each image's nearest training image"

    def missing(self) -> list[str]:
        return [] if self.store.exists(file := self._nearest_file(self.features)) else [file]

    def step(self, hardware: Hardware) -> None:
        self.nearest(self.features, has_gpu=hardware.device == "cuda")

    @cached_property
    def train(self) -> Split:
        if (split := Split.read(self.store, self.train_key)) is None:
            raise self.store.damaged(split_file(self.train_key), None)
        return split

    @property
    def folder(self) -> str:
        searched = self.features.get("pooled"), self.features.get("sketches")
        return f"indexes/{key_of(FORMAT, self.train_key, searched, self.search)}"

    def report(self) -> dict[str, Any] | None:
        """The size and recall of the approximate index, or None if it is not built."""
        return self.store.read_record(
            f"{self.folder}/index.json", FORMAT, shape={"lists": int, "recall": float, "measured_on": int}
        )

    def memory(self) -> Memory:
        arrays = open_arrays(self.store, self.features)
        sketches = arrays["sketches"][self.train.rows] if "sketches" in arrays else None
        memory = Memory(self.train.image_ids, self.train.captions, arrays["pooled"][self.train.rows], sketches)
        if self.search != "approximate":
            return memory
        if not (self.store.exists(file := self._array_file("centroids")) and self.report()):
            self._build(memory, file)
        return replace(memory, centroids=read_array(self.store, self._array_file("centroids")))

    def nearest(self, features: Mapping[str, str], has_gpu: bool = False) -> Ints:
        """For each row of these features, a training image or NOTHING."""
        if not self.store.exists(file := self._nearest_file(features)):
            arrays, index = open_arrays(self.store, features), Index(self.memory(), has_gpu)
            self._write(file, index.nearest(arrays["pooled"], arrays.get("sketches")))
        return read_array(self.store, file)

    def _build(self, exact: Memory, file: str) -> None:
        approximate = replace(exact, centroids=(centroids := find_centroids(exact.features)))
        rows = np.random.default_rng(0).permutation(len(exact.features))[:RECALL_IMAGES]
        queries = exact.features[rows], None if exact.sketches is None else exact.sketches[rows]
        recall = float(np.mean(Index(approximate).nearest(*queries) == Index(exact).nearest(*queries)))
        self.store.delete(file)
        self._write(self._array_file("centroids"), centroids)
        report = {"format": FORMAT, "lists": len(centroids), "recall": recall, "measured_on": len(rows)}
        self.store.write_record(f"{self.folder}/index.json", report)

    def _nearest_file(self, features: Mapping[str, str]) -> str:
        return self._array_file(f"nearest-{features['pooled']}")

    def _array_file(self, stem: str) -> str:
        """rsic 0.1.0 wrote `.npy`, which has no room for a checksum."""
        return old if self.store.exists(old := f"{self.folder}/{stem}.npy") else f"{self.folder}/{stem}.safetensors"

    def _write(self, name: str, array: np.ndarray) -> None:
        write_tensors(self.store, name, safetensors.numpy.save({"array": np.ascontiguousarray(array)}))


def read_array(store: Store, name: str) -> np.ndarray:
    if not name.endswith(".npy"):
        return safetensors.numpy.load(read_tensors(store, name))["array"]
    data = store.read_needed(name)
    with store.checking(name):
        return np.lib.format.read_array(io.BytesIO(data))
