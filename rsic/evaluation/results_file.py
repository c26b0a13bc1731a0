"""Converting results to and from `results.json`. The public functions, such as `rsic.run`, return this same JSON."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rsic.errors import InputError, some
from rsic.evaluation.comparisons import set_verdicts, withhold_verdicts
from rsic.evaluation.results import (
    COMPARISONS,
    CombinedResults,
    Evaluation,
    Leaderboard,
    Results,
    Trial,
    without_partial_scores,
)
from rsic.jobs import Work
from rsic.spec.registry import Component
from rsic.spec.schema import SETTINGS
from rsic.spec.settings import TrialConfig
from rsic.store import Json, Store
from rsic.store.base import check_sum
from rsic.store.runs import EVALUATIONS, FORMAT, INPUTS, RunFolder
from rsic.store.shapes import NUMBER, check_shape
from rsic.vision.backbones import Backbone

T = TypeVar("T")
L = TypeVar("L", bound=Leaderboard)

# These fields are left out where they do not apply. Any other field that is None is written as null.
_OPTIONAL = {"without", "control", "val", "test", "reason", "caption", "backbone", "ranked_by", "left_out"}
_OPTIONAL |= {"seeds", "by_group", "importances"}

# What the dataclasses leave open.
_SPEC = (
    "name",
    "dataset",
    "model",
    "backbone",
    "temperature",
    "beam_width",
    "validate_on",
    "test_on",
    "test",
    "bottom_up",
)
_SHAPE: Json = {"spec": dict.fromkeys(_SPEC, object), "inputs": INPUTS, "work": dict.fromkeys(asdict(Work()), object)}
_SHAPE |= {"trials": [{"epochs": int, "history": [{"val_cider": NUMBER, "seconds": NUMBER}]}], "baselines": list}

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def checked_results(folder: RunFolder) -> Json | None:
    """`results.json` as it is stored. People may edit it, so only its `inputs` have a checksum."""
    if (stored := folder.read_results()) is not None:
        _parsed(folder.store, folder.file("results.json"), stored)
    return stored


def check_results(store: Store, file: str) -> None:
    if (stored := store.read_record(file, FORMAT)) is not None:
        _parsed(store, file, stored)


def _parsed(store: Store, file: str, stored: Json) -> Results | CombinedResults:
    try:
        if "datasets" in stored:
            return from_json(CombinedResults, stored)
        results = from_json(Results, stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise store.damaged(file, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    configs = [*(t.config for t in results.trials), *(row.config for row in results.ranking), *results.skipped]
    if newer := sorted((results.spec.keys() - SETTINGS.keys()) | (set().union(*configs) - SETTINGS.keys())):
        raise InputError(
            f"{store.address(file)} has settings that this release lacks: {some(newer)}. "
            "Upgrade rsic or, if the file is damaged, restore or delete it."
        )
    with store.checking(file):
        splits = dict.fromkeys(("val", "test")[: 1 + bool(results.spec.get("test"))], object)
        check_shape(stored, _SHAPE | {"signatures": splits, "images": splits | {"train": int}})
        check_sum(dict(stored["inputs"]))
        for system in (*results.trials, *results.ranking):
            check_shape([scores for scores in (system.val, system.test) if scores], [{"cider": NUMBER}], "scores")
        for entry in results.inputs["backbones"].values():
            Backbone(Component(entry["name"]), **entry["backbone"])
        for config in (TrialConfig.from_dict(trial.config) for trial in results.trials):
            kinds = dict.fromkeys(config.kinds.values(), str)
            check_shape(
                results.inputs, {"models": {config.model: dict}, "backbones": {config.vision: {"kinds": kinds}}}
            )
    return results


def read_results(folder: RunFolder) -> Results | CombinedResults | None:
    """None if the run has not begun."""
    if (stored := folder.read_results()) is None:
        return None
    if isinstance(results := _parsed(folder.store, folder.file("results.json"), stored), CombinedResults):
        return results
    return _without_unfair_scores(results)


def read_evaluation(folder: RunFolder, key: str) -> Evaluation:
    file = folder.file(f"{EVALUATIONS}/{key}/results.json")
    if (stored := folder.store.read_record(file, FORMAT)) is None:
        known = some(folder.evaluations()) or "none"
        raise InputError(f"{folder.name} has no evaluation {key}. `rsic evaluate` has made these: {known}.")
    with folder.store.checking(file, "Run rsic evaluate again."):
        return _without_unfair_scores(from_json(Evaluation, stored))


def _without_unfair_scores(results: L) -> L:
    """Release 0.1.0 stored the scores of unfinished configurations, and verdicts from one seed."""
    results.ranking = without_partial_scores(results.ranking)
    for against in COMPARISONS:
        if withhold_verdicts(results.ranking, against):
            set_verdicts(results.ranking, against)
    return results


def from_json(kind: type[T], stored: Json) -> T:
    return _adapter(kind).validate_python(stored)


def to_json(value: Results | CombinedResults | Evaluation | Trial) -> Json:
    stored = asdict(value, dict_factory=_json_object)
    if isinstance(value, Evaluation):  # it trains nothing
        for trial in stored["trials"]:
            del trial["history"], trial["train_seconds"]
    return stored


def _json_object(fields: list[tuple[str, Any]]) -> Json:
    """Single values, such as an id or a status, come first, where a reader looks for them."""
    fields.sort(key=lambda field: isinstance(field[1], dict | list))
    found = {name: value for name, value in fields if not (value is None and name in _OPTIONAL)}
    if found.get("outside") == []:
        del found["outside"]
    if "folds_cider" in found and not found["config"].get("folds"):
        del found["folds_cider"]
    return found
