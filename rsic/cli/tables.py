"""A plan and a sweep in progress, as tables."""

from collections.abc import Iterable, Mapping
from typing import Any

from rich.table import Table

from rsic.cli.console import add_row, new_table, number
from rsic.sweep.schedule import Schedule, Status

Config = Mapping[str, Any]


class Labels:
    """Names a trial by its backbone and loss, and by any other setting that the sweep varies."""

    def __init__(self, configs: Iterable[Config]) -> None:
        settings = [_flat(config) for config in configs]
        self._varied = {name for row in settings for name in row if row[name] != settings[0].get(name)}

    @classmethod
    def of(cls, schedule: Schedule) -> "Labels":
        return cls(task.config.as_dict() for task in schedule.tasks.values())

    def __call__(self, config: Config) -> str:
        shown = (self._varied | {"gamma"}) - {"backbone", "loss"}
        rest = (f"{name}={value}" for name, value in _flat(config).items() if name in shown and value is not None)
        return " ".join([*(config[name].rpartition(":")[2] for name in ("backbone", "loss")), *rest])


def plan_table(schedule: Schedule) -> Table:
    labels, table = Labels.of(schedule), new_table("trial", "stored epochs", "would")
    actions = {Status.COMPLETE: "reuse", Status.STOPPED: "stay stopped", Status.SKIPPED: "skip: first seed stopped"}
    for key, task in schedule.tasks.items():
        epochs = schedule.records[key].epochs
        action = actions.get(schedule.status[key], "resume" if epochs else "train")
        add_row(table, labels(task.config.as_dict()), f"{epochs}/{task.config.epochs}", action)
    return table


def live_table(schedule: Schedule, labels: Labels, most_rows: int) -> Table:
    """If the trials do not all fit: the running ones, then the leaders."""
    records = schedule.records
    statuses = {key: "waiting" if _is_queued(schedule, key) else status for key, status in schedule.status.items()}
    by_interest = sorted(statuses, key=lambda key: (statuses[key] != "running", -max(records[key].curve, default=-1)))
    shown = set(by_interest[:most_rows])
    table = new_table("trial", "status", "epoch", "loss", "val CIDEr", "best")
    for key, task in schedule.tasks.items():
        if key in shown:
            record = records[key]
            numbers = (record.history[-1]["loss"], record.curve[-1], max(record.curve)) if record.history else ()
            epoch = f"{record.epochs}/{task.config.epochs}"
            add_row(table, labels(task.config.as_dict()), statuses[key], epoch, *map(number, numbers))
    if hidden := len(statuses) - len(shown):
        table.caption = f"and {hidden:,} more"
    return table


def _is_queued(schedule: Schedule, key: str) -> bool:
    """Handed to Ray, with no epoch to show yet."""
    return schedule.status[key] is Status.RUNNING and not schedule.records[key].epochs


def _flat(config: Config) -> dict[str, Any]:
    flat = {name: value for name, value in config.items() if not isinstance(value, dict)}
    return flat | config["model_args"] | config["loss_args"]
