"""A trial's two jobs: training, which stores each epoch, and captioning the held-out images with the best epoch."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from rsic.data.splits import Split
from rsic.data.tokenizer import Tokenizer
from rsic.device import Hardware
from rsic.jobs import SerialJob
from rsic.spec.settings import Decoding, what_is_set
from rsic.store import Store, key_of
from rsic.store.tensors import read_tensors, write_tensors
from rsic.training.records import Task, TrialRecord
from rsic.training.trial import ImageInputs, Measures, Trial
from rsic.vision.features import open_arrays, stored_digests, widths_of

CAPTIONS_FORMAT = 1
# Raise it with any change to the captions that decoding writes: stored trials then caption their images again.
DECODING_VERSION = 1
Captions = dict[str, list[str]]
"""For each split, a caption of each image."""


@dataclass(frozen=True)
class TrainingData:
    """What all the trials of a sweep share. It is sent to each worker once."""

    store: Store
    splits: Mapping[str, Split]
    held_out: Mapping[str, list[int]]
    """The feature rows of each split that is captioned."""
    decoding: Decoding

    def captioning(self, task: Task, record: TrialRecord) -> "Captioning":
        decoding = replace(self.decoding, max_words=task.config.max_words)
        return Captioning(self.store, task, record, decoding, task.features, self.held_out)


class Training(SerialJob):
    """One step is one epoch, and returns the trial's record. The last step also captions the held-out images."""

    def __init__(self, data: TrainingData, task: Task, reported: int | None = None) -> None:
        """`reported` is the number of epochs that the caller has seen, if the store may hold more."""
        self._data, self._store, self._task, self._reported = data, data.store, task, reported
        self.record = TrialRecord(task.key)
        self.trial: Trial | None = None
        self.fused: Measures | Exception | None = None
        """The result of the next epoch, if the trial's group has trained it."""

    @property
    def is_light(self) -> bool:
        return self._task.is_light

    @property
    def is_complete(self) -> bool:
        return self.record.is_complete(self._task.config)

    @property
    def is_due(self) -> bool:
        """A worker may die between storing an epoch and reporting it. That epoch is then reported first."""
        return not self.is_complete and (self._reported is None or self.record.epochs <= self._reported)

    def missing(self) -> list[str]:
        return [] if TrialRecord.to_resume(self._store, self._task).is_complete(self._task.config) else [self._task.key]

    def step(self, hardware: Hardware) -> TrialRecord:
        trial = self.trial or self.resume(hardware)
        is_due, self._reported = self.is_due, None
        if is_due:
            self._store_epoch(trial, self._next_epoch(trial))
        if self.is_complete:  # the model is loaded here already
            trial.load(read_tensors(self._store, self.record.best_file))
            self._data.captioning(self._task, self.record).write(trial)
        return self.record

    def unload(self) -> None:
        """The next step starts again from the stored checkpoint."""
        self.trial = self.fused = None

    def resume(self, hardware: Hardware, like: Trial | None = None) -> Trial:
        """`like` is the first trial of this one's group."""
        store, task, (train, val) = self._store, self._task, (self._data.splits[name] for name in ("train", "val"))
        tokenizer = like.tokenizer if like else Trial.class_of(task.config).new_tokenizer(task, train)
        trial = _build(store, task, task.features, tokenizer, hardware)
        if like:
            trial.prepare_like(task, like)
        else:
            trial.prepare(task, train, val, _inputs(store, task, task.features, train.rows))
        self.record = TrialRecord.to_resume(store, task)
        if self.record.was_lost:
            self.record.discard(store)
            self.record = TrialRecord(task.key)
        if self.record.epochs and not self.record.is_complete(task.config):
            trial.restore(read_tensors(store, self.record.state_file))
        elif task.first_stage and not self.record.epochs:
            self._start_from(TrialRecord.read(store, task.first_stage), trial)
        elif task.start and not self.record.epochs:
            trial.continue_from(read_tensors(store, task.start.weights_file))
        self.trial = trial
        return trial

    def _next_epoch(self, trial: Trial) -> Measures:
        (fused, self.fused), started = (self.fused, None), time.perf_counter()
        if isinstance(fused, Exception):
            raise fused
        return fused or trial.train_epoch(self.record.epochs + 1) | {"seconds": time.perf_counter() - started}

    def _store_epoch(self, trial: Trial, epoch: Measures) -> None:
        before, after = self.record, replace(self.record, history=[*self.record.history, epoch])
        if checkpoint := trial.checkpoint():
            write_tensors(self._store, after.state_file, checkpoint)
        if after.best_epoch == after.epochs:
            write_tensors(self._store, after.best_file, trial.export())
        after.write(self._store, self._task, trial.tokenizer)
        for outdated in {before.state_file, before.best_file} - {after.best_file}:
            self._store.delete(outdated)
        self.record = after

    def _start_from(self, first_stage: TrialRecord, trial: Trial) -> None:
        """The first stage's best model counts as this trial's epoch 0."""
        trial.load(weights := read_tensors(self._store, first_stage.best_file))
        self.record = replace(self.record, start_cider=max(first_stage.curve))
        write_tensors(self._store, self.record.best_file, weights)


