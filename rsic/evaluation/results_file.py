"""Converting results to and from `results.json`. The public functions, such as `rsic.run`, return this same JSON."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from rsic.errors import InputError
from rsic.evaluation.comparisons import set_verdicts, withhold_verdicts
from rsic.evaluation.results import COMPARISONS, CombinedResults, Evaluation, Results, Trial, without_partial_scores
from rsic.store import Json
from rsic.store.runs import RunFolder

T = TypeVar("T")

# These fields are left out where they do not apply. Any other field that is None is written as null.
_OPTIONAL = {"without", "control", "val", "test", "reason", "caption", "backbone", "ranked_by", "left_out"}

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def read_results(folder: RunFolder) -> Results | CombinedResults | None:
    """None if the run has not begun."""
    if (stored := folder.read_results()) is None:
        return None
    try:
        if "datasets" in stored:
            return from_json(CombinedResults, stored)
        results = from_json(Results, stored)
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError(f"{folder.address('results.json')} is damaged ({problem}). Restore or delete it.") from error
    # Release 0.1.0 stored the scores of unfinished configurations, and verdicts from one seed.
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
    if "folds_cider" in found and not found["config"].get("folds"):
        del found["folds_cider"]
    return found
