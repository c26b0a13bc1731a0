"""`rsic report`, and the HTML pages. Each page is one file that fetches nothing and runs only rsic's own script."""

import base64
import hashlib
import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import jinja2
from markupsafe import Markup
from PIL import Image

from rsic.data.splits import roles_note
from rsic.errors import InputError
from rsic.evaluation.rerun import repeat_command
from rsic.reporting import charts, wording
from rsic.reporting.exports import csv_table, latex, markdown
from rsic.reporting.formatting import AUDIT_ROWS, duration, number, printable, tally, utc_time
from rsic.reporting.summary import summary_of
from rsic.reporting.table import table_of
from rsic.reporting.view import View, views_of
from rsic.store import DEFAULT_STORE, Json, StrPath
from rsic.store.runs import RunFolder, locate_run
from rsic.sweep.status import status

_FORMAT_ALIASES = {"markdown": "md", "latex": "tex"}
_DARKEST_MASK = 215


def report(run: StrPath, store: StrPath = DEFAULT_STORE, format: str = "html") -> str:
    """The text of a run's report, as `html`, `md`, `csv` or `tex`. It reads the store alone, and writes nothing."""
    write = FORMATS[format_named(format)]
    live, folder = status(run, store), locate_run(run, store)
    with reading_run(folder):
        if not (views := views_of(folder, live)):
            raise InputError(f"{folder.name} has no results yet. `rsic status {folder.name} --log` shows its progress.")
        return write(folder.name, views)


def check_report(folder: RunFolder) -> bool:
    """Raise `Damaged` if the run's files cannot be shown. False if it has no results."""
    with reading_run(folder):
        return bool((views := views_of(folder)) and [write(folder.name, views) for write in FORMATS.values()])


@contextmanager
def reading_run(folder: RunFolder) -> Iterator[None]:
    """A report reads nearly every field of a run's results, audit and examples, so any of them may lack one."""
    advice = "Restore its JSON files. Or delete results.json and examples.json, and run its spec again."
    with folder.store.checking(folder.file(""), advice):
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
        page = (views := views_of(folder)) and run_page(folder.name, views)
    if page:
        folder.store.write(folder.file("report.html"), page.encode())


def run_page(name: str, views: dict[str, View], status: Json | None = None) -> str:
    """With the run's `status`, it is a page of the dashboard, which refreshes itself."""
    return render("run.html", name=name, views=views, status=status, is_live=status is not None)


FORMATS: dict[str, Callable[[str, dict[str, View]], str]] = {
    "html": run_page,
    "md": markdown,
    "csv": csv_table,
    "tex": latex,
}


def render(template: str, **values: object) -> str:
    return printable(_environment().get_template(template).render(**values))


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    script = loader.get_source(environment, "page.js")[0]
    environment.globals |= {
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "charts": charts,
        "wording": wording,
        "AUDIT_ROWS": AUDIT_ROWS,
        **{each.__name__: each for each in (summary_of, repeat_command, table_of, roles_note)},
    }
    environment.filters |= {each.__name__: each for each in (number, tally, utc_time, duration, attention_mask)}
    return environment


def attention_mask(weights: list[float]) -> str:
    """A PNG with a pixel for each grid cell, which darkens the image where the attention weight is low."""
    side, most = math.isqrt(len(weights)), max(weights) or 1
    shades = bytes(part for weight in weights for part in (0, round(_DARKEST_MASK * (1 - weight / most))))
    Image.frombytes("LA", (side, side), shades).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
