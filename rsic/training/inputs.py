"""From stored features to what a model reads. Only a batch's rows are copied, so a node's trials share the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rsic.data.dataset import Words
from rsic.data.vocabulary import END, UNKNOWN, Vocabulary
from rsic.device import send
from rsic.metrics.ngrams import Ints
from rsic.models.base import Cells
from rsic.vision.features import Array

RETRIEVED_CAPTIONS = 5
# Features up to this size are copied to the device once. Several trials share a GPU, and on CPUs one mapped file.
RESIDENT_BYTES = {"cpu": 0, "cuda": 1024**3}


@dataclass(frozen=True)
class Retrieved:
    nearest: Ints
    """For each row of the features, a training image; below 0 for none."""
    captions: Sequence[Sequence[Words]]
    """Of each training image."""
    vocabulary: Vocabulary
    max_words: int

    def words(self, rows: Ints) -> Ints:
        images = [self._of(image) for image in self.nearest[rows].tolist()]
        longest = max(len(caption) for image in images for caption in image)
        words = np.full((len(images), max(map(len, images)), longest), END)
        for table, image in zip(words, images, strict=True):
            for row, caption in zip(table, image, strict=False):
                row[: len(caption)] = caption
        return words

    def _of(self, image: int) -> list[list[int]]:
        if image < 0:
            return [[UNKNOWN]]  # attention needs one key
        return [self.vocabulary.encode(words[: self.max_words]) for words in self.captions[image][:RETRIEVED_CAPTIONS]]


@dataclass(frozen=True)
class Inputs:
    arrays: Mapping[str, Array]
    """By role. They may be memory-mapped."""
    rows: Ints
    device: torch.device
    retrieved: Retrieved | None = None
    _resident: dict[str, Tensor] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, images: Ints) -> Tensor | Cells:
        if "cells" not in self.arrays:
            return self._values("pooled", images)
        values = self._values("cells", images)
        is_absent = values[:, :, 0].isnan()
        return Cells(
            values.masked_fill_(is_absent[:, :, None], 0),
            ~is_absent,
            self._values("classes", images) if "classes" in self.arrays else None,
            self._tensor(self.retrieved.words(self.rows[images])) if self.retrieved else None,
        )

    def _values(self, role: str, images: Ints) -> Tensor:
        array = self.arrays[role]
        if len(self) * array[:1].nbytes > RESIDENT_BYTES[self.device.type]:
            return self._tensor(array[self.rows[images]])
        if role not in self._resident:
            self._resident[role] = torch.as_tensor(array[self.rows], device=self.device)
        return self._resident[role].index_select(0, self._tensor(images))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values) if self.device.type == "cpu" else send([values], self.device)[0]
