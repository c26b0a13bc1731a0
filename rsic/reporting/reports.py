"""A run's report, in each format."""

import os
from collections.abc import Callable

from rsic.errors import InputError
from rsic.reporting.page import run_page
from rsic.reporting.texts import latex, markdown, spreadsheet
from rsic.reporting.view import View, views_of
from rsic.store import DEFAULT_STORE
from rsic.store.runs import RunFolder, locate_run
from rsic.sweep.status import status

FORMATS: dict[str, Callable[[str, dict[str, View]], str]] = {
    "html": run_page,
    "md": markdown,
    "csv": spreadsheet,
    "tex": latex,
}
_ALSO = {"markdown": "md", "latex": "tex"}


def report(run: str | os.PathLike[str], store: str | os.PathLike[str] = DEFAULT_STORE, format: str = "html") -> str:
    """The text of a run's report, as `html`, `md`, `csv` or `tex`. It reads the store alone, and writes nothing."""
    write = FORMATS[format_named(format)]
    standing, folder = status(run, store), locate_run(run, store)
    if not (views := views_of(folder, standing)):
        raise InputError(f"{folder.name} has no results yet. `rsic status {folder.name} --log` shows how far it came.")
    return write(folder.name, views)


def format_named(name: str) -> str:
    if (known := _ALSO.get(name.lower(), name.lower())) not in FORMATS:
        raise InputError(f'the format is "{name}". Choose one of {", ".join(FORMATS)}.')
    return known


def write_page(folder: RunFolder) -> None:
    """For the process that has just written the run's results."""
    if views := views_of(folder):
        folder.store.write(folder.file("report.html"), run_page(folder.name, views).encode())
