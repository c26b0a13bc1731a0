"""Packed batches, with no padding, from stored features and captions. Only the rows of a batch are copied."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsic.data.dataset import Words
from rsic.data.tokenizer import Tokenizer
from rsic.metrics.ngrams import Ints
from rsic.models.base import Batch, Cells, Images, send
from rsic.vision.features import Array

RETRIEVED_CAPTIONS = 5
# Features up to this size are copied to the device once. Trials share a GPU, or on CPUs a memory-mapped file.
RESIDENT_BYTES = {"cpu": 0, "cuda": 1024**3}


@dataclass(frozen=True)
class Retrieved:
    """The captions of each image's nearest training image."""

    nearest: Ints
    """For each row of the features, a training image, or a negative number if there is none."""
    captions: Sequence[Sequence[Words]]
    tokenizer: Tokenizer
    max_words: int

    def tokens(self, rows: Ints) -> tuple[Ints, NDArray[np.bool_]]:
        """[images, captions, tokens], padded with the end token, and a mask that is false for the padding."""
        images = [self._encode(image) for image in self.nearest[rows].tolist()]
        lengths = np.zeros((len(images), max(map(len, images)), 1), np.int64)
        for row, image in zip(lengths, images, strict=True):
            row[: len(image), 0] = list(map(len, image))
        is_token = np.arange(lengths.max()) < lengths
        tokens = np.full(is_token.shape, self.tokenizer.end)
        tokens[is_token] = [token for image in images for caption in image for token in caption]
        return tokens, is_token

    def _encode(self, image: int) -> list[list[int]]:
        if image < 0:  # attention needs at least one key
            return [[self.tokenizer.end if self.tokenizer.unknown is None else self.tokenizer.unknown]]
        most = self.tokenizer.most_tokens(self.max_words)
        return [self.tokenizer.encode(words)[:most] for words in self.captions[image][:RETRIEVED_CAPTIONS]]


@dataclass(frozen=True)
class Inputs:
    """Stored features as `rsic.models.base.Images`."""

    arrays: Mapping[str, Array]
    rows: Ints
    device: torch.device
    retrieved: Retrieved | None = None
    _resident: dict[str, Tensor] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, images: Ints) -> Tensor | Cells:
        if "cells" not in self.arrays:
            return self._values("tokens" if "tokens" in self.arrays else "pooled", images)
        values = self._values("cells", images)
        is_absent = values[:, :, 0].isnan()
        return Cells(
            values.masked_fill_(is_absent[:, :, None], 0),
            ~is_absent,
            self._values("classes", images) if "classes" in self.arrays else None,
            *(map(self._tensor, self.retrieved.tokens(self.rows[images])) if self.retrieved else ()),
        )

    def _values(self, role: str, images: Ints) -> Tensor:
        stored = self.arrays[role]
        if len(self) * stored[:1].nbytes > RESIDENT_BYTES[self.device.type]:
            return self._tensor(stored[self.rows[images]])
        if role not in self._resident:
            self._resident[role] = torch.as_tensor(stored[self.rows], device=self.device)
        return self._resident[role].index_select(0, self._tensor(images))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values) if self.device.type == "cpu" else send([values], self.device)[0]


def pack(features: Tensor | Cells, image_of: Ints, tokens: Ints, first: Ints, steps: Ints) -> Batch:
    """Caption `b` has `steps[b]` inputs, which start at `tokens[first[b]]`. Captions must be sorted longest first."""
    step = np.arange(steps[0])[:, None]
    is_running = step < steps
    positions = (first + step)[is_running]
    return Batch.of(features, image_of, tokens[positions], tokens[positions + 1], is_running.sum(axis=1).tolist())


class TrainingCaptions:
    def __init__(
        self, captions: Sequence[Sequence[Words]], images: Images, tokenizer: Tokenizer, max_words: int
    ) -> None:
        """`captions[i]` describe image `i`."""
        start, end, most = tokenizer.start, tokenizer.end, tokenizer.most_tokens(max_words)
        tokens, steps, sizes = array("q"), array("q"), []
        for image in captions:
            sizes.append(len(image))
            for words in image:
                tokens.extend([start, *(encoded := tokenizer.encode(words)[:most]), end])
                steps.append(len(encoded) + 1)
        self._images, self._image_of = images, np.repeat(np.arange(len(captions)), sizes)
        self._tokens, self._steps = np.asarray(tokens), np.asarray(steps)
        self._first = np.cumsum(self._steps + 1) - (self._steps + 1)

    def __len__(self) -> int:
        return len(self._steps)

    def shuffled(self, batch_size: int, random: np.random.Generator, by: str = "caption") -> Iterator[Batch]:
        """One epoch of batches. With `by="image"`, an image's captions stay together."""
        if by == "image":
            order = random.permutation(len(self._images))[self._image_of].argsort(kind="stable")
        else:
            order = random.permutation(len(self))
        return (self.batch(order[first : first + batch_size]) for first in range(0, len(self), batch_size))

    def batch(self, chosen: Ints) -> Batch:
        chosen = chosen[np.argsort(-self._steps[chosen], kind="stable")]
        images, image_of = np.unique(self._image_of[chosen], return_inverse=True)
        return pack(self._images[images], image_of, self._tokens, self._first[chosen], self._steps[chosen])


def mixed_precision(batch: Batch, precision: str | None) -> torch.autocast:
    return torch.autocast(batch.targets.device.type, torch.bfloat16, enabled=precision == "bf16")
