"""The interface between a model and training or decoding. It is public: users' saved models import this module.

Shapes: I images, B captions, N target tokens, P prefixes, D distinct tokens, C cells, F features, K vocabulary size.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from rsic.data.tokenizer import Tokenizer
from rsic.metrics.ngrams import Ints
from rsic.spec.settings import Decoding

State = tuple[Any, ...]
"""Tensors or `PerImage`s, with one row for each caption. Decoding only selects and reorders the rows."""


def send(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Copy arrays of one dtype to the device in one transfer. Pinned memory makes the transfer asynchronous."""
    joined = torch.from_numpy(np.concatenate(arrays, axis=None))
    moved = (joined.pin_memory() if device.type == "cuda" else joined).to(device, non_blocking=True)
    parts = moved.split([array.size for array in arrays])
    return [part.view(array.shape) for part, array in zip(parts, arrays, strict=True)]


@dataclass(frozen=True)
class Prefixes:
    """The distinct prefixes of a batch's captions.

    Captions of one image that share a prefix have the same decoder state up to its end, so a model can compute each
    prefix once. The indices are computed on the CPU, so that no step waits for the GPU.
    """

    of_word: Tensor
    """[N], the prefix that ends with each input token."""
    owners: Tensor
    """[P], for each prefix, one of the N input tokens that end it."""
    parents: Tensor
    """[P], the prefix that is one token shorter. It is 0 in the first step, which has no parents."""
    image_of: Tensor
    """[P]."""
    words: Tensor
    """[D], the distinct input tokens."""
    word_of: Tensor
    """[P], the position in `words` of each prefix's last token."""
    counts: list[int]
    """The number of prefixes in each step."""
    most_of_an_image: int
    """The largest number of prefixes that one image has."""

    @classmethod
    def of(cls, image_of: Ints, inputs: Ints, running: list[int], device: torch.device) -> "Prefixes":
        """The arguments are the fields of a `Batch`."""
        is_running = np.arange(len(image_of)) < np.array(running)[:, None]  # [steps, B]
        word_at = np.full(is_running.shape, -1)
        word_at[is_running] = np.arange(len(inputs))
        table = np.vstack([image_of, np.where(is_running, inputs[word_at], -1)])
        # Sorting makes captions with a common prefix neighbours. A prefix is new if it differs from its neighbour's.
        order = np.lexsort(table[::-1])
        word_at, is_running = word_at[:, order], is_running[:, order]
        is_new = np.logical_or.accumulate(np.diff(table[:, order], prepend=-1) != 0)[1:] & is_running
        prefix_at = is_new.cumsum().reshape(is_new.shape) - 1
        parents = np.vstack([np.zeros_like(order), prefix_at[:-1]])[is_new]
        of_word, owners = prefix_at[is_running][word_at[is_running].argsort()], word_at[is_new]
        images = image_of[order][is_new.nonzero()[1]]
        columns = send([of_word, owners, parents, images, *np.unique(inputs[owners], return_inverse=True)], device)
        return cls(*columns, is_new.sum(axis=1).tolist(), int(np.bincount(images).max()))  # type: ignore[call-arg,arg-type]


@dataclass(frozen=True)
class ModelSizes:
    features: int
    vocabulary: int
    embedding: int
    hidden: int
    classes: int = 0
    heads: int = 0
    layers: int = 0
    feed_forward: int = 0


