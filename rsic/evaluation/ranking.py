"""The ranking of configurations. Unfinished ones get no scores, because those would look worse than they are."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rsic.evaluation.comparisons import compare
from rsic.evaluation.results import Configuration, Leaderboard, Scored, Trial
from rsic.evaluation.scoreboard import Scoreboard
from rsic.store import Json


def ranked(
    configurations: Iterable[Configuration], trials: Iterable[Trial], board: Scoreboard, keeps_order: bool = False
) -> Leaderboard:
    """Score and compare the configurations. They are sorted by validation alone, unless `keeps_order` is set."""
    ranking = without_partial_scores(list(map(board.configuration, configurations)))
    if not keeps_order:
        ranking.sort(key=lambda row: (not row.val, -row.merit))
    compare(ranking, board.runs)
    by_id = {trial.id: trial for trial in trials}
    return Leaderboard(
        ranking=ranking,
        trials=[board.trial(by_id[key]) for row in ranking for key in row.trials],
        baselines=board.baselines() if board.runs else [],
        signatures=board.signatures,
        images=board.images,
        groups=board.groups,
    )


def without_partial_scores(ranking: Sequence[Configuration]) -> list[Configuration]:
    """Unscored rows go last. Until some configuration has finished, only the stopped ones lose their scores."""
    has_finished = any(row.is_finished for row in ranking)

    def shown(row: Configuration) -> Configuration:
        if row.is_finished or not (has_finished or row.status == "stopped"):
            return row
        return replace(row, **vars(Scored()), spread={}, folds_cider=None)

    return sorted(map(shown, ranking), key=lambda row: not row.is_scored)


def partial_statuses(statuses: Iterable[str]) -> tuple[str, ...]:
    """Among trials with these statuses, which show no score. A running trial keeps its score, to show progress."""
    return ("stopped", "failed", "waiting", "pending") if "complete" in statuses else ("stopped", "failed")


def without_partial_bests(trials: Iterable[Json]) -> list[Json]:
    """Apply `partial_statuses` to the trials of `status.json`."""
    rows = list(trials)
    hidden = partial_statuses(row["status"] for row in rows)
    return [row | {"best": None, "val_cider": None} if row["status"] in hidden else row for row in rows]
