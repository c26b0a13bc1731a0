"""A report's charts as PDF and PNG files, at the width of a paper's column. They stay readable in greyscale."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import NullLocator

from rsic.errors import Note
from rsic.reporting import figures
from rsic.reporting.charts import FAINT, Axis, Chart, DotPlot, Series, Style
from rsic.reporting.contents import Report
from rsic.reporting.formatting import one_line
from rsic.reporting.table import table_of
from rsic.reporting.view import View
from rsic.store import Json

INCHES = 3.4
"""It fits a column of IEEE, CVPR, ACL and Elsevier papers, with little or no scaling."""
DPI = 300

_POINTS, _LABEL_POINTS, _LABEL_CHARACTERS, _LABEL_LINES, _AXES_INCHES = 8, 7, 18, 48, 1.8
# Users' names are never read as mathematics. Type 42 fonts are embedded as publishers require.
_SETTINGS: Json = {"font.size": _POINTS, "text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}
_SETTINGS |= {"axes.spines.top": False, "axes.spines.right": False, "axes.linewidth": 0.6, "axes.axisbelow": True}
_MARKERS = "os^Dv<>P"


def figure_files(report: Report, note: Note) -> dict[str, bytes]:
    """By file name."""
    files: dict[str, bytes] = {}
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings(record=True) as caught:  # type: ignore[arg-type]
        warnings.filterwarnings("always", "Glyph")
        for title, canvas in _canvases(report):
            stem = first = "-".join(re.findall(r"\w+", title.lower()))[:80]
            for number in range(2, len(files) + 3):
                stem = f"{first}-{number}" if f"{stem}.pdf" in files else stem
            for suffix, metadata in (("pdf", {"CreationDate": None}), ("png", None)):
                canvas.savefig(file := io.BytesIO(), format=suffix, dpi=DPI, metadata=metadata)
                files[f"{stem}.{suffix}"] = file.getvalue()
    if any("Glyph" in str(each.message) for each in caught):
        note("the figures' font lacks some characters of your names. Set font.family in a matplotlibrc, or use --name.")
    return files


def _canvases(report: Report) -> Iterator[tuple[str, Canvas]]:
    blocks = table_of(report.views).blocks
    for block in blocks:
        place = f"{block.dataset.rstrip('/').rpartition('/')[2]} " * (len(blocks) > 1)
        if scores := figures.scores_of(block):
            yield f"{place}scores", _dot_plot(scores)
        for chart in curves.charts if (curves := figures.curves_of_block(block)) else ():
            yield f"{place}curves {chart.title.partition(',')[0]}", _chart(chart)
        for view in block.views:
            own = view.prefix + view.suffix if len(block.views) > 1 else ""
            yield from ((f"{place}{own} {title}", canvas) for title, canvas in _of_run(view))


def _of_run(view: View) -> Iterator[tuple[str, Canvas]]:
    if groups := figures.by_group(view):
        yield "scores by group", _dot_plot(groups)
    if view.evaluation or view.only is not None:
        return
    for chart in found.charts if (found := figures.against_gamma(view)) else ():
        yield f"gamma {chart.title}", _chart(chart)
    for chart in found.charts if (found := figures.against_ranges(view)) else ():
        yield f"search {chart.x_name}", _chart(chart, y_name=view.ranked_by)
    if found := figures.truncation(view):
        yield found.title, _chart(found.charts[0])
    if shares := figures.importances(view):
        yield "importances", _dot_plot(shares)
    if cells := figures.heat_map(view):
        yield "backbone by loss", _heat_map(cells, view.ranked_by)


def _chart(chart: Chart, y_name: str = "") -> Canvas:
    line = 1.15 * _LABEL_POINTS / 72
    lines = sum(len(label.lines) + 1 for label in chart.labels(_LABEL_CHARACTERS, _LABEL_LINES))
    height = max(_AXES_INCHES, line * lines)
    labels = chart.labels(_LABEL_CHARACTERS, _LABEL_LINES, 1.15 * line / height)
    axes = _axes(height + 0.45)
    for place, series in reversed(list(enumerate(chart.series))):
        _series(axes, series, _MARKERS[place % len(_MARKERS)] if chart.x_name.startswith("gamma (") else "o")
    for x in chart.rules:
        axes.axvline(x, color="0.7", linewidth=0.5)
    _scale(axes, "x", chart.x_axis)
    _scale(axes, "y", chart.y_axis)
    for label in labels:
        (x, y), middle, style = label.start, label.middle, label.series.style
        beside: Json = {"transform": axes.transAxes, "clip_on": False}
        axes.plot([x, 0.98, 1.03], [y, y, middle], color="0.75", linewidth=0.4, zorder=1, **beside)
        # A sample of the line, since the leaders of lines that end together cannot be told apart.
        axes.plot([1.04, 1.17], [middle] * 2, color=_colour(style), linestyle=_dash(style), linewidth=0.8, **beside)
        axes.text(1.19, middle, "\n".join(map(one_line, label.lines)), va="center", size=_LABEL_POINTS, **beside)
    axes.set(xlabel=chart.x_name, ylabel=textwrap.fill(y_name or chart.title, 30))
    axes.grid(axis="y", color="0.9", linewidth=0.5)
    return _canvas(axes)


def _series(axes: Axes, series: Series, marker: str) -> None:
    colour = _colour(series.style)
    if series.band:
        xs, lows, highs = zip(*series.band, strict=True)
        axes.fill_between(xs, lows, highs, color=colour, alpha=0.13, linewidth=0)
    if series.line:
        dash, width = _dash(series.style), 0.5 if series.style is FAINT else 0.8
        axes.plot(*zip(*series.line, strict=True), color=colour, linestyle=dash, linewidth=width)
    for mark in series.marks:
        own = "black" if mark.style else colour  # a paper's figure has no table beside it to explain a dot's colour
        if mark.bounds:
            axes.plot([mark.x] * 2, mark.bounds, color=own, linewidth=0.6, marker="_", markersize=3, mew=0.6)
        shape, size, fill = {"cross": ("x", 4, own), "ring": ("o", 8, "none")}.get(mark.kind, (marker, 3, own))
        axes.plot(mark.x, mark.y, marker=shape, markersize=size, color=own, markerfacecolor=fill)


def _dot_plot(plot: DotPlot) -> Canvas:
    names = [textwrap.fill(one_line(dot.name), 28, max_lines=3) for dot in plot.dots]
    axes = _axes(0.55 + len(names) * (0.04 + 0.11 * max(name.count("\n") + 1 for name in names)))
    for row, dot in enumerate(plot.dots):
        if dot.bounds:
            axes.plot(dot.bounds, [row] * 2, color="black", linewidth=0.7, marker="|", markersize=3, mew=0.7)
        axes.plot(dot.value, row, marker="o", markersize=3.5, color="black")
    axes.set_yticks(range(len(names)), names, size=_LABEL_POINTS)
    _scale(axes, "x", plot.axis)
    axes.set(xlabel=textwrap.fill(one_line(plot.title), 28), ylim=(len(names) - 0.5, -0.5))
    axes.grid(axis="x", color="0.9", linewidth=0.5)
    return _canvas(axes)


def _heat_map(found: Json, name: str) -> Canvas:
    rows, columns = found["rows"], found["columns"]
    axes = _axes(0.8 + 0.3 * len(rows))
    heat = [[found["cells"].get((row, loss), {}).get("heat", float("nan")) for loss in columns] for row in rows]
    axes.imshow(heat, cmap="Greys", vmin=-0.2, vmax=2.2, aspect="auto")
    for (row, loss), cell in found["cells"].items():
        turned = 90 * (len(columns) > 6)
        text = f"{cell['score']:.3f}"
        axes.text(columns.index(loss), rows.index(row), text, ha="center", va="center", size=6.5, rotation=turned)
    axes.set_yticks(range(len(rows)), [textwrap.fill(one_line(row), 18) for row in rows], size=_LABEL_POINTS)
    axes.set_xticks(range(len(columns)), map(one_line, columns), size=_LABEL_POINTS, rotation=90 * (len(columns) > 4))
    axes.set_title(name[0].upper() + name[1:], size=_POINTS)
    return _canvas(axes)


def _axes(height: float) -> Axes:
    return Canvas((INCHES, height), layout="constrained").subplots()


def _canvas(axes: Axes) -> Canvas:
    assert isinstance(axes.figure, Canvas)
    return axes.figure


def _scale(axes: Axes, name: str, axis: Axis) -> None:
    limits = (10**axis.low, 10**axis.high) if axis.is_log else (axis.low, axis.high)
    axes.set(**{f"{name}scale": "log" if axis.is_log else "linear"})
    own = axes.xaxis if name == "x" else axes.yaxis
    own.set_ticks(axis.ticks, [f"{tick:.4g}" for tick in axis.ticks])
    own.set_minor_locator(NullLocator())
    axes.set(**{f"{name}lim": limits})


def _dash(style: Style) -> tuple[int, tuple[float, ...]]:
    return 0, style.dash


def _colour(style: Style) -> str:
    return style.colour or "black"
