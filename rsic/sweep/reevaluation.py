"""Scoring a run's stored models again, in this process. Nothing is trained, and the run's own results stay."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rsic.components import Component
from rsic.data.dataset import UNSPLIT, CaptionedImage, Dataset
from rsic.data.loading import check_splits, read_dataset
from rsic.data.tokeniser import Tokeniser
from rsic.errors import InputError, count
from rsic.metrics.java_metrics import JavaMetrics
from rsic.spec import Spec, TrialConfig
from rsic.spec_file import load_spec
from rsic.store import DEFAULT_STORE, key_of
from rsic.sweep.captioning import Captioning, Captions
from rsic.sweep.held_out import HeldOut
from rsic.sweep.progress import Progress
from rsic.sweep.results import ranked
from rsic.sweep.run_folder import FORMAT
from rsic.sweep.scoreboard import Json, Scoreboard
from rsic.sweep.stored_run import StoredRun
from rsic.training.record import TrialRecord
from rsic.training.split import Split
from rsic.training.task import Task
from rsic.vision.features import Features, ImageRows, rows_by_id
from rsic.vision.images import checked_digests

SETTINGS = ("dataset", "text", "beam_width", "length_penalty", "max_words", "test", "meteor", "spice")


def evaluate(
    run: str | os.PathLike[str],
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    dataset: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Score a run with other decoding settings or on another dataset. Gives what it stores in `evaluations/`."""
    progress, stored = progress or Progress(), StoredRun.open(run, store)
    spec, max_words = _settings(stored, {**(overrides or {}), **({} if dataset is None else {"dataset": str(dataset)})})
    if spec.length_penalty and spec.beam_width == 1:
        progress.note("length_penalty has no effect: beam_width is 1.")
    trials = [trial for trial in stored.results["trials"] if trial["val"]]
    models = {trial["config"]["model"]: stored.model(trial["config"]["model"]) for trial in trials}
    records = {trial["id"]: _record(stored, trial, progress) for trial in trials}
    data = read_dataset(spec.dataset, spec.text, "Pass --dataset FOLDER.")
    splits = _splits(data, spec, progress)

    with JavaMetrics(spec.meteor, spec.spice, stored.folder.store, progress.note) as java:
        stored.folder.store.check_writable()
        held_out = _held_out(stored, data, splits, progress)
        progress.stage(f"Captioning with the best epoch of {count(len(trials), 'trial')}")
        captions = {}
        for trial in trials:
            key, config = trial["id"], TrialConfig(**trial["config"])
            task = Task(key, config, models[config.model], Component(config.loss), held_out.features[config.backbone])
            decoding = spec.decoding(max_words or config.max_words)
            captions[key] = _captions(Captioning(held_out.store, task, records[key], decoding, held_out.rows))
        progress.stage("Scoring the captions and the baselines")
        board = Scoreboard(held_out, captions, java)
        entries = [_without_history(trial, records.get(trial["id"])) for trial in stored.results["trials"]]
        scores = ranked(stored.results["ranking"], entries, board)

    signatures = stored.results["signatures"]
    if any(signatures.get(name, signature) != signature for name, signature in scores["signatures"].items()):
        progress.note("these scores have another signature than the run's own. Do not rank the two together.")
    settings = {key: getattr(spec, key) for key in SETTINGS} | {"max_words": max_words}
    what_matters = {key: value for key, value in settings.items() if key not in ("dataset", "meteor", "spice")}
    name = key_of(what_matters, held_out.features, [split.key for split in held_out.splits.values()])
    folder = stored.folder.file(f"evaluations/{name}")
    evaluation = {"format": FORMAT, "name": stored.folder.name, "settings": settings, **scores}
    evaluation["images"] = {name: len(images) for name, images in splits.items()}
    board.write_predictions(folder)
    held_out.store.write_json(f"{folder}/results.json", evaluation)
    return evaluation | {"folder": held_out.store.address(folder)}


