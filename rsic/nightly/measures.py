"""The measurements that a nightly run keeps. They are copies, so a baseline outlasts the folder of its run."""

import json
import statistics

from rsic.evaluation.predictions import GROUP
from rsic.evaluation.results import Configuration, Results, Trial
from rsic.evaluation.results_file import from_json
from rsic.spec.labels import Labels
from rsic.store import Json
from rsic.store.runs import RunFolder


def measures_of(stored: Json) -> Json:
    """Configurations are matched by label, so that a changed default is compared with the old default."""
    results = from_json(Results, stored)
    trials, cider, seconds = results.trial_by_id, {}, {}
    for label, row in _by_label(results).items():
        epochs = [epoch["seconds"] for key in row.trials for epoch in trials[key].history]
        cider[label] = row.score("val")
        seconds[f"an epoch of {label}"] = {"each": statistics.median(epochs), "times": len(epochs)}
    if images := results.work.extracted_images:
        each = 1000 * results.work.extraction_seconds / images
        seconds["extracting 1,000 images"] = {"each": each, "times": images / 1000}
    return {
        "val_cider": cider,
        "seconds": seconds,
        "wall_seconds": sum(results.seconds.values()),
        "seeds": results.ranking[0].seeds,
        "signature": results.signatures["val"],
    }


def captions_of(folder: RunFolder, stored: Json) -> dict[str, list[Json]]:
    """For each label, best first: each seed's caption of each validation image."""
    results = from_json(Results, stored)
    captions = {
        trial.id: {str(row["image_id"]): row["caption"] for row in _predictions(folder, trial)}
        for trial in results.trials
    }
    return {label: [captions[key] for key in row.trials] for label, row in _by_label(results).items()}


def groups_of(folder: RunFolder, stored: Json) -> list[int]:
    """The group of each validation image."""
    predictions = _predictions(folder, from_json(Results, stored).trials[0])
    return [row.get(GROUP, -place) for place, row in enumerate(predictions, 1)]


def _predictions(folder: RunFolder, trial: Trial) -> list[Json]:
    return json.loads(folder.store.read(folder.file(str(trial.val_predictions))))


def _by_label(results: Results) -> dict[str, Configuration]:
    labels = Labels(row.config for row in results.ranking)
    return {labels(row.config): row for row in results.ranking}
