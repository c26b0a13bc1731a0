"""A trial that stores each epoch, and starts from what is stored."""

import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import safetensors.torch
import torch

from rsic.data.splits import Split
from rsic.device import full_gpu_reported
from rsic.errors import RsicError
from rsic.retrieval.lookup import Lookup
from rsic.store import Store
from rsic.training.batching import Inputs, Retrieved
from rsic.training.checkpoints import as_bytes, restore_state, save_state
from rsic.training.loop import Trainer
from rsic.training.records import Task, TrialRecord
from rsic.vision.features import open_arrays


class Trial:
    @full_gpu_reported()
    def __init__(self, store: Store, task: Task, splits: Mapping[str, Split], device: torch.device) -> None:
        self._store, self._task = store, task
        train, config = splits["train"], task.config
        self._vocabulary = train.vocabulary(config.min_word_count)
        inputs = Inputs(open_arrays(store, task.features), np.array(train.rows), device)
        if config.search:
            nearest = Lookup(store, task).nearest(task.features)
            inputs = replace(inputs, retrieved=Retrieved(nearest, train.captions, self._vocabulary, config.max_words))
        self.trainer = Trainer(task, train, splits["val"], self._vocabulary, inputs)
        self.record = TrialRecord.to_resume(store, task)
        if self.record.was_lost:
            self.record.discard(store)
            self.record = TrialRecord(task.key)
        if self.record.epochs:
            restore_state(self.trainer.model, self.trainer.optimizer, store.read(self.record.state_file))
        elif task.first_stage:
            self._start_from(TrialRecord.read(store, task.first_stage))

    @property
    def is_complete(self) -> bool:
        return self.record.epochs >= self._task.config.stage_epochs

    @full_gpu_reported()
    def advance(self) -> None:
        """Train one epoch, validate it, and store it."""
        started, before, trainer = time.perf_counter(), self.record, self.trainer
        epoch = trainer.train_epoch(before.epochs + 1)
        epoch |= {"val_loss": trainer.validation_loss(), "val_cider": trainer.validate()}
        after = replace(before, history=[*before.history, epoch | {"seconds": time.perf_counter() - started}])

        self._store.write(after.state_file, save_state(trainer.model, trainer.optimizer))
        if after.best_epoch == after.epochs:
            self._store.write(after.best_file, as_bytes(trainer.model.state_dict()))
        after.write(self._store, self._task, self._vocabulary)
        for outdated in {before.state_file, before.best_file} - {after.best_file}:
            self._store.delete(outdated)
        self.record = after

    def _start_from(self, first_stage: TrialRecord) -> None:
        """Its best model stands as this trial's epoch 0."""
        if not self._store.exists(first_stage.best_file):
            raise RsicError(f"{self._store.address(first_stage.file(''))} has lost its weights. Restore or delete it.")
        weights = self._store.read(first_stage.best_file)
        self.trainer.model.load_state_dict(safetensors.torch.load(weights))
        self.record = replace(self.record, start_cider=max(first_stage.curve))
        self._store.write(self.record.best_file, weights)
