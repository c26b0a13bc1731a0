"""A chart as data, and its geometry. A template draws it as SVG, and `paper_figures.py` with matplotlib."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

FULL_WIDTH, LABEL_WIDTH, HEIGHT = 350, 126, 190
LABEL_CHARACTERS, LINE_HEIGHT, LABEL_GAP = 16, 10.5, 0.25
MOST_POINTS = 120

Point = tuple[float, float]


@dataclass(frozen=True)
class Style:
    colour: str
    """Empty for the colour of the text."""
    dash: tuple[float, ...] = ()


STYLES = (
    Style("#2478cc"),
    Style("#d96f00", (6, 2.5)),
    Style("#12875f", (1.5, 2)),
    Style("#c93f86", (6, 2, 1.5, 2)),
    Style("#8259d4", (3, 2.5)),
    Style("#8f7a00", (11, 3)),
    Style("#1b98ba", (6, 2, 1.5, 2, 1.5, 2)),
    Style("#b5573a", (1.5, 4.5)),
)
"""Each stands for one configuration on a page. The dashes tell them apart in greyscale."""
PLAIN, FAINT = Style(""), Style("#8a94a3")
"""For a line that is no configuration, and for the configurations that have no style of their own."""


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    title: str
    kind: str = "dot"
    """Its CSS class: `dot`, `ring` for the best, `cross` for a stopped trial, or a nightly verdict."""
    bounds: Sequence[float] | None = None
    style: Style | None = None
    """Without one, it has that of its series."""


@dataclass(frozen=True)
class Series:
    name: str
    style: Style
    line: Sequence[Point] = ()
    marks: Sequence[Mark] = ()
    label: str = ""
    """It is written beside the end of the line."""
    band: Sequence[tuple[float, float, float]] = ()
    """For each x, the lowest and the highest value of the seeds."""


@dataclass(frozen=True)
class Label:
    series: Series
    lines: list[str]
    start: Point
    """The end of the series, as shares of the axes."""
    middle: float
    """The height of the text, as a share of the y axis."""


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

    @cached_property
    def width(self) -> int:
        return FULL_WIDTH - LABEL_WIDTH * any(series.label for series in self.series)

    def x(self, value: float) -> float:
        return round(self.width * self.x_axis.share(value), 1)

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - self.y_axis.share(value)), 1)

    def path(self, series: Series) -> str:
        return self._joined(_thinned(series.line, max(MOST_POINTS, len(series.marks))))

    def outline(self, series: Series) -> str:
        """Of the band."""
        lows, highs = (_thinned([(each[0], each[side]) for each in series.band], MOST_POINTS) for side in (1, 2))
        return self._joined([*lows, *reversed(highs)])

    def labels(
        self, characters: int = LABEL_CHARACTERS, most_lines: int = 16, line: float = LINE_HEIGHT / HEIGHT
    ) -> list[Label]:
        """They are as near to their lines as they can be without overlapping.

        Together they have at most `most_lines`. `line` is the height of one, as a share of the y axis.
        """
        ends = [(self.y_axis.share(series.line[-1][1]), series) for series in self.series if series.label]
        ends = sorted(((min(max(y, 0), 1), series) for y, series in ends), key=lambda end: end[0])
        texts = [_wrapped(series.label, characters, max(most_lines // len(ends), 1)) for _, series in ends]
        # A gap shows where one label of several lines ends and the next begins.
        gap = LABEL_GAP * any(lines[1:] for lines in texts)
        middles = spread([y for y, _ in ends], [line * (len(lines) + gap) for lines in texts])
        return [
            Label(series, lines, (self.x_axis.share(series.line[-1][0]), y), middle)
            for (y, series), lines, middle in zip(ends, texts, middles, strict=True)
        ]

    def _joined(self, points: Iterable[Point]) -> str:
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in points)

    def _points(self, start: float) -> Iterable[Point]:
        for series in self.series:
            first = min(start, series.line[-1][0]) if series.line else start
            yield from (point for point in series.line if point[0] >= first)
            yield from ((x, y) for x, *ends in series.band if x >= first for y in ends)
            yield from ((mark.x, y) for mark in series.marks for y in (mark.y, *(mark.bounds or ())))


@dataclass(frozen=True)
class Dot:
    name: str
    value: float
    bounds: Sequence[float] | None = None


@dataclass(frozen=True)
class DotPlot:
    """A row for each name, with a value and its confidence interval."""

    title: str
    dots: list[Dot]

    @cached_property
    def axis(self) -> Axis:
        return Axis.of([0, *(value for dot in self.dots for value in (dot.value, *(dot.bounds or ())))])


@dataclass(frozen=True)
class Figure:
    title: str
    charts: list[Chart]
    note: str
    legend: Sequence[tuple[str, Style]] = ()


def spread(wanted: Sequence[float], heights: Sequence[float]) -> list[float]:
    """The middles of boxes that keep their ascending order, do not overlap, and stay within 0 to 1 if they fit."""
    piles: list[tuple[float, float, list[float]]] = []  # each has its bottom, its height, and where its boxes want it

    def bottom(wishes: list[float], height: float) -> float:
        return max(min(sum(wishes) / len(wishes), 1 - height), 0)

    for middle, height in zip(wanted, heights, strict=True):
        wishes = [middle - height / 2]
        while piles and piles[-1][0] + piles[-1][1] > bottom(wishes, height):
            _, below, earlier = piles.pop()
            wishes, height = [*earlier, *(wish - below for wish in wishes)], below + height
        piles.append((bottom(wishes, height), height, wishes))
    middles: list[float] = []
    for place, _, wishes in piles:
        for height in heights[len(middles) : len(middles) + len(wishes)]:
            middles.append(place + height / 2)
            place += height
    return middles


def _wrapped(label: str, characters: int, lines: int) -> list[str]:
    """A long setting breaks after its name, and not within its value."""
    words = (word.replace("=", "= ") if len(word) > characters else word for word in label.split())
    return textwrap.wrap(" ".join(words), characters, max_lines=lines, placeholder="…")


def _thinned(points: Sequence[Point], most: int) -> list[Point]:
    return [*points[: -1 : math.ceil(len(points) / most)], points[-1]]
