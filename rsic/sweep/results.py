"""The contents of `results.json`."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version

from rsic.store import Json
from rsic.sweep.comparisons import compare
from rsic.sweep.plan import Plan
from rsic.sweep.reruns import seeds_command
from rsic.sweep.run_folder import FORMAT, RunFolder
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.scoreboard import Scoreboard
from rsic.sweep.unfinished import without_partial_scores


def build_results(plan: Plan, schedule: Schedule, board: Scoreboard, progress: Json, status: str) -> Json:
    """`progress` has the `seconds`, the `work` and the `draws`."""
    scores = ranked(_configurations(schedule), [trial_entry(schedule, key) for key in schedule.tasks], board)
    leaders = scores["ranking"][0]["trials"] if scores["ranking"] and scores["ranking"][0]["val"] else []
    scored = [trial for trial in scores["trials"] if trial["id"] in leaders and trial["val"]]
    best = max(scored, key=lambda trial: trial["val"]["cider"], default=None)
    results = {
        "format": FORMAT,
        "name": plan.spec.name,
        "status": status,
        **progress,
        "best": {"trial": best["id"], "path": "best"} if best else None,
        **scores,
        "skipped": [schedule.tasks[key].config.as_dict() for key in schedule.having(Status.SKIPPED)],
        "indexes": _indexes(plan),
        "images": {name: len(split.rows) for name, split in plan.splits.items()},
        "splits_drawn": bool(plan.made_splits),
        "cut_captions": plan.cut_captions,
        "audit": "audit.json",
        "spec": plan.spec.model_dump(),
        "inputs": plan.inputs,
        "versions": {package: version(package) for package in ("rsic", "torch", "timm")},
        "fingerprint": plan.fingerprint,
        "salt": plan.salt,
    }
    return results | {"add_seeds": seeds_command(RunFolder(plan.store, plan.spec.name), results)}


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


def trial_entry(schedule: Schedule, key: str) -> Json:
    """All but its scores."""
    record, first_stage = schedule.records[key], schedule.tasks[key].first_stage
    return {
        "id": key,
        "status": _status(schedule, key),
        "config": schedule.tasks[key].config.as_dict(),
        "stage": "scst" if first_stage else "xe" if schedule.tasks[key].config.is_trained else "fit",
        "first_stage": first_stage,
        "epochs": record.epochs,
        "best_epoch": record.best_epoch if record.epochs else None,
        "train_seconds": sum(epoch["seconds"] for epoch in record.history),
        "history": record.history,
        "error": schedule.errors.get(key),
    }


def _configurations(schedule: Schedule) -> Iterable[Json]:
    for first, keys in schedule.seeds_of.items():
        seeds = [key for key in keys if schedule.status[key] is not Status.SKIPPED]
        unfinished = (_status(schedule, key) for key in seeds if schedule.status[key] is not Status.COMPLETE)
        config = schedule.tasks[first].config.without_seed()
        folds = {"folds_cider": schedule.records[first].folds_cider} if config["folds"] else {}
        if seeds:
            yield {"config": config, "status": next(unfinished, Status.COMPLETE.value), "trials": seeds, **folds}


def _indexes(plan: Plan) -> list[Json]:
    """The approximate ones, with their measured recall."""
    reports = ((lookup.task.config.vision, lookup.report()) for lookup in plan.lookups())
    return [
        {"backbone": name} | {key: report[key] for key in report if key != "format"}
        for name, report in reports
        if report
    ]


def _status(schedule: Schedule, key: str) -> str:
    status = schedule.status[key]
    return "pending" if status in (Status.WAITING, Status.RUNNING) else status.value


def _rank(configuration: Json) -> tuple[bool, float]:
    """By validation or cross-validation alone."""
    return not configuration["val"], -(configuration.get("folds_cider") or configuration["val"].get("cider") or 0.0)
