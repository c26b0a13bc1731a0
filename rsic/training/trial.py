"""The trial protocol: choose a tokenizer, train an epoch, caption images, write a checkpoint, and export weights.

`decoder.py`, `pretrained.py` and `consensus.py` implement it. This file loads no torch.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rsic.data.splits import Split
from rsic.data.subwords import SubwordTokenizer
from rsic.data.tokenizer import Tokenizer, WordTokenizer
from rsic.device import Hardware
from rsic.errors import RsicError
from rsic.metrics.ngrams import Floats, Ints
from rsic.pretrained.files import BaseModel
from rsic.retrieval.search import Memory
from rsic.spec.registry import Component, recipe_of
from rsic.spec.settings import Decoding, TrialConfig
from rsic.training.records import Task
from rsic.vision.features import Array

Explanation = tuple[float, list[dict[str, Any]]]
"""A caption's confidence, from 0 to 1, and each step with its likeliest tokens."""
Measures = dict[str, float | None]
"""What an epoch adds to a trial's history."""


@dataclass(frozen=True)
class ImageInputs:
    """Some images, as rows of the features that `TrialConfig.kinds` asks for."""

    arrays: Mapping[str, Array]
    """The features of each role. They may be memory-mapped."""
    rows: Ints
    nearest: Ints | None = None
    """For every row of `arrays`, the training image that is retrieved."""
    digests: Sequence[str] = ()
    """For every row of `arrays`, the hash that seeds a sampled caption."""


@dataclass
class Trial(ABC):
    config: TrialConfig
    component: Component
    widths: Mapping[str, int]
    """The feature size of each role."""
    tokenizer: Tokenizer
    load_memory: Callable[[], Memory]
    hardware: Hardware
    base: BaseModel | None = None

    @staticmethod
    def class_of(config: TrialConfig) -> type["Trial"]:
        return pkgutil.resolve_name(recipe_of(config.model).trial)

    @classmethod
    def new_tokenizer(cls, task: Task, train: Split) -> Tokenizer:
        """The tokenizer to train with. It must be the same on every call, because a resumed trial builds it again."""
        config, earlier = task.config, task.start and task.start.vocabulary
        if config.tokenizer == "subword":
            fit = SubwordTokenizer(earlier).fitted if earlier else SubwordTokenizer.of
            return fit(train, config.max_words)
        words = train.vocabulary(config.min_word_count)
        return WordTokenizer(earlier).extended_by(words) if earlier else words

    @classmethod
    def load_tokenizer(cls, config: TrialConfig, stored: Any, base: BaseModel | None = None) -> Tokenizer:
        return SubwordTokenizer(stored) if config.tokenizer == "subword" else WordTokenizer(stored)

    @cached_property
    def memory(self) -> Memory:
        """The training images' features and captions. Only some models and decoding settings read them."""
        return self.load_memory()

    @abstractmethod
    def prepare(self, task: Task, train: Split, val: Split, images: ImageInputs) -> None:
        """Get ready to train. `images` has the rows of `train`, and its arrays hold those of `val` too."""

    @abstractmethod
    def train_epoch(self, epoch: int) -> Measures:
        """Train and validate. The result has `loss` and `val_cider` at least. Epochs count from 1."""

    def prepare_like(self, task: Task, first: Any) -> None:
        """`prepare`, with the data of the first trial of its group. Only a model whose recipe `fuses` needs this."""
        raise NotImplementedError

    @classmethod
    def train_fused(cls, trials: Sequence[Any], epoch: int) -> list[Measures | RsicError]:
        """`train_epoch` of several trials at once: each one's result, or the error that is its own."""
        raise NotImplementedError

    @abstractmethod
    def caption(self, images: ImageInputs, decoding: Decoding) -> list[str]: ...

    @abstractmethod
    def explain(
        self, images: ImageInputs, captions: Sequence[str], decoding: Decoding, top: int, attention: bool = False
    ) -> list[Explanation]:
        """Each step lists its `top` tokens and, on request, its attention weights if the model has any."""

    @abstractmethod
    def mentions(self, images: ImageInputs, words: Sequence[Sequence[str]], decoding: Decoding) -> Floats:
        """[images, words]: the probability that a caption of the image has the word, in one of the given forms."""

    def checkpoint(self) -> bytes | None:
        """Everything that the next epoch needs. A model with only one epoch overrides neither this nor `restore`."""
        return None

    def restore(self, checkpoint: bytes) -> None:
        raise NotImplementedError

    def continue_from(self, weights: bytes) -> None:
        """Take the weights of a saved model, whose vocabulary may be the first part of this one's."""
        raise NotImplementedError

    @abstractmethod
    def export(self) -> bytes:
        """The weights, as safetensors."""

    @abstractmethod
    def load(self, weights: bytes) -> None: ...


def needs_training_captions(config: TrialConfig, decoding: Decoding) -> bool:
    """Whether captioning reads the training captions, in which case a saved model must contain them."""
    return bool(config.search) or not config.is_trained or decoding.rerank != "none"
