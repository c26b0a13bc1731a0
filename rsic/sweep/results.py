"""The contents of `results.json`."""

import statistics
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from rsic.sweep.plan import Plan
from rsic.sweep.run_folder import FORMAT
from rsic.sweep.schedule import Schedule, Status

Json = dict[str, Any]

_RANK_OF_STATUS = {Status.COMPLETE: 0, Status.STOPPED: 1}


def build_results(
    plan: Plan, schedule: Schedule, evaluations: Mapping[str, Json], seconds: Mapping[str, float], status: str
) -> Json:
    trials = {key: trial_entry(schedule, key, evaluations.get(key)) for key in schedule.tasks}
    ranking = sorted((_configuration(schedule, keys, trials) for keys in schedule.seeds_of.values()), key=_rank)
    scored = [key for key in ranking[0]["trials"] if trials[key]["val"]]
    best = max(scored, key=lambda key: trials[key]["val"]["cider"], default=None)
    return {
        "format": FORMAT,
        "name": plan.spec.name,
        "status": status,
        "seconds": dict(seconds),
        "best": {"trial": best, "path": "best"} if best else None,
        "ranking": ranking,
        "trials": [trials[key] for configuration in ranking for key in configuration["trials"]],
        "skipped": [trials[key]["config"] for key in schedule.having(Status.SKIPPED)],
        "images": {name: len(split.rows) for name, split in plan.splits.items()},
        "spec": plan.spec.model_dump(),
        "versions": {package: version(package) for package in ("rsic", "torch", "timm")},
        "fingerprint": plan.fingerprint,
        "salt": plan.salt,
    }


def trial_entry(schedule: Schedule, key: str, evaluation: Json | None) -> Json:
    record, status = schedule.records[key], schedule.status[key]
    return {
        "id": key,
        "status": "pending" if status in (Status.WAITING, Status.RUNNING) else status.value,
        "config": schedule.tasks[key].config.as_dict(),
        "epochs": record.epochs,
        "best_epoch": record.best_epoch or None,
        "train_seconds": sum(epoch["seconds"] for epoch in record.history),
        "history": record.history,
        "val": evaluation["val"] if evaluation else {},
        "test": evaluation["test"] if evaluation else {},
        "predictions": f"trials/{key}/test.json" if evaluation else None,
        "error": schedule.errors.get(key),
    }


def _configuration(schedule: Schedule, keys: list[str], trials: Mapping[str, Json]) -> Json:
    """One configuration, with its scores averaged over the seeds that have them."""
    seeds = [trials[key] for key in keys if schedule.status[key] is not Status.SKIPPED]
    scored = [trial for trial in seeds if trial["val"]]
    unfinished = [trial["status"] for trial in seeds if trial["status"] != Status.COMPLETE]
    return {
        "config": schedule.tasks[keys[0]].config.without_seed(),
        "status": unfinished[0] if unfinished else Status.COMPLETE.value,
        "trials": [trial["id"] for trial in seeds],
        "seeds": len(scored),
        **{split: _mean([trial[split] for trial in scored]) for split in ("val", "test")},
    }


def _mean(scores: list[Json]) -> Json:
    return {
        name: statistics.fmean(score[name] for score in scores) if isinstance(value, float) else value
        for name, value in (scores[0] if scores else {}).items()
    }


def _rank(configuration: Json) -> tuple[bool, int, float]:
    """By validation alone. A mean over all seeds goes before one seed's luck."""
    val = configuration["val"]
    return not val, _RANK_OF_STATUS.get(configuration["status"], 2), -val.get("cider", 0.0)
