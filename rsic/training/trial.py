"""A trial that stores each epoch, and starts from what is stored."""

import time
from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from rsic.store import Store
from rsic.training.loop import Trainer
from rsic.training.record import TrialRecord
from rsic.training.split import Split
from rsic.training.task import Task
from rsic.vision.features import open_features


class Trial:
    def __init__(self, store: Store, task: Task, splits: Mapping[str, Split], device: torch.device) -> None:
        self._store, self._task = store, task
        self._trainer = Trainer(task, splits["train"], splits["val"], open_features(store, task.features_key), device)
        self.record = TrialRecord.read(store, task.key)
        if self.record.epochs:
            self._trainer.restore(safetensors.torch.load(store.read(self.record.state_file)))

    @property
    def is_complete(self) -> bool:
        return self.record.epochs >= self._task.config.epochs

    def advance(self) -> None:
        """Train one epoch, validate it, and store it."""
        started, before = time.perf_counter(), self.record
        loss = self._trainer.train_epoch(before.epochs + 1)
        epoch = {"loss": loss, "val_cider": self._trainer.validate(), "seconds": time.perf_counter() - started}
        after = TrialRecord(before.key, [*before.history, epoch])

        self._write(after.state_file, self._trainer.state())
        if after.best_epoch == after.epochs:
            self._write(after.best_file, self._trainer.model.state_dict())
        about = {
            "config": self._task.config.as_dict(),
            "features": self._task.features_key,
            "vocabulary": self._trainer.vocabulary.words,
        }
        after.write(self._store, about)
        for outdated in {before.state_file, before.best_file} - {after.best_file}:
            self._store.delete(outdated)
        self.record = after

    def _write(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        # Copies, because safetensors refuses tied weights.
        copies = {key: tensor.to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
        self._store.write(name, safetensors.torch.save(copies))
