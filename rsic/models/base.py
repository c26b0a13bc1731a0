"""What every captioner offers to training and to decoding.

Shapes: I images, B captions, N target words, F feature values, K words of the vocabulary.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

State = tuple[Tensor, ...]
"""Tensors with one row for each caption. Decoders reorder the rows and know nothing else of them."""


@dataclass(frozen=True)
class ModelSizes:
    features: int
    vocabulary: int
    embedding: int
    hidden: int


@dataclass(frozen=True)
class Batch:
    """Captions with no padding, longest first. Words are in step order: each caption's first, then each second..."""

    features: Tensor
    """[I, F], each image once."""
    image_of: Tensor
    """[B], the row of `features` that each caption describes."""
    inputs: Tensor
    """[N], the word before each target."""
    targets: Tensor
    """[N], the end mark included."""
    running: list[int]
    """For each step, how many captions have a target there. They are always the first ones."""


class Output(NamedTuple):
    logits: Tensor
    """[N, K], in the order of `Batch.targets`."""
    extra_loss: Tensor | float = 0.0
    """Added to the loss of the words: a sum over the batch's captions."""


def select(state: State, rows: Tensor | slice) -> State:
    return tuple(part[rows] for part in state)


class Model(nn.Module, ABC):
    """A subclass is built as `Subclass(sizes: ModelSizes, **model_args)`."""

    @abstractmethod
    def encode(self, features: Tensor) -> State:
        """The work that is done once for each image: [I, F] to tensors of I rows."""

    @abstractmethod
    def start(self, encoded: State) -> State:
        """The state before the first word, with a row for each row of `encoded`."""

    @abstractmethod
    def step(self, state: State, words: Tensor) -> tuple[Tensor, State]:
        """Read one word for each row, [B]. Give the next word's logits, [B, K], and the new state."""

    def forward(self, batch: Batch) -> Output:
        """Teacher forcing. A model may override this with a faster path that gives the same values."""
        state = self.start(select(self.encode(batch.features), batch.image_of))
        steps = []
        for words in batch.inputs.split(batch.running):
            logits, state = self.step(select(state, slice(len(words))), words)
            steps.append(logits)
        return Output(torch.cat(steps))
