"""The two output streams, tables, and how an error is reported."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Exit

from rsic.errors import NO_SPACE, InputError, RsicError
from rsic.reporting.escaping import printable

# A log has no width, and a wrapped table reads badly there.
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_COLOURS = {"complete": "green", "stopped": "yellow", "failed": "red", "running": "cyan"}


def say(text: str = "") -> None:
    out.print(printable(text), soft_wrap=True)


def note(text: str) -> None:
    err.print(f"note: {printable(text)}", soft_wrap=True)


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


@contextmanager
def reported(if_interrupted: str = "Interrupted.") -> Iterator[None]:
    """Turn an expected failure into one message and an exit status. It also decorates a command."""
    # `ray job stop`, Slurm and Kubernetes end a run with SIGTERM.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
        sys.stdout.flush()
    except RsicError as error:
        err.print("error: " + printable(str(error)).replace("\n", "\n       "), soft_wrap=True)
        raise Exit(2 if isinstance(error, InputError) else 1) from None
    except OSError as error:
        if error.errno not in NO_SPACE:
            raise
        err.print(f"error: the output cannot be written: {error.strerror}. Free some space.", soft_wrap=True)
        with suppress(OSError):  # or Python would try again as it exits
            sys.stdout.close()
        raise Exit(1) from None
    except KeyboardInterrupt:
        err.print(if_interrupted, soft_wrap=True)
        raise Exit(1) from None
    finally:
        signal.signal(signal.SIGTERM, handler)
