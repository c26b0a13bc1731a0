"""A plan and a sweep in progress, as tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.table import Table

from rsic.cli.console import add_row, new_table, number
from rsic.sweep.schedule import Schedule, Status

Config = Mapping[str, Any]

_ABSENT = {"plugin": "none", "scst": "none", "adapt_epochs": 0}


class Labels:
    """Names a trial by its backbone, loss and stages, its model unless all are `lstm`, and what else sets it apart."""

    def __init__(self, configs: Iterable[Config]) -> None:
        settings = [_flat(config) for config in configs]
        self._shown = [
            "backbone",
            "loss",
            "gamma",
            *_ABSENT,
            *["model"] * any(row["model"] != "lstm" for row in settings),
        ]
        # A setting that follows from those before it, as a model's defaults do, says nothing new.
        for name in dict.fromkeys(name for row in settings for name in row):
            if len(_distinct(settings, [*self._shown, name])) > len(_distinct(settings, self._shown)):
                self._shown.append(name)

    @classmethod
    def of(cls, schedule: Schedule) -> "Labels":
        return cls(task.config.as_dict() for task in schedule.tasks.values())

    def __call__(self, config: Config) -> str:
        settings = {name: value for name, value in _flat(config).items() if name in self._shown}
        named = (settings.pop(name, None) for name in ("model", "backbone", "loss"))
        names = [name.rpartition(":")[2] for name in named if name]
        rest = (f"{name}={value}" for name, value in settings.items() if value not in (None, _ABSENT.get(name)))
        return " ".join([*names, *rest])


def plan_table(schedule: Schedule) -> Table:
    labels, table = Labels.of(schedule), new_table("trial", "stored epochs", "would")
    actions = {
        Status.COMPLETE: "reuse",
        Status.STOPPED: "stay stopped",
        Status.SKIPPED: "skip: an earlier trial stopped",
    }
    for key, task in schedule.tasks.items():
        epochs = schedule.records[key].epochs
        action = actions.get(schedule.status[key], "resume" if epochs else "train" if task.config.is_trained else "fit")
        add_row(table, labels(task.config.as_dict()), f"{epochs}/{task.config.stage_epochs}", action)
    return table


def live_table(schedule: Schedule, labels: Labels, most_rows: int) -> Table:
    """If the trials do not all fit: the running ones, then the leaders."""
    records = schedule.records
    statuses = {key: "waiting" if _is_queued(schedule, key) else status for key, status in schedule.status.items()}
    by_interest = sorted(statuses, key=lambda key: (statuses[key] != "running", -max(records[key].curve, default=-1)))
    shown = set(by_interest[:most_rows])
    table = new_table("trial", "status", "epoch", "loss", "greedy val CIDEr", "best")
    for key, task in schedule.tasks.items():
        if key in shown:
            record = records[key]
            numbers = (record.history[-1]["loss"], record.curve[-1], max(record.curve)) if record.history else ()
            epoch = f"{record.epochs}/{task.config.stage_epochs}"
            add_row(table, labels(task.config.as_dict()), statuses[key], epoch, *map(number, numbers))
    if hidden := len(statuses) - len(shown):
        table.caption = f"and {hidden:,} more"
    return table


def _is_queued(schedule: Schedule, key: str) -> bool:
    """Handed to Ray, with no epoch to show yet."""
    return schedule.status[key] is Status.RUNNING and not schedule.records[key].epochs


def _distinct(rows: list[dict[str, Any]], keys: list[str]) -> set[tuple[Any, ...]]:
    return {tuple(row.get(key) for key in keys) for row in rows}


def _flat(config: Config) -> dict[str, Any]:
    flat = {name: value for name, value in config.items() if not isinstance(value, dict)}
    return flat | config["model_args"] | config["loss_args"]
