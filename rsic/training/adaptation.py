"""Adapting a backbone to the training captions: a stage before extraction, whose output is weights."""

from dataclasses import dataclass, field, replace
from typing import Any

from rsic.store import Store, key_of
from rsic.training.split import Split
from rsic.vision.backbones import Backbone
from rsic.vision.features import ImageRows
from rsic.vision.images import PREPROCESSING

FORMAT = 1
# Raise it with any change to what `fine_tuning` computes.
VERSION = 1


@dataclass(frozen=True)
class Adaptation:
    store: Store
    key: str
    original: Backbone
    epochs: int
    learning_rate: float
    images: ImageRows = field(repr=False)
    train: Split = field(repr=False)

    @classmethod
    def of(
        cls,
        store: Store,
        original: Backbone,
        epochs: int,
        learning_rate: float,
        images: ImageRows,
        train: Split,
        salt: str,
    ) -> "Adaptation":
        original = original.without_classifier()
        lessons = [images.digests[row] for row in train.rows], train.captions
        network = original.component.identity, original.as_dict()
        key = key_of(VERSION, network, epochs, learning_rate, lessons, PREPROCESSING, salt, *images.rendering.key)
        return cls(store, key, original, epochs, learning_rate, images, train)

    @property
    def backbone(self) -> Backbone:
        """Its weights go by this stage's key, since features and trials are keyed before they exist."""
        return replace(self.original, weights_digest=f"adapted-{self.key}")

    def is_done(self) -> bool:
        return self.store.exists(self.backbone.weights_file)

    def history(self) -> list[dict[str, float]]:
        """The epochs that can be gone on from."""
        history = (self.store.read_record(self._record_file, FORMAT) or {}).get("history", [])
        return history if self.is_done() or self.store.exists(self.state_file(len(history))) else []

    def write_history(self, history: list[dict[str, Any]]) -> None:
        record = {"format": FORMAT, "name": self.original.component.name, "history": history}
        self.store.write_json(self._record_file, record)

    def state_file(self, epochs: int) -> str:
        return f"backbones/adapted-{self.key}-state-{epochs}.safetensors"

    @property
    def _record_file(self) -> str:
        return f"backbones/adapted-{self.key}.json"
