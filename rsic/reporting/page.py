"""The HTML pages. Each is one file that fetches nothing, and whose only script is our own."""

import base64
import hashlib
import io
import math
from datetime import UTC, datetime
from functools import cache

import jinja2
from markupsafe import Markup
from PIL import Image

from rsic.data.splits import roles_note
from rsic.reporting import charts, figures, wording
from rsic.reporting.answer import answer_of
from rsic.reporting.command import command_of
from rsic.reporting.escaping import printable
from rsic.reporting.table import SPLIT_NAMES, table_of
from rsic.reporting.view import View
from rsic.store import Json

_VEIL = 215


def run_page(name: str, views: dict[str, View], standing: Json | None = None) -> str:
    """With `standing`, it is a page of the dashboard, and follows the run."""
    return _render("run.html", name=name, views=views, standing=standing, is_live=standing is not None)


def list_page(store: str, runs: list[Json]) -> str:
    return _render("runs.html", store=store, runs=runs, is_live=True)


def message_page(message: str) -> str:
    return _render("message.html", message=message, is_live=True)


def _render(template: str, **values: object) -> str:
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
        "figures": figures,
        "wording": wording,
        "split_names": SPLIT_NAMES,
        **{each.__name__: each for each in (answer_of, command_of, table_of, roles_note)},
    }
    environment.filters |= {"number": wording.number, "veil": _veil, "duration": _duration, "moment": _moment}
    return environment


def _veil(weights: list[float]) -> str:
    """A PNG, a pixel for each cell, that darkens the image wherever the model did not look."""
    side, most = math.isqrt(len(weights)), max(weights) or 1
    shades = bytes(part for weight in weights for part in (0, round(_VEIL * (1 - weight / most))))
    Image.frombytes("LA", (side, side), shades).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6_000 else f"{seconds / 3_600:.1f} h"


def _moment(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}" if seconds else ""
