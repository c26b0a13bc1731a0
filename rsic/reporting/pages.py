"""The HTML pages. Each is one file that fetches nothing and runs only rsic's own script."""

import base64
import io
import math
from functools import cache

import jinja2
from PIL import Image

from rsic.data.splits import roles_note
from rsic.evaluation.rerun import needed_files, repeat_command
from rsic.metrics.registry import METRICS
from rsic.reporting import charts, figures, wording
from rsic.reporting.contents import Report
from rsic.reporting.curves import styles_of
from rsic.reporting.formatting import (
    AUDIT_ROWS,
    difference,
    duration,
    number,
    p_value,
    printable,
    tally,
    time_left,
    utc_time,
)
from rsic.reporting.groups import group_table
from rsic.reporting.summary import summary_of
from rsic.reporting.table import table_of, tests_of
from rsic.reporting.templating import environment_with
from rsic.store import Json

DARKEST_MASK = 0.85


def report_page(report: Report, status: Json | None = None) -> str:
    """With the run's `status`, it is a page of the dashboard, which refreshes itself."""
    return render("table.html" if report.is_table else "run.html", report=report, status=status, is_live=bool(status))


def render(template: str, **values: object) -> str:
    return printable(_environment().get_template(template).render(**values))


@cache
def _environment() -> jinja2.Environment:
    environment = environment_with("page.js")
    functions = summary_of, repeat_command, needed_files, table_of, tests_of, group_table, styles_of, roles_note
    environment.globals |= {
        **{"charts": charts, "figures": figures, "wording": wording},
        **{"AUDIT_ROWS": AUDIT_ROWS, "METRICS": METRICS, "DARKEST_MASK": DARKEST_MASK},
        **{each.__name__: each for each in functions},
    }
    filters = number, difference, p_value, tally, utc_time, duration, time_left, attention_mask
    environment.filters |= {each.__name__: each for each in filters}
    return environment


def attention_mask(weights: list[float], most: float) -> str:
    """A PNG with a pixel for each grid cell, which darkens the image where the weight is below `most`."""
    side = math.isqrt(len(weights))
    shades = bytes(part for weight in weights for part in (0, round(255 * DARKEST_MASK * (1 - weight / (most or 1)))))
    Image.frombytes("LA", (side, side), shades).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()
