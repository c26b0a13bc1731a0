"""What commands print: text, tables, errors and progress."""

import json
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress

from rich import box
from rich import progress as bars
from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text
from typer import Exit

from rsic.errors import NO_SPACE, InputError, RsicError
from rsic.extras import lacking
from rsic.progress import Progress, Tenths, TrialRows
from rsic.reporting.formatting import interval, number, printable
from rsic.store import Json

# A log has no width, and a wrapped table reads badly there.
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_COLOURS = {"complete": "green", "stopped": "yellow", "failed": "red", "running": "cyan"}


def say(text: str = "") -> None:
    out.print(printable(text), soft_wrap=True)


def note(text: str) -> None:
    err.print(f"note: {printable(text)}", soft_wrap=True)


def print_error(text: str) -> None:
    err.print("error: " + printable(text).replace("\n", "\n       "), soft_wrap=True)


def print_json(record: object) -> None:
    sys.stdout.write(json.dumps(record, indent=1, allow_nan=False) + "\n")


def new_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", no_wrap=True)
    return table


def add_row(table: Table, *cells: str) -> None:
    """Cells are plain text, never rich's markup."""
    table.add_row(*(Text(printable(cell), style=_COLOURS.get(cell, "")) for cell in cells))


def groups_table(groups: Sequence[Json]) -> Table:
    """Scores by group, which come with the lowest CIDEr first."""
    table = new_table("group", "images", "CIDEr", "its 95% interval", "BLEU-4")
    for each in groups:
        cider, bounds = number(each["scores"].get("cider")), interval(each["intervals"].get("cider"))
        add_row(table, each["group"], f"{each['images']:,}", cider, bounds, number(each["scores"]["bleu4"]))
    return table


@contextmanager
def reported(if_interrupted: str = "Interrupted.") -> Iterator[None]:
    """Turn an expected failure into one message and an exit status. It also decorates a command."""
    # `ray job stop`, Slurm and Kubernetes end a run with SIGTERM.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
        sys.stdout.flush()
    except RsicError as error:
        print_error(str(error))
        raise Exit(2 if isinstance(error, InputError) else 1) from None
    except ModuleNotFoundError as error:
        if not (explained := lacking(error.name)):
            raise
        print_error(str(explained))
        raise Exit(2) from None
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        print_error(f"the output cannot be written: {error.strerror}. Free some space.")
        with suppress(OSError):  # or Python would try again as it exits
            sys.stdout.close()
        raise Exit(1) from None
    except KeyboardInterrupt:
        err.print(if_interrupted, soft_wrap=True)
        raise Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, handler)


class Display(Progress, AbstractContextManager["Display"]):
    """Progress on standard error: live on a terminal, and line by line in a log."""

    def __init__(self, console: Console = err) -> None:
        self._console = console
        self._live = Live(console=console, transient=True, redirect_stdout=False, refresh_per_second=2)
        self._bar = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left"),
            console=console,
            speed_estimate_period=3600,  # a large backbone reports less often than the default of 30 s
        )
        self._tenths, self._changing = Tenths(), threading.Lock()  # stages may report from several threads

    def __exit__(self, exception: object, *_: object) -> None:
        self._live.transient = exception is None  # after Ctrl-C, show how far the work got
        self._live.stop()

    def note(self, text: str) -> None:
        self._say(f"note: {text}")

    def stage(self, text: str) -> None:
        self._live.update("")
        with self._changing:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
        self._tenths = Tenths()
        self._say(text)

    def waiting(self, text: str | None) -> None:
        if text:
            self._say(text)

    def counted(self, work: str, units: str, done: int, total: int) -> None:
        with self._changing:
            if not self._bar.tasks:
                self._bar.add_task(work, total=total, completed=done)
            (task,) = self._bar.tasks
            self._bar.update(task.id, completed=done, total=total, description=work)
        if self._console.is_terminal:
            self._show(self._bar)
        elif self._tenths.is_new(done, total):
            left = f", {task.time_remaining:.0f} s left" if task.time_remaining else ""
            self._say(f"{work}: {done:,}/{total:,} {units}{left}")

    def trials(self, rows: TrialRows, epoch: str | None = None) -> None:
        from rsic.evaluation.results import without_partial_bests

        if self._console.is_terminal:
            self._show(trials_table(without_partial_bests(rows()), most_rows=max(self._console.height - 5, 1)))
        elif epoch:
            self._say(epoch)

    def _show(self, renderable: RenderableType) -> None:
        self._live.update(renderable)
        self._live.start(refresh=True)

    def _say(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)


def trials_table(rows: Sequence[Json], most_rows: int | None = None) -> Table:
    """Show `Schedule.rows`. If not all fit, running trials are kept first, and then those with the best scores."""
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