@dataclass(frozen=True)
class Captioning(SerialJob):
    """Captions are stored apart from their scores, under a key of the epoch, the images and the decoding settings."""

    store: Store
    task: Task
    record: TrialRecord
    decoding: Decoding
    features: Mapping[str, str]
    """For each role, the key of the features of the images to caption."""
    rows: Mapping[str, list[int]]
    """For each split, the rows of its images in those features."""

    @property
    def is_light(self) -> bool:
        return self.task.is_light

    def missing(self) -> list[str]:
        return [file for split in self.rows if not self.store.exists(file := self._file(split))]

    def step(self, hardware: Hardware) -> None:
        self.write(self.best_trial(hardware))

    def stored(self) -> Captions | None:
        captions = {}
        for split, rows in self.rows.items():
            if record := self.store.read_record(file := self._file(split), CAPTIONS_FORMAT, shape={"captions": [str]}):
                if len(record["captions"]) != len(rows):
                    raise self.store.damaged(file, "it lacks some captions")
                captions[split] = record["captions"]
        return captions if len(captions) == len(self.rows) else None

    def best_trial(self, hardware: Hardware) -> Trial:
        config = self.task.config
        tokenizer = Trial.class_of(config).load_tokenizer(
            config, self.record.read_vocabulary(self.store), self.task.base
        )
        trial = _build(self.store, self.task, self.features, tokenizer, hardware)
        trial.load(read_tensors(self.store, self.record.best_file))
        return trial

    def inputs(self, rows: list[int]) -> ImageInputs:
        digests = stored_digests(self.store, self.features["pooled"]) if self.decoding.temperature else None
        return replace(_inputs(self.store, self.task, self.features, rows), digests=digests or ())

    def write(self, trial: Trial) -> None:
        for split, rows in self.rows.items():
            if not self.store.exists(file := self._file(split)):
                captions = trial.caption(self.inputs(rows), self.decoding)
                self.store.write_record(file, {"format": CAPTIONS_FORMAT, "captions": captions})

    def _file(self, split: str) -> str:
        always = {"beam_width": self.decoding.beam_width, "length_penalty": self.decoding.length_penalty}
        decoding = what_is_set(self.decoding) | always
        seeding = ["seeded by image"] * bool(self.decoding.temperature)
        images = self.features["pooled"], self.rows[split]
        key = key_of(DECODING_VERSION, self.record.best_epoch, *images, decoding, *seeding)
        return self.record.file(f"captions-{key}.json")


def _build(store: Store, task: Task, features: Mapping[str, str], tokenizer: Tokenizer, hardware: Hardware) -> Trial:
    widths, memory = widths_of(open_arrays(store, features)), task.lookup(store).memory
    return Trial.class_of(task.config)(task.config, task.model, widths, tokenizer, memory, hardware, task.base)


def _inputs(store: Store, task: Task, features: Mapping[str, str], rows: list[int]) -> ImageInputs:
    nearest = task.lookup(store).nearest(features) if task.config.search else None
    return ImageInputs(open_arrays(store, features), np.array(rows), nearest)
