"""The trend page: one file, with no script and nothing to fetch."""

from dataclasses import dataclass
from importlib.resources import files

import jinja2

from rsic.store import Json

WIDTH, HEIGHT = 400, 110
MOST_CHARTS = 36

_CIDER, _SECONDS = "Validation CIDEr of {}", "Seconds for {}"


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[tuple[float, float, float, str, str]]
    """Each night's x, y, value and run, and this measure's verdict."""
    baseline: float | None
    """Its y."""
    low: float
    high: float


def trend_page(name: str, nights: list[Json], baseline: Json | None) -> str:
    titles = [title for night in reversed(nights) for title in _values(night)]
    charts = [_chart(title, nights, baseline) for title in list(dict.fromkeys(titles))[:MOST_CHARTS]]
    template = jinja2.Template(files(__package__).joinpath("trend.html").read_text("utf-8"), autoescape=True)
    hidden = len(set(titles)) - len(charts)
    return template.render(
        name=name, nights=nights, baseline=baseline, charts=charts, hidden=hidden, width=WIDTH, height=HEIGHT
    )


def _values(night: Json | None) -> dict[str, float]:
    if not (night and (measures := night["measures"])):
        return {}
    return (
        {_CIDER.format(label): cider for label, cider in measures["val_cider"].items()}
        | {_SECONDS.format(what): seconds["each"] for what, seconds in measures["seconds"].items()}
        | {"Seconds for the whole run (not judged)": measures["wall_seconds"]}
        | _bench_values(night.get("bench"))
    )


def _bench_values(bench: Json | None) -> dict[str, float]:
    """Each row's ratio, or its share where it has no yardstick."""
    values = {}
    for row in bench["rows"] if bench else []:
        if row["ratio"]:
            values[f"Speed over the yardstick's (not judged): {row['work']}"] = row["ratio"]
        elif row["share"]:
            values[f"Share of the matrix-multiply rate (not judged): {row['work']}"] = row["share"]
    return values


def _verdict(title: str, night: Json) -> str:
    rows = {_CIDER.format(row["label"]): row for row in night["quality"]}
    rows |= {_SECONDS.format(row["what"]): row for row in night["speed"]}
    if title not in rows:
        return "inconclusive" if night["verdict"] == "inconclusive" else "passed"
    return {"regressed": "regressed", None: "inconclusive"}.get(rows[title]["verdict"], "passed")


def _chart(title: str, nights: list[Json], baseline: Json | None) -> Chart:
    values = {place: found[title] for place, night in enumerate(nights) if title in (found := _values(night))}
    accepted = _values(baseline).get(title)
    every = [*values.values(), *([] if accepted is None else [accepted])]
    margin = 0.05 * max(every) or 1  # or the least noise would fill the chart
    low, high = max(min(every) - margin, 0), max(every) + margin

    def y(value: float) -> float:
        return round(HEIGHT * (high - value) / (high - low), 1)

    points = [
        (
            round(WIDTH * (place + 0.5) / len(nights), 1),
            y(value),
            value,
            nights[place]["run"],
            _verdict(title, nights[place]),
        )
        for place, value in values.items()
    ]
    return Chart(title, points, None if accepted is None else y(accepted), low, high)
