"""`rsic.score` and `rsic.compare`. Each gives what its command prints with `--json`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from rsic.errors import InputError, log_note
from rsic.metrics.intervals import intervals
from rsic.metrics.java_metrics import JavaMetrics
from rsic.metrics.scores import METRICS, Measurement, Scorer, mean_scores, reasons_of
from rsic.metrics.significance import paired_test, verdict
from rsic.scoring.predictions import Source
from rsic.scoring.selection import Selection, select

Note = Callable[[str], None]


def score(
    predictions: Source,
    references: Source,
    *,
    split: str | None = None,
    subset: bool = False,
    text: str = "tokens",
    meteor: bool = True,
    spice: bool = True,
    per_image: bool = False,
    note: Note = log_note,
) -> dict[str, Any]:
    """Score predictions against a Karpathy file or COCO annotations, with 95% intervals and a signature."""
    selection = select([predictions], references, split, subset, text, note)
    (run,) = _measure(selection, meteor, spice, note)
    result = _system(run, selection, 0) | _about(selection)
    if per_image:
        columns = {"image_id": [image.id for image in selection.images]}
        columns |= {metric: run.per_image(metric).tolist() for metric in METRICS if metric not in run.reasons}
        result["per_image"] = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return result


def compare(
    predictions_a: Source,
    predictions_b: Source,
    references: Source,
    *,
    split: str | None = None,
    subset: bool = False,
    text: str = "tokens",
    meteor: bool = True,
    spice: bool = True,
    note: Note = log_note,
) -> dict[str, Any]:
    """Test A minus B on each metric, paired by image. The one overall verdict is CIDEr's."""
    selection = select([predictions_a, predictions_b], references, split, subset, text, note)
    if len(selection.images) < 2:
        raise InputError("one image cannot tell two systems apart. Give predictions for two or more.")
    if selection.groups and not max(selection.groups):
        raise InputError("these images form one group, which cannot tell two systems apart. Score on more places.")
    a, b = _measure(selection, meteor, spice, note)
    differences: dict[str, Any] = dict.fromkeys(METRICS)
    for metric in METRICS.keys() - reasons_of([a, b]):
        test = paired_test([a], [b], metric)
        word = verdict(test.difference, test.p_value)
        differences[metric] = asdict(test) | {
            "verdict": {"better": "A is better", "worse": "B is better"}.get(word, word)
        }
    systems = {"a": _system(a, selection, 0), "b": _system(b, selection, 1)}
    return {"verdict": differences["cider"]["verdict"], "differences": differences, **systems, **_about(selection)}


def _measure(selection: Selection, meteor: bool, spice: bool, note: Note) -> list[Measurement]:
    with JavaMetrics(meteor, spice, note=note) as java:
        runs = list(map(Scorer(selection.references, java, selection.groups).measure, selection.candidates))
    if "cider" in runs[0].reasons:
        note(f"CIDEr is null: {runs[0].reasons['cider']}")
    return runs


def _system(run: Measurement, selection: Selection, number: int) -> dict[str, Any]:
    empty = selection.candidates[number].count(())
    return {"scores": mean_scores([run]), "intervals": intervals([run]), "empty_captions": empty}


def _about(selection: Selection) -> dict[str, Any]:
    return {"signature": selection.signature, "split": selection.split, "images": len(selection.images)}
