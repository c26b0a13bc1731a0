"""`rsic report`: the text of a report in each format, and where its files go."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import jinja2

from rsic.errors import InputError
from rsic.reporting.contents import Names, Report, open_report, report_of_run
from rsic.reporting.exports import csv_table, markdown
from rsic.reporting.latex import latex
from rsic.reporting.layout import Layout, columns_named
from rsic.reporting.pages import report_page
from rsic.store import DEFAULT_STORE, Store, StrPath, key_of, open_store
from rsic.store.runs import RunFolder, locate_scores

FORMATS: dict[str, Callable[[Report], str]] = {"html": report_page, "md": markdown, "csv": csv_table, "tex": latex}
REPORTS = "reports"

_FORMAT_ALIASES = {"markdown": "md", "latex": "tex"}


def report(
    run: StrPath | Sequence[StrPath],
    store: StrPath = DEFAULT_STORE,
    format: str = "html",
    *,
    evaluations: bool = False,
    best: bool = False,
    columns: str | Sequence[str] | None = None,
    names: Names = (),
    published: bool = True,
    baselines: bool = True,
    booktabs: bool = False,
) -> str:
    """The text of a report, as `html`, `md`, `csv` or `tex`. It reads the store alone, and writes nothing.

    A list of runs gives one table. Each may be `RUN:LABEL`, or the folder of an evaluation.
    """
    write, runs = FORMATS[format_named(format)], [run] if isinstance(run, str | os.PathLike) else list(run)
    layout = Layout(columns_named(columns), {}, best, published, baselines, booktabs)
    with opened_report(runs, store, layout, names, evaluations) as opened:
        return write(opened)


@contextmanager
def opened_report(
    runs: Sequence[StrPath], store: StrPath, layout: Layout, names: Names, evaluations: bool
) -> Iterator[Report]:
    folders = [locate_scores(run, store)[0] for run in runs]
    with reading_run(
        folders[0] if len(folders) == 1 else RunFolder(folders[0].store if folders else open_store(store), "")
    ):
        yield open_report(runs, store, layout, names, evaluations)


def folder_for(opened: Report, first: StrPath, store: StrPath, is_plain: bool) -> Store:
    """A run's own folder keeps its plain report. Any other report gets a folder in the store's `reports/`."""
    folder = locate_scores(first, store)[0]
    if is_plain and not opened.is_table:
        return open_store(folder.address())
    name = opened.name.replace(" ", "")
    return open_store(folder.store.address(f"{REPORTS}/{name if len(name) < 60 else name[:40] + key_of(name)}"))


def check_report(folder: RunFolder) -> bool:
    """Raise `Damaged` if the run's files cannot be shown. False if it has no results."""
    with reading_run(folder):
        return bool((opened := report_of_run(folder)).views and [write(opened) for write in FORMATS.values()])


@contextmanager
def reading_run(folder: RunFolder) -> Iterator[None]:
    """A report reads nearly every field of a run's results, audit and examples, so any of them may lack one."""
    advice = "Restore its JSON files. Or delete results.json and examples.json, and run its spec again."
    with folder.store.checking(folder.file(""), advice if folder.name else "`rsic verify` names the run."):
        try:
            yield
        except jinja2.UndefinedError as error:
            raise ValueError(str(error)) from error


def format_named(name: str) -> str:
    if (known := _FORMAT_ALIASES.get(name.lower(), name.lower())) not in FORMATS:
        raise InputError(f'the format is "{name}". Choose one of {", ".join(FORMATS)}.')
    return known


def write_page(folder: RunFolder) -> None:
    with reading_run(folder):
        opened = report_of_run(folder)
        page = (opened.views or opened.unfinished) and report_page(opened)
    if page:
        folder.store.write(folder.file("report.html"), page.encode())
