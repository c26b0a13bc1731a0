"""The trend page, a single HTML file without scripts, and the file from `make bench` that it also plots."""

import os
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rsic.data.json_file import locate, read_text
from rsic.errors import InputError
from rsic.store import Json

BENCH_FORMAT = 1
MOST_BENCH_BYTES = 64 * 1024
WIDTH, HEIGHT = 400, 110
MOST_CHARTS = 36

_CIDER, _SECONDS = "Validation CIDEr of {}", "Seconds for {}"


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[tuple[float, float, float, str, str]]
    """For each run: x, y, the value, the run's name and the verdict on this measure."""
    baseline: float | None
    """The y of the baseline's value."""
    low: float
    high: float


def trend_page(name: str, records: list[Json], baseline: Json | None) -> str:
    titles = [title for record in reversed(records) for title in _values(record)]
    charts = [_chart(title, records, baseline) for title in list(dict.fromkeys(titles))[:MOST_CHARTS]]
    template = jinja2.Template(files(__package__).joinpath("trend.html").read_text("utf-8"), autoescape=True)
    hidden = len(set(titles)) - len(charts)
    return template.render(
        name=name, records=records, baseline=baseline, charts=charts, hidden=hidden, width=WIDTH, height=HEIGHT
    )


def _values(record: Json | None) -> dict[str, float]:
    if not (record and (measures := record["measures"])):
        return {}
    return (
        {_CIDER.format(label): cider for label, cider in measures["val_cider"].items()}
        | {_SECONDS.format(what): seconds["each"] for what, seconds in measures["seconds"].items()}
        | {"Seconds for the whole run (no verdict)": measures["wall_seconds"]}
        | _bench_values(record.get("bench"))
    )


def _bench_values(bench: Json | None) -> dict[str, float]:
    """Each row's speedup, or its share of peak throughput if it has no reference implementation."""
    values = {}
    for row in bench["rows"] if bench else []:
        if row["ratio"]:
            values[f"Speedup over the reference implementation (no verdict): {row['work']}"] = row["ratio"]
        elif row["share"]:
            values[f"Share of peak matmul throughput (no verdict): {row['work']}"] = row["share"]
    return values


def _verdict(title: str, record: Json) -> str:
    rows = {_CIDER.format(row["label"]): row for row in record["quality"]}
    rows |= {_SECONDS.format(row["what"]): row for row in record["speed"]}
    if title not in rows:
        return "inconclusive" if record["verdict"] == "inconclusive" else "passed"
    return {"regressed": "regressed", None: "inconclusive"}.get(rows[title]["verdict"], "passed")


def _chart(title: str, records: list[Json], baseline: Json | None) -> Chart:
    values = {place: found[title] for place, record in enumerate(records) if title in (found := _values(record))}
    accepted = _values(baseline).get(title)
    every = [*values.values(), *([] if accepted is None else [accepted])]
    margin = 0.05 * max(every) or 1  # or small noise would fill the chart
    low, high = max(min(every) - margin, 0), max(every) + margin

    def y(value: float) -> float:
        return round(HEIGHT * (high - value) / (high - low), 1)

    points = [
        (
            round(WIDTH * (place + 0.5) / len(records), 1),
            y(value),
            value,
            records[place]["run"],
            _verdict(title, records[place]),
        )
        for place, value in values.items()
    ]
    return Chart(title, points, None if accepted is None else y(accepted), low, high)


class _BenchRow(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    work: str
    ratio: float | None = Field(gt=0)
    share: float | None = Field(gt=0)


class _Bench(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = Field(ge=1, le=BENCH_FORMAT)
    rows: list[_BenchRow] = Field(min_length=1)


def read_bench(file: str | os.PathLike[str]) -> Json:
    advice, path = "Use the file that `make bench` writes.", Path(file)
    if path.is_dir():
        raise InputError(f"{file} is a folder. {advice}")
    if path.is_file() and path.stat().st_size > MOST_BENCH_BYTES:
        raise InputError(f"{file} is larger than {MOST_BENCH_BYTES // 1024} KiB. {advice}")
    try:
        return _Bench.model_validate_json(read_text(*locate(str(file)), advice)).model_dump(mode="json")
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        cause = f'it has no "{place}"' if first["type"] == "missing" else f"{place}: {first['msg']}".lstrip(": ")
        raise InputError(f"{file} is not a benchmark file ({cause}). {advice}") from None
