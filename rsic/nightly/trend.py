"""The trend page, a single HTML file without scripts, and the file from `make bench` that it also plots."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rsic.data.text_file import locate, read_text
from rsic.errors import InputError
from rsic.reporting.charts import Chart, Mark, Series
from rsic.reporting.reports import render
from rsic.store import Json, StrPath

BENCH_FORMAT = 1
MOST_BENCH_BYTES = 64 * 1024
MOST_CHARTS = 36

_CIDER, _SECONDS = "Validation CIDEr of {}", "Seconds for {}"


def trend_page(name: str, records: list[Json], baseline: Json | None) -> str:
    titles = list(dict.fromkeys(title for record in reversed(records) for title in _values(record)))
    trends = [_chart(title, records, baseline) for title in titles[:MOST_CHARTS]]
    hidden = len(titles) - len(trends)
    return render("trend.html", name=name, records=records, baseline=baseline, trends=trends, hidden=hidden)


def _values(record: Json | None) -> dict[str, float]:
    if not (record and (measures := record["measures"])):
        return {}
    values = {_CIDER.format(label): cider for label, cider in measures["val_cider"].items()}
    values |= {_SECONDS.format(what): seconds["each"] for what, seconds in measures["seconds"].items()}
    values["Seconds for the whole run (no verdict)"] = measures["wall_seconds"]
    for row in record["bench"]["rows"] if record.get("bench") else []:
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
    marks = [
        Mark(place, value, f"{record['run']}: {value:.4g}", _verdict(title, record))
        for place, record in enumerate(records, 1)
        if (value := _values(record).get(title)) is not None
    ]
    series = Series(title, 0, [(mark.x, mark.y) for mark in marks], marks)
    x_name = f"run, from {records[0]['started'][:10]} to {records[-1]['started'][:10]}"
    accepted = _values(baseline).get(title)
    level = marks[-1].y if accepted is None else accepted
    # The axis spans at least 5% on each side, or small noise would fill the chart.
    return Chart(title, x_name, [series], baseline=accepted, y_span=(0.95 * level, 1.05 * level))


class _BenchRow(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    work: str
    ratio: float | None = Field(gt=0)
    share: float | None = Field(gt=0)


class _Bench(BaseModel):
    model_config = ConfigDict(extra="allow")

    format: int = Field(ge=1, le=BENCH_FORMAT)
    rows: list[_BenchRow] = Field(min_length=1)


def read_bench(file: StrPath) -> Json:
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
