"""A plan, a sweep in progress and its results, as tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from rsic.sweep.schedule import Schedule, Status

Config = Mapping[str, Any]

_COLOURS = {"complete": "green", "stopped": "yellow", "failed": "red", "running": "cyan"}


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
    labels, table = Labels.of(schedule), _table("trial", "stored epochs", "would")
    actions = {Status.COMPLETE: "reuse", Status.STOPPED: "stay stopped", Status.SKIPPED: "skip: first seed stopped"}
    for key, task in schedule.tasks.items():
        epochs = schedule.records[key].epochs
        action = actions.get(schedule.status[key], "resume" if epochs else "train")
        _add(table, labels(task.config.as_dict()), f"{epochs}/{task.config.epochs}", action)
    return table


def live_table(schedule: Schedule, labels: Labels, most_rows: int) -> Table:
    """If the trials do not all fit: the running ones, then the leaders."""
    records = schedule.records
    statuses = {key: "waiting" if _is_queued(schedule, key) else status for key, status in schedule.status.items()}
    by_interest = sorted(statuses, key=lambda key: (statuses[key] != "running", -max(records[key].curve, default=-1)))
    shown = set(by_interest[:most_rows])
    table = _table("trial", "status", "epoch", "loss", "val CIDEr", "best")
    for key, task in schedule.tasks.items():
        if key in shown:
            record = records[key]
            numbers = (record.history[-1]["loss"], record.curve[-1], max(record.curve)) if record.history else ()
            epoch = f"{record.epochs}/{task.config.epochs}"
            _add(table, labels(task.config.as_dict()), statuses[key], epoch, *map(_number, numbers))
    if hidden := len(statuses) - len(shown):
        table.caption = f"and {hidden:,} more"
    return table


def ranking_table(results: Mapping[str, Any]) -> Table:
    trials = {trial["id"]: trial for trial in results["trials"]}
    labels = Labels(trial["config"] for trial in trials.values())
    table = _table("trial", "status", "best\nepoch", "val\nCIDEr", "test\nBLEU-4", "test\nROUGE-L", "test\nCIDEr")
    for rank, configuration in enumerate(results["ranking"], 1):
        seeds = [trials[key] for key in configuration["trials"]]
        label = f"{rank}. {labels(configuration['config'])}"
        if len(seeds) == 1:
            _add(table, label, *_outcome(seeds[0]))
            continue
        _add(table, f"{label} (mean of {configuration['seeds']})", configuration["status"], "", *_scores(configuration))
        for trial in seeds:
            _add(table, f"     seed {trial['config']['seed']}", *_outcome(trial))
    return table


def _is_queued(schedule: Schedule, key: str) -> bool:
    """Handed to Ray, with no epoch to show yet."""
    return schedule.status[key] is Status.RUNNING and not schedule.records[key].epochs


def _outcome(trial: Mapping[str, Any]) -> Sequence[str]:
    return trial["status"], f"{trial['best_epoch'] or '-'}/{trial['epochs']}", *_scores(trial)


def _scores(row: Mapping[str, Any]) -> Sequence[str]:
    return [_number(score) for score in (row["val"].get("cider"), *map(row["test"].get, ("bleu4", "rouge_l", "cider")))]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _flat(config: Config) -> dict[str, Any]:
    flat = {name: value for name, value in config.items() if not isinstance(value, dict)}
    return flat | config["model_args"] | config["loss_args"]


def _table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def _add(table: Table, *cells: str) -> None:
    """Cells are plain text, never rich's markup."""
    table.add_row(*(Text(cell, style=_COLOURS.get(cell, "")) for cell in cells))
