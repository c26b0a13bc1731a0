"""Progress on standard error: live on a terminal, and line by line in a log."""

from rich import progress as bars
from rich.console import Console, RenderableType
from rich.live import Live

from rsic.cli.tables import live_table
from rsic.progress import Progress, Tenths, TrialRows
from rsic.reporting.escaping import printable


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
        self._live.transient = exception is None  # after Ctrl-C, show how far it came
        self._live.stop()

    def note(self, text: str) -> None:
        self._say(f"note: {text}")

    def error(self, text: str) -> None:
        """One that does not end the work."""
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
            self._show(live_table(rows(), most_rows=max(self._console.height - 5, 1)))
        elif epoch:
            self._say(epoch)

    def _show(self, picture: RenderableType) -> None:
        self._live.update(picture)
        self._live.start(refresh=True)

    def _say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)
