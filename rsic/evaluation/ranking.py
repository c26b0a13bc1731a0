"""The ranking of configurations. Unfinished ones get no scores, since those would look worse than they are."""

from collections.abc import Iterable, Sequence
from copy import deepcopy

from rsic.evaluation.comparisons import FIELDS, compare, correct, withhold_verdicts
from rsic.evaluation.scoreboard import Scoreboard
from rsic.store import Json

_SCORES = ("val", "test", "intervals", "captions", "spread")
_CUT_OFF = ("stopped", "failed")


def is_scored(row: Json) -> bool:
    """Another dataset may have no validation split."""
    return bool(row["val"] or row["test"])


def is_finished(row: Json) -> bool:
    """Whether every seed of a configuration has trained to its end, and is scored."""
    return row["status"] == "complete" and row["seeds"] == len(row["trials"])


def without_partial_scores(ranking: Sequence[Json]) -> list[Json]:
    """Unscored rows go last, with no rank. Until one has finished, all but the stopped show what they have."""
    has_finished = any(map(is_finished, ranking))

    def shown(row: Json) -> Json:
        if is_finished(row) or not (has_finished or row["status"] == "stopped"):
            return row
        return row | {name: {} for name in _SCORES} | ({"folds_cider": None} if "folds_cider" in row else {})

    return sorted(map(shown, ranking), key=lambda row: not is_scored(row))


def without_partial_bests(trials: Iterable[Json]) -> list[Json]:
    """The same for trials, as `status.json` lists them. A running one keeps its score, which shows its progress."""
    rows = list(trials)
    hidden = (*_CUT_OFF, "waiting", "pending") if any(row["status"] == "complete" for row in rows) else _CUT_OFF
    return [row | {"best": None, "val_cider": None} if row["status"] in hidden else row for row in rows]


def as_shown(results: Json) -> Json:
    """Stored results under today's rules. Release 0.1.0 stored partial scores, and verdicts from one seed."""
    if "ranking" not in results or "datasets" in results:
        return results
    ranking = without_partial_scores(deepcopy(results["ranking"]))
    for field in FIELDS:
        if withhold_verdicts(ranking, field):
            correct(ranking, field)
    return results | {"ranking": ranking}


def ranked(
    configurations: Iterable[Json], trials: Sequence[Json], board: Scoreboard, keeps_order: bool = False
) -> Json:
    """The configurations and trials with the board's scores, and the baselines beside them.

    The best comes first, unless it `keeps_order`. Unfinished configurations come last, with no scores.
    """
    ranking = without_partial_scores([row | board.configuration(row["trials"]) for row in configurations])
    if not keeps_order:
        ranking.sort(key=_rank)
    compare(ranking, board.runs)
    by_key = {trial["id"]: trial for trial in trials}
    return {
        "ranking": ranking,
        "trials": [by_key[key] | board.trial(key) for row in ranking for key in row["trials"]],
        "baselines": board.baselines() if board.runs else [],
        "signatures": board.signatures,
        "groups": board.groups,
    }


def _rank(configuration: Json) -> tuple[bool, float]:
    """By validation or cross-validation alone."""
    return not configuration["val"], -(configuration.get("folds_cider") or configuration["val"].get("cider") or 0.0)
