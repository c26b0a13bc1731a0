"""A trial's settings with everything that they refer to: all that a worker needs."""

from dataclasses import dataclass

from rsic.components import Component
from rsic.data.dataset import Words
from rsic.data.vocabulary import Vocabulary
from rsic.spec import TrialConfig


@dataclass(frozen=True)
class Split:
    image_ids: list[int | str]
    captions: list[tuple[Words, ...]]
    rows: list[int]
    """Where each image lies in the stored features."""

    def vocabulary(self, min_word_count: int) -> Vocabulary:
        return Vocabulary.of((words for image in self.captions for words in image), min_word_count)


@dataclass(frozen=True)
class Task:
    key: str
    config: TrialConfig
    model: Component
    loss: Component
    features_key: str
