"""The geometry of a chart, which a template draws as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

WIDTH, HEIGHT = 340, 190
COLOURS = 8
MOST_POINTS = 120

Point = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    shape: str = "dot"
    """Or `cross`, for a stopped trial."""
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
    def of(cls, values: Iterable[float], is_log: bool = False, is_whole: bool = False) -> "Axis":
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
        step = max(next(unit * f for f in (1, 2, 5, 10) if (last - first) / (unit * f) <= 6), is_whole)
        return cls(low, high, [n * step for n in range(math.ceil(first / step), math.floor(last / step) + 1)], is_log)

    def share(self, value: float) -> float:
        return ((math.log10(value) if self.is_log else value) - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Chart:
    title: str
    x_name: str
    series: Sequence[Series]
    """The first is drawn on top."""
    rules: Sequence[float] = field(default_factory=list)
    """Places on the x axis with a dashed line."""
    log_x: bool = False
    log_y: bool = False
    settled_from: float = -math.inf
    """Lines may leave the chart before this x, so that a steep start does not flatten the rest."""

    @cached_property
    def x_axis(self) -> Axis:
        return Axis.of((x for x, _ in self._points(-math.inf)), self.log_x, is_whole=self.x_name == "epoch")

    @cached_property
    def y_axis(self) -> Axis:
        return Axis.of((y for _, y in self._points(self.settled_from)), self.log_y)

    def x(self, value: float) -> float:
        return round(WIDTH * self.x_axis.share(value), 1)

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - self.y_axis.share(value)), 1)

    def path(self, series: Series) -> str:
        every = math.ceil(len(series.line) / MOST_POINTS)
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in [*series.line[:-1:every], series.line[-1]])

    def _points(self, start: float) -> Iterable[Point]:
        for series in self.series:
            yield from (point for point in series.line if point[0] >= min(start, series.line[-1][0]))
            yield from ((mark.x, y) for mark in series.marks for y in (mark.y, *(mark.bounds or ())))