def _settings(stored: StoredRun, overrides: Mapping[str, Any]) -> tuple[Spec, int | None]:
    """The run's spec with the overrides, and a length limit for decoding if one is given."""
    given = load_spec({"name": stored.folder.name, "dataset": stored.results["spec"]["dataset"]}, overrides)
    if fixed := sorted(given.model_fields_set - {*SETTINGS} - (set() if "name" in overrides else {"name"})):
        raise InputError(
            f"evaluate trains nothing, so it cannot set {', '.join(fixed)}. It takes {', '.join(SETTINGS)}."
        )
    if len(given.max_words) > 1:
        raise InputError("--set max_words: evaluate takes one value. Run it once for each.")
    spec = load_spec(stored.results["spec"], overrides)
    return spec, given.max_words[0] if "max_words" in given.model_fields_set else None


def _record(stored: StoredRun, trial: Json, progress: Progress) -> TrialRecord:
    store = stored.folder.store
    record = TrialRecord.read(store, trial["id"])
    if not store.exists(record.best_file):
        raise InputError(f"{store.address(record.file(''))} has lost its weights. Restore them, or run the spec again.")
    if record.best_epoch != trial["best_epoch"]:
        progress.note(f"another run has trained {trial['id']} on: its best epoch is now {record.best_epoch}.")
    return record


def _without_history(trial: Json, record: TrialRecord | None) -> Json:
    entry = {key: trial[key] for key in ("id", "status", "config", "epochs", "best_epoch", "error")}
    return entry | ({"epochs": record.epochs, "best_epoch": record.best_epoch} if record else {})


def _splits(dataset: Dataset, spec: Spec, progress: Progress) -> dict[str, list[CaptionedImage]]:
    """A file that names no splits is all test."""
    images = tuple(replace(image, split="test") if image.split == UNSPLIT else image for image in dataset.images)
    dataset = replace(dataset, images=images)
    names = [name for name in ("val", "test") if dataset.split(name) and (spec.test or name == "val")]
    if not names:
        advice = "Pass --set test=true." if dataset.split("test") else 'Give some images "split": "test".'
        raise InputError(f"{dataset.address} has no val split{' and no test split' * spec.test}. {advice}")
    check_splits(dataset, names)
    if wordless := sum(image.wordless_captions for image in images if image.split in names):
        progress.note(f"left out {count(wordless, 'caption')} with no words.")
    return {name: dataset.split(name) for name in names}


def _held_out(
    stored: StoredRun, dataset: Dataset, splits: dict[str, list[CaptionedImage]], progress: Progress
) -> HeldOut:
    """The run's own features serve if they hold every image. Otherwise these images alone are extracted."""
    store, images = stored.folder.store, [image for split in splits.values() for image in split]
    names = [image.file for image in images]
    digests = checked_digests(dataset.files, names)
    trained_on = {stored.digests[row] for row in stored.train.rows}
    if leaked := sum(digest in trained_on for digest in digests):
        progress.note(f"the models were trained on {leaked:,} of these {len(digests):,} images.")
    keys, known = stored.features, stored.digests
    if not set(known).issuperset(digests):
        rows = ImageRows.of(dataset.files, names, digests)
        wanted = {
            name: Features.of(store, stored.backbone(name), rows.digests, stored.results["salt"]) for name in keys
        }
        for features in wanted.values():
            if not features.is_stored():
                _extract(rows, features, progress)
        keys, known = {name: features.key for name, features in wanted.items()}, rows.digests
    row_of = rows_by_id(images, digests, among=known)
    located = {name: Split.of(split, row_of) for name, split in splits.items()}
    return HeldOut(store, located, Tokeniser.of(dataset), keys, stored.train, stored.features)


def _extract(images: ImageRows, features: Features, progress: Progress) -> None:
    from rsic.hardware import best_device
    from rsic.vision.extractor import extract_here

    progress.stage(f"Running {features.backbone.component.name} on {count(features.images, 'image')}")
    for done in extract_here(images, features, best_device()):
        progress.extracted(done, features.images)


def _captions(captioning: Captioning) -> Captions:
    if captions := captioning.stored():
        return captions
    from rsic.hardware import best_device  # imports torch, which stored captions are spared

    return captioning.compute(best_device())
