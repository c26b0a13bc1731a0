"""A trial in the store. `trial.json` is written last, so the files that it names are always complete."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from rsic.data.tokenizer import Tokenizer
from rsic.pretrained.files import BaseModel
from rsic.retrieval.lookup import Lookup
from rsic.spec.registry import Component, recipe_of
from rsic.spec.settings import TrialConfig
from rsic.store import Json, Store
from rsic.store.shapes import NUMBER
from rsic.store.tensors import read_tensors

FORMAT = 1
RECORDED = "recorded"
"""Marks a trial that was listed in a run or in `trained/` when it was trained. `rsic.train` in 0.1.0 listed none."""

_EPOCH = {"loss": NUMBER | None, "val_cider": NUMBER, "seconds": NUMBER}
_SHAPE: Json = {"best_epoch": int, "history": [_EPOCH], "config": dict, "all_features": {"pooled": str}}
_SHAPE |= {"first_stage": str | None, "start_cider": NUMBER | None, "vocabulary": object}


@dataclass(frozen=True)
class Start:
    """The saved model of `init_from`."""

    weights_file: str
    vocabulary: Any = field(repr=False)


@dataclass(frozen=True)
class Task:
    key: str
    config: TrialConfig
    model: Component
    loss: Component | None
    features: dict[str, str]
    """For each role, the key of the features that it trains on."""
    train: str
    """The key of the training split."""
    first_stage: str | None = None
    """The key of the trial that SCST starts from."""
    base: BaseModel | None = None
    start: Start | None = None

    @property
    def is_light(self) -> bool:
        return recipe_of(self.config.model).is_light

    def lookup(self, store: Store) -> Lookup:
        return Lookup(store, self.train, self.features, self.config.search)


@dataclass(frozen=True)
class TrialRecord:
    key: str
    history: list[dict[str, Any]] = field(default_factory=list)
    """For each epoch: `loss`, `val_loss`, `val_cider` and `seconds`; `reward` in SCST; `folds_cider` with `folds`."""
    start_cider: float | None = None
    """The validation CIDEr of the model that SCST started from."""
    was_lost: bool = False
    """The store lists epochs, but their checkpoint or weights are missing, so the trial starts again."""

    @classmethod
    def read(cls, store: Store, key: str) -> "TrialRecord":
        return cls.of(key, read_trial_json(store, key))

    @classmethod
    def of(cls, key: str, stored: Json | None) -> "TrialRecord":
        return cls(key, stored["history"], stored["start_cider"]) if stored else cls(key)

    @classmethod
    def to_resume(cls, store: Store, task: Task) -> "TrialRecord":
        """The record that training can resume from. A complete trial needs no checkpoint."""
        record = cls.read(store, task.key)
        needed = [record.best_file, *[record.state_file] * (not record.is_complete(task.config))]
        if not record.epochs or all(map(store.exists, needed)):
            return record
        # Another process may have stored an epoch just now, and deleted the files of the one before.
        return cls(task.key, was_lost=True) if cls.read(store, task.key) == record else cls.to_resume(store, task)

    def discard(self, store: Store) -> None:
        """`trial.json` is deleted last. Until then the trial counts as lost, and its old captions are not read."""
        for name in sorted(store.names(self.file("")), key=lambda name: name == "trial.json"):
            store.delete(self.file(name))

    def read_vocabulary(self, store: Store) -> Any:
        """The stored tokenizer, for `Trial.load_tokenizer`."""
        return (read_trial_json(store, self.key) or {})["vocabulary"]

    def check_files(self, store: Store) -> None:
        """Raise `Damaged` if the record names weights that are missing."""
        if self.epochs and not store.exists(self.best_file) and self == self.read(store, self.key):
            raise store.damaged(self.best_file, None)

    def check_if_touched(self, store: Store) -> None:
        """Weights are checked when they are used. Those that are newer than their record are checked now."""
        with suppress(FileNotFoundError):
            if self.epochs and store.modified(self.best_file) > store.modified(self.file("trial.json")):
                read_tensors(store, self.best_file)

    def write(self, store: Store, task: Task, tokenizer: Tokenizer) -> None:
        record = {"format": FORMAT, "best_epoch": self.best_epoch, "history": self.history}
        record |= {"first_stage": task.first_stage, "start_cider": self.start_cider, "config": task.config.as_dict()}
        record |= {"features": task.features["pooled"], "all_features": task.features}
        store.write_record(self.file("trial.json"), record | {"vocabulary": tokenizer.as_json(), RECORDED: True})

    def is_complete(self, config: TrialConfig) -> bool:
        has_no_patience = config.patience is not None and self.epochs - self.best_epoch >= config.patience
        return self.epochs >= config.stage_epochs or has_no_patience

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def curve(self) -> list[float]:
        return [epoch["val_cider"] for epoch in self.history]

    @property
    def folds_cider(self) -> float | None:
        return self.history[0].get("folds_cider") if self.history else None

    @property
    def merit(self) -> float | None:
        """The objective of a search: the cross-validated CIDEr if there is one, or else the best validation CIDEr."""
        return max(self.curve, default=None) if self.folds_cider is None else self.folds_cider

    @property
    def best_epoch(self) -> int:
        """The first epoch with the highest validation CIDEr, counted from 1. It is 0 if none beats `start_cider`."""
        curve = [-1.0 if self.start_cider is None else self.start_cider, *self.curve]
        return curve.index(max(curve))

    @property
    def best_file(self) -> str:
        return self.file(f"best-{self.best_epoch}.safetensors")

    @property
    def state_file(self) -> str:
        """The checkpoint of the last epoch."""
        return self.file(f"state-{self.epochs}.safetensors")

    def file(self, name: str) -> str:
        return f"trials/{self.key}/{name}"


def read_trial_json(store: Store, key: str) -> Json | None:
    stored = store.read_record(file := TrialRecord(key).file("trial.json"), FORMAT, shape=_SHAPE)
    if stored and TrialRecord.of(key, stored).best_epoch != stored["best_epoch"]:
        raise store.damaged(file, "its best epoch is not that of its history")
    return stored
