"""A plan and a sweep in progress, as tables."""

from collections.abc import Sequence

from rich.table import Table

from rsic.cli.console import add_row, new_table
from rsic.evaluation.ranking import without_partial_bests
from rsic.reporting.wording import number
from rsic.store import Json
from rsic.sweep.schedule import Schedule, Status


def plan_table(schedule: Schedule) -> Table:
    table = new_table("trial", "stored epochs", "would")
    actions = {
        Status.COMPLETE: "reuse",
        Status.STOPPED: "stay stopped",
        Status.SKIPPED: "skip: an earlier trial stopped",
    }
    for key, task in schedule.tasks.items():
        epochs = schedule.records[key].epochs
        action = actions.get(schedule.status[key], "resume" if epochs else "train" if task.config.is_trained else "fit")
        add_row(table, schedule.label(key), f"{epochs}/{task.config.stage_epochs}", action)
    return table


def live_table(rows: Sequence[Json], most_rows: int | None = None) -> Table:
    """Of `Schedule.rows`. If they do not all fit: the running ones, then the leaders."""
    rows = without_partial_bests(rows)
    by_interest = sorted(rows, key=lambda row: (row["status"] != "running", row["best"] is None, -(row["best"] or 0)))
    shown = {row["id"] for row in by_interest[:most_rows]}
    table = new_table("trial", "status", "epoch", "loss", "greedy val CIDEr", "best")
    for row in rows:
        if row["id"] in shown:
            numbers = [number(row[name]) for name in ("loss", "val_cider", "best")] if row["epochs"] else []
            add_row(table, row["label"], row["status"], f"{row['epochs']}/{row['of']}", *numbers)
    if hidden := len(rows) - len(shown):
        table.caption = f"and {hidden:,} more"
    return table
