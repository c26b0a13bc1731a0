"""The report's charts: their geometry, which a template draws as SVG, and then one function for each figure."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from rsic.evaluation.results import Configuration
from rsic.reporting import wording
from rsic.reporting.view import ShownTrial, View
from rsic.spec import ranges
from rsic.store import Json

WIDTH, HEIGHT = 340, 190
COLOURS = 8
MOST_POINTS = 120
MOST_CURVES = 300

_CURVES = {
    "val_cider": "Validation CIDEr, greedy decoding",
    "val_loss": "Validation cross entropy",
    "loss": "Training loss",
}

Point = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    kind: str = "dot"
    """Its CSS class: `dot`, `cross` for a stopped trial, or a nightly verdict."""
    bounds: Sequence[float] | None = None


@dataclass(frozen=True)
class Series:
    name: str
    colour: int | None
    """None for grey."""
    line: Sequence[Point] = ()
    marks: Sequence[Mark] = ()


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    is_log: bool = False

    @classmethod
    def of(cls, values: Iterable[float], is_log: bool = False, is_integer: bool = False) -> "Axis":
        numbers = [math.log10(value) if is_log else value for value in values]
        low, high = min(numbers), max(numbers)
        margin = 0.05 * (high - low) or 0.1 * abs(high) or 1
        low, high = low - margin, high + margin
        if is_log and high - low > 1:
            factors = (1, 3) if high - low < 3 else (1,)
            rounds = [f * 10.0**power for power in range(math.floor(low), math.ceil(high)) for f in factors]
            return cls(low, high, [tick for tick in rounds if low <= math.log10(tick) <= high], is_log)
        first, last = (10**low, 10**high) if is_log else (low, high)
        unit = 10 ** math.floor(math.log10((last - first) / 6))
        step = max(next(unit * f for f in (1, 2, 5, 10) if (last - first) / (unit * f) <= 6), is_integer)
        return cls(low, high, [n * step for n in range(math.ceil(first / step), math.floor(last / step) + 1)], is_log)

    def share(self, value: float) -> float:
        return ((math.log10(value) if self.is_log else value) - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    series: Sequence[Series]
    """The first is drawn on top."""
    rules: Sequence[float] = ()
    """Places on the x axis with a dashed line."""
    baseline: float | None = None
    """A place on the y axis with a dashed line."""
    y_span: Sequence[float] = ()
    """Values that the y axis must include, beside those of the points."""
    log_x: bool = False
    log_y: bool = False
    settled_from: float = -math.inf
    """Lines may leave the chart before this x, so that a steep start does not flatten the rest."""

    @cached_property
    def x_axis(self) -> Axis:
        return Axis.of(
            (x for x, _ in self._points(-math.inf)), self.log_x, is_integer=self.x_name.startswith(("epoch", "run"))
        )

    @cached_property
    def y_axis(self) -> Axis:
        return Axis.of([*self.y_span, *(y for _, y in self._points(self.settled_from))], self.log_y)

    def x(self, value: float) -> float:
        return round(WIDTH * self.x_axis.share(value), 1)

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - self.y_axis.share(value)), 1)

    def path(self, series: Series) -> str:
        every = math.ceil(len(series.line) / max(MOST_POINTS, len(series.marks)))
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in [*series.line[:-1:every], series.line[-1]])

    def _points(self, start: float) -> Iterable[Point]:
        for series in self.series:
            yield from (point for point in series.line if point[0] >= min(start, series.line[-1][0]))
            yield from ((mark.x, y) for mark in series.marks for y in (mark.y, *(mark.bounds or ())))


@dataclass(frozen=True)
class Figure:
    charts: list[Chart]
    legend: Sequence[tuple[str, int | None]]
    note: str


def against_gamma(view: View) -> Figure | None:
    """A line for each group of configurations that differ in gamma alone. `pce` is plotted at 0."""
    groups: dict[str, list[Configuration]] = {}
    for row in view.ranked:
        if row.config["loss"] in ("pce", "tce"):
            groups.setdefault(view.labels(row.config | {"loss": None, "gamma": None}), []).append(row)
    groups = {name: sorted(rows, key=_gamma) for name, rows in groups.items() if any(map(_gamma, rows))}
    if not groups or ranges.kinds_in(view.results.spec):
        return None
    shown = list(groups.items())[:COLOURS]
    span = max(_gamma(row) for _, rows in shown for row in rows)
    charts, splits = [], dict.fromkeys(("val", view.split))
    for split in splits:
        series = []
        for place, (name, rows) in enumerate(shown):
            shift = 0.015 * span * (place - (len(shown) - 1) / 2)  # so that the intervals do not overlap
            marks = [_mark(view, row, _gamma(row) + shift, row.score(split) or 0, row.interval(split)) for row in rows]
            series.append(Series(name, place, [(mark.x, mark.y) for mark in marks], marks))
        charts.append(Chart(f"{wording.SPLIT_NAMES[split].title()} CIDEr", "gamma (0 is pce)", series))
    bars = f"Bars are 95% confidence intervals over {wording.resampled(view.results, *splits)}."
    note = "" if view.live else f"{bars} They do not include the variation between seeds."
    note += f" Only the best {COLOURS} of {len(groups):,} lines are drawn." * (len(groups) > COLOURS)
    return Figure(charts, [(name, place) for place, (name, _) in enumerate(shown)], note + _left_out(view))


def against_ranges(view: View) -> Figure | None:
    charts = []
    for name, kind in ranges.kinds_in(view.results.spec).items():
        sampled = [(row, ranges.value_of(row.config, name)) for row in view.ranked]
        marks = [_mark(view, row, value, row.merit) for row, value in sampled if value is not None]
        if marks:
            series = [Series("", 1, marks=marks[:1]), Series("", 0, marks=marks[1:MOST_CURVES])]
            charts.append(Chart(f"{view.ranked_by} against {name}", name, series, log_x=kind == "loguniform"))
    legend = [("the best configuration", 1), ("other sampled configurations", 0)]
    return Figure(charts, legend, _left_out(view)) if charts else None


def heat_map(view: View) -> Json | None:
    """Each cell has the best configuration with that backbone and loss."""
    cells: dict[tuple[str, str], Configuration] = {}
    has_models = len({row.config["model"] for row in view.ranking}) > 1
    by_gamma = "gamma" not in ranges.kinds_in(view.results.spec)
    for row in view.ranked:
        config = row.settings
        backbone = f"{config.model.rpartition(':')[2]}, " * has_models + config.vision.rpartition(":")[2]
        loss = "pce" if config.is_control else (config.loss or "no loss").rpartition(":")[2]
        cells.setdefault((backbone, loss + f" {config.gamma}" * bool(config.gamma and by_gamma)), row)
    if len(cells) < 2:
        return None
    scores = {place: row.merit for place, row in cells.items()}
    low, high = min(scores.values()), max(scores.values())
    return {
        "rows": list(dict.fromkeys(backbone for backbone, _ in cells)),
        "columns": sorted({loss for _, loss in cells}, key=lambda loss: (loss != "pce", loss)),
        "cells": {
            place: {"score": score, "heat": (score - low) / (high - low or 1), "row": cells[place]}
            for place, score in scores.items()
        },
    }


def learning_curves(view: View) -> Figure | None:
    rows = [row for row in view.ranking if row.config["loss"]]
    colours = {key: place if place < COLOURS else None for place, row in enumerate(rows) for key in row.trials}
    trials = [view.by_id[key] for key in colours if view.by_id[key].history]
    if not trials:
        return None
    stops = sorted({trial.epochs for trial in trials if trial.status == "stopped"})
    charts, settled = [], max(trial.epochs for trial in trials) // 5
    for measure, title in _CURVES.items():
        if series := [found for t in trials[:MOST_CURVES] if (found := _curve(view, t, measure, colours[t.id]))]:
            charts.append(Chart(title, "epoch", series, stops, log_y=measure != "val_cider", settled_from=settled))
    legend: list[tuple[str, int | None]] = [(view.labels(row.config), n) for n, row in enumerate(rows[:COLOURS])]
    legend += [(f"{len(rows) - COLOURS:,} more", None)] * (len(rows) > COLOURS)
    note = "Losses have a log axis, and the first epochs may be outside the chart. A dot marks the best epoch."
    note += " A cross on a dashed line marks where early stopping (ASHA) stopped a trial." * bool(stops)
    note += " Validation cross entropy is computed in the same way for every loss. Where it rises, the model overfits."
    note += f" Only the best {MOST_CURVES} of {len(trials):,} trials are drawn." * (len(trials) > MOST_CURVES)
    return Figure(charts, legend, note)


def truncation(view: View) -> Figure | None:
    """The loss of one word, for the sweep's best values of gamma. Colours follow the rank, as the curves' do."""
    ranked = [_gamma(row) for row in view.ranking if row.config["loss"] in ("pce", "tce")]
    gammas = list(dict.fromkeys([*ranked, 0.0]))
    if not any(gammas):
        return None
    gammas = gammas[:COLOURS] if 0 in gammas[:COLOURS] else [*gammas[: COLOURS - 1], 0.0]
    probabilities = [n / 100 for n in range(20, 101)]
    series = [
        Series(f"tce {gamma}" if gamma else "pce", place, [(p, -math.log(min(p, 1 - gamma))) for p in probabilities])
        for place, gamma in enumerate(gammas)
    ]
    chart = Chart("The loss of one word", "probability of the correct word", series)
    note = "Once a word's probability exceeds 1 - gamma, tce is constant, and the word contributes no gradient."
    return Figure([chart], [(each.name, each.colour) for each in series], note)


def _curve(view: View, trial: ShownTrial, measure: str, colour: int | None) -> Series | None:
    first_stage = view.by_id.get(trial.first_stage or "")
    if first_stage and measure == "loss":  # the loss of SCST is not on the same scale
        return None
    start = (first_stage.best_epoch or 0) if first_stage else 0
    values = {start + epoch: row.get(measure) for epoch, row in enumerate(trial.history, 1)}
    line = {x: y for x, y in values.items() if y is not None and (y > 0 or measure == "val_cider")}
    marks = []
    if trial.status == "stopped" and (last := start + trial.epochs) in line:
        marks.append(Mark(last, line[last], f"{trial.label}: stopped at epoch {trial.epochs}", "cross"))
    if colour is not None and (best := start + (trial.best_epoch or 0)) in line:
        marks.append(Mark(best, line[best], f"{trial.label}: {line[best]:.3f} at its best epoch"))
    return Series(trial.label, colour, list(line.items()), marks) if line else None


def _mark(view: View, row: Configuration, x: float, y: float, bounds: list[float] | None = None) -> Mark:
    return Mark(x, y, f"{view.labels(row.config)}: {y:.3f}", bounds=bounds)


def _left_out(view: View) -> str:
    return " Stopped and unfinished configurations are not drawn." * (view.ranked != view.ranking)


def _gamma(row: Configuration) -> float:
    return row.config["gamma"] or 0.0
