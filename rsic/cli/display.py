"""Progress on standard error: live on a terminal, and line by line in a log."""

from collections.abc import Sequence

from rich import progress as bars
from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table

from rsic.cli.console import add_row, new_table
from rsic.progress import Progress, Tenths, TrialRows
from rsic.reporting.escaping import printable
from rsic.store import Json


class Display(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left"),
            console=console,
        )
        self._tenths = Tenths()

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, exception: object, *_: object) -> None:
        self._live.transient = exception is None  # after Ctrl-C, show how far the work got
        self._live.stop()

    def note(self, text: str) -> None:
        self._say(f"note: {text}")

    def error(self, text: str) -> None:
        """Report an error that does not stop the command."""
        self._say(f"error: {text}")

    def stage(self, text: str) -> None:
        self._live.update("")
        for task in self._bar.task_ids:
            self._bar.remove_task(task)
        self._tenths = Tenths()
        self._say(text)

    def waiting(self, text: str | None) -> None:
        if text:
            self._say(text)

    def counted(self, work: str, units: str, done: int, total: int) -> None:
        if not self._bar.tasks:
            self._bar.add_task(work, total=total, completed=done)
        (task,) = self._bar.tasks
        self._bar.update(task.id, completed=done, total=total)
        if self._console.is_terminal:
            self._show(self._bar)
        elif self._tenths.is_new(done, total):
            left = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
            self._say(f"{work}: {done:,}/{total:,} {units}{left}")

    def trials(self, rows: TrialRows, epoch: str | None = None) -> None:
        if self._console.is_terminal:
            self._show(trials_table(rows(), most_rows=max(self._console.height - 5, 1)))
        elif epoch:
            self._say(epoch)

    def _show(self, renderable: RenderableType) -> None:
        self._live.update(renderable)
        self._live.start(refresh=True)

    def _say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)


def trials_table(rows: Sequence[Json], most_rows: int | None = None) -> Table:
    """Show `Schedule.rows`. If not all fit, running trials are kept first, and then those with the best scores."""
    from rsic.evaluation.results import without_partial_bests
    from rsic.reporting.wording import number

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