@dataclass(frozen=True)
class Cells:
    """Images as grid cells or regions. A model that reads pooled features gets a tensor, [I, F], instead."""

    values: Tensor
    """[I, C, F]."""
    is_real: Tensor
    """[I, C], false for the padding of an image with fewer regions."""
    classes: Tensor | None = None
    """[I, classes], the backbone's class scores before the softmax."""
    retrieved: Tensor | None = None
    """[I, captions, tokens], the captions of the nearest training image, padded with the end token."""
    retrieved_is_real: Tensor | None = None
    """[I, captions, tokens], false for that padding."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def device(self) -> torch.device:
        return self.values.device


Features = TypeVar("Features", bound=Tensor | Cells)


class Images(Protocol):
    """The features of many images, which need not all be in memory."""

    @property
    def device(self) -> torch.device: ...

    def __len__(self) -> int: ...

    def __getitem__(self, images: Any, /) -> Tensor | Cells:
        """`images` is an array of indices."""


@dataclass(frozen=True)
class PerImage:
    """Large tensors with a row for each image, which its captions share. Reordering changes only `image_of`."""

    tensors: tuple[Tensor, ...]
    image_of: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "PerImage":
        return PerImage(self.tensors, self.image_of[rows])


@dataclass(frozen=True)
class Batch:
    """Packed captions, longest first. Tokens are in step order: every caption's first token, then every second..."""

    features: Any
    """A tensor or `Cells`, with each image once."""
    image_of: Tensor
    """[B], the row of `features` that each caption describes."""
    inputs: Tensor
    """[N], the token before each target."""
    targets: Tensor
    """[N], including the end token."""
    running: list[int]
    """For each step, how many captions have a target there. They are always the first ones."""
    caption_of: Tensor
    """[N], the caption that each token belongs to."""
    prefixes: Prefixes

    @classmethod
    def of(cls, features: Tensor | Cells, image_of: Ints, inputs: Ints, targets: Ints, running: list[int]) -> "Batch":
        """The batch is on the device of `features`."""
        caption_of = np.concatenate([np.arange(rows) for rows in running])
        images, before, after, captions = send([image_of, inputs, targets, caption_of], features.device)
        prefixes = Prefixes.of(image_of, inputs, running, features.device)
        return cls(features, images, before, after, running, captions, prefixes)

    def sum_by_caption(self, values: Tensor) -> Tensor:
        """[N, ...] to [B, ...]."""
        return values.new_zeros(len(self.image_of), *values.shape[1:]).index_add(0, self.caption_of, values)


class Output(NamedTuple):
    logits: Tensor
    """[N, K], in the order of `Batch.targets`."""
    extra_loss: Tensor | float = 0.0
    """It is added to the tokens' loss, and must be a sum over the batch's captions."""


def select(state: State, rows: Tensor | slice) -> State:
    return tuple(part[rows] for part in state)


class Model(nn.Module, ABC, Generic[Features]):
    """A subclass is built as `Subclass(sizes: ModelSizes, **model_args)`."""

    rows_at_once = 512
    """The number of captions that are decoded together."""

    @abstractmethod
    def encode(self, features: Features) -> State:
        """Do the work that is needed once for each image. Return tensors of I rows."""

    @abstractmethod
    def start(self, encoded: State) -> State:
        """The state before the first token, with a row for each row of `encoded`."""

    @abstractmethod
    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """Read one token for each row, [B]. Return the next token's logits, [B, K], and the new state."""

    def forward(self, batch: Batch) -> Output:
        """Teacher forcing. A model may override this with a faster path that returns the same values."""
        return Output(torch.cat([logits for logits, _ in self.steps(batch)]))

    def steps(self, batch: Batch) -> Iterator[tuple[Tensor, State]]:
        """The result of `step` at each position, for the captions that have not ended."""
        state, rows = self.start(select(self.encode(batch.features), batch.image_of)), len(batch.image_of)
        for tokens in batch.inputs.split(batch.running):
            if len(tokens) < rows:
                state, rows = select(state, slice(len(tokens))), len(tokens)
            logits, state = self.step(state, tokens)
            yield logits, state


class OwnSearch(ABC):
    """A model whose `step` is too slow to caption with."""

    @abstractmethod
    def search(self, features: Any, tokenizer: Tokenizer, decoding: Decoding, seeds: Sequence[int]) -> list[list[Any]]:
        """For each image, the token ids of its beam's captions, best first. With sampling, each image has a seed."""
