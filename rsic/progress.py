"""Progress reports: a run's notes, stages, counts and epochs."""

import sys
from collections.abc import Callable
from typing import Any

from rsic.errors import Note, log_note

TrialRows = Callable[[], list[dict[str, Any]]]
"""Lists the trials as `status.json` does. It is a function, because only a terminal shows them all."""


class Progress:
    """Sends notes to the `rsic` logger and ignores the rest. The command line and the run's log override this."""

    def note(self, text: str) -> None:
        """Something was left out, changed or moved."""
        log_note(text)

    def stage(self, text: str) -> None:
        """A step begins."""

    def waiting(self, text: str | None) -> None:
        """The step waits for a node. None means that the wait is over."""
        if text:
            self.note(text)

    def counted(self, work: str, units: str, done: int, total: int) -> None:
        """The step has finished `done` of its `total` units."""

    def trials(self, rows: TrialRows, epoch: str | None = None) -> None:
        """A trial has started or, with a line about its `epoch`, has finished one or failed."""

    def log(self, text: str) -> None:
        """A detail that goes only into the stored log."""

    def save_status(self) -> None:
        """The sweep has stopped or sampled a trial, which a resumed run must know."""


class Notes(Progress):
    """Sends the notes to a function."""

    def __init__(self, note: Note) -> None:
        self._note = note

    def note(self, text: str) -> None:
        self._note(text)


class OfDataset(Progress):
    """Names the dataset in each line, because the runs of several datasets report at the same time."""

    def __init__(self, shown: Progress, name: str, table: dict[str, TrialRows]) -> None:
        """The datasets share `table`, so that a terminal shows all their trials."""
        self._shown, self._name, self._table = shown, name, table

    def note(self, text: str) -> None:
        self._shown.note(f"{self._name}: {text}")

    def stage(self, text: str) -> None:
        self._shown.stage(f"{self._name}: {text}")

    def waiting(self, text: str | None) -> None:
        self._shown.waiting(text)

    def counted(self, work: str, units: str, done: int, total: int) -> None:
        self._shown.counted(f"{self._name}: {work}", units, done, total)

    def trials(self, rows: TrialRows, epoch: str | None = None) -> None:
        self._table[self._name] = rows
        self._shown.trials(self._all_rows, epoch and f"{self._name}: {epoch}")

    def _all_rows(self) -> list[dict[str, Any]]:
        return [row | {"label": f"{name}: {row['label']}"} for name, rows in self._table.items() for row in rows()]


class Tenths:
    """Limits the reports of a count to one for each tenth of the work."""

    def __init__(self) -> None:
        self._last: tuple[int, int] | None = None

    def is_new(self, done: int, total: int) -> bool:
        last, self._last = self._last, (10 * done // total, total)
        return last != self._last


class Lines(Progress):
    def __init__(self) -> None:
        self._tenths = Tenths()

    def stage(self, text: str) -> None:
        print(text, file=sys.stderr)

    def counted(self, work: str, units: str, done: int, total: int) -> None:
        if self._tenths.is_new(done, total):
            self.stage(f"{work}: {done:,}/{total:,} {units}")

    def trials(self, rows: TrialRows, epoch: str | None = None) -> None:
        if epoch:
            self.stage(epoch)
