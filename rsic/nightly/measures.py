"""What a night keeps of its run. It stands alone, so a baseline outlasts the run's folder."""

import json
import statistics

from rsic.evaluation.predictions import GROUP
from rsic.spec.labels import Labels
from rsic.store import Json
from rsic.store.runs import RunFolder


def measures_of(results: Json) -> Json:
    """Configurations go by their labels, so that a changed default is compared with the old one."""
    trials, work = {trial["id"]: trial for trial in results["trials"]}, results["work"]
    cider, seconds = {}, {}
    for label, row in _labelled(results).items():
        epochs = [epoch["seconds"] for key in row["trials"] for epoch in trials[key]["history"]]
        cider[label] = row["val"]["cider"]
        seconds[f"an epoch of {label}"] = {"each": statistics.median(epochs), "times": len(epochs)}
    if images := work["extracted_images"]:
        seconds["extracting 1,000 images"] = {
            "each": 1000 * work["extraction_seconds"] / images,
            "times": images / 1000,
        }
    return {
        "val_cider": cider,
        "seconds": seconds,
        "wall_seconds": sum(results["seconds"].values()),
        "seeds": results["ranking"][0]["seeds"],
        "signature": results["signatures"]["val"],
    }


def captions_of(folder: RunFolder, results: Json) -> dict[str, list[Json]]:
    """For each label, best first, each seed's validation caption of each image."""

    files = {trial["id"]: trial["val_predictions"] for trial in results["trials"]}

    def of_trial(key: str) -> Json:
        predictions = json.loads(folder.store.read(folder.file(files[key])))
        return {str(row["image_id"]): row["caption"] for row in predictions}

    return {label: list(map(of_trial, row["trials"])) for label, row in _labelled(results).items()}


def groups_of(folder: RunFolder, results: Json) -> list[int]:
    """A number for each validation image, which it shares with those of its group."""
    predictions = json.loads(folder.store.read(folder.file(results["trials"][0]["val_predictions"])))
    return [row.get(GROUP, -place) for place, row in enumerate(predictions, 1)]


def _labelled(results: Json) -> dict[str, Json]:
    labels = Labels(row["config"] for row in results["ranking"])
    return {labels(row["config"]): row for row in results["ranking"]}
