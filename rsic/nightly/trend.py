"""The trend page, a single HTML file without scripts, and the file from `make bench` that it also plots."""

import json
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rsic.data.text_file import locate, read_text
from rsic.errors import InputError
from rsic.evaluation.rerun import given_settings
from rsic.metrics.scores import references_in
from rsic.nightly.regressions import BEST
from rsic.reporting.charts import PLAIN, Chart, Mark, Series
from rsic.reporting.pages import render
from rsic.spec.schema import SETTINGS
from rsic.store import Json, StrPath

BENCH_FORMAT = 1
MOST_BENCH_BYTES = 64 * 1024
MOST_CHARTS = 36

_CIDER, _SECONDS, _BEST = "Validation CIDEr of {}", "Seconds for {}", "each run's best configuration"

Changes = dict[str, tuple[object, object]]
"""For each thing that differs, its value in the baseline and in the latest run."""


def trend_page(
    name: str, records: list[Json], baseline: Json | None, changes: Changes | None, served: Collection[str] | None
) -> str:
    titles = list(dict.fromkeys(title for record in reversed(records) for title in _values(record)))
    winners = {next(iter(each["measures"]["val_cider"])) for each in (*records, baseline) if each and each["measures"]}
    if len(winners) == 1 and _CIDER.format(_BEST) in titles:  # it would repeat that configuration's chart
        titles.remove(_CIDER.format(_BEST))
    trends = [_chart(title, records, baseline) for title in titles[:MOST_CHARTS]]
    shown = {"trends": trends, "hidden": len(titles) - len(trends), "changes": changes, "served": served}
    return render("trend.html", name=name, records=records, baseline=baseline, commit_of=_commit, **shown)


def changes_between(baseline: Json, latest: Json, accepted_spec: Json | None, spec: Json | None) -> Changes:
    before, now = _circumstances(baseline), _circumstances(latest)
    if accepted_spec and spec:
        for values, each in ((before, accepted_spec), (now, spec)):
            values |= {key: "default" for key in SETTINGS if key != "name"}
            values |= {key: json.dumps(value) for key, value in given_settings(each).items() if key != "name"}
    return {key: (before[key], now[key]) for key in before if key in now and before[key] != now[key]}


def _circumstances(record: Json) -> Json:
    """A run that has not ended knows neither its hardware nor its best configuration."""
    found = {"commit": _commit(record), **{f"version of {name}": each for name, each in record["versions"].items()}}
    if record["hardware"]:
        found["hardware"] = ", ".join(record["hardware"]["processors"])
    if record["measures"]:
        found["best configuration"] = next(iter(record["measures"]["val_cider"]))
        found["validation references"] = references_in(record["measures"]["signature"])
    return found


def _commit(record: Json) -> str:
    return commit[:10] + "+changes" * commit.endswith("-dirty") if (commit := record["commit"]) else "unknown"


def _values(record: Json | None) -> dict[str, float]:
    if not (record and (measures := record["measures"])):
        return {}
    ciders = {_BEST: next(iter(measures["val_cider"].values()))} | measures["val_cider"]
    values = {_CIDER.format(label): cider for label, cider in ciders.items()}
    values |= {_SECONDS.format(what): seconds["each"] for what, seconds in measures["seconds"].items()}
    values["Seconds for the whole run (no verdict)"] = measures["wall_seconds"]
    for row in record["bench"]["rows"] if record.get("bench") else []:
        if row["ratio"]:
            values[f"Speedup over the reference implementation (no verdict): {row['work']}"] = row["ratio"]
        elif row["share"]:
            values[f"Share of peak matmul throughput (no verdict): {row['work']}"] = row["share"]
    return values


def _verdict(title: str, record: Json) -> str:
    """A value that was not tested has no verdict."""
    quality = {row["label"]: row["verdict"] for row in record["quality"]}
    # Two runs with one winner have no separate test of the best.
    quality[_BEST] = quality.get(BEST, quality.get(next(iter(record["measures"]["val_cider"]))))
    verdicts = {_CIDER.format(label): verdict for label, verdict in quality.items()}
    verdicts |= {_SECONDS.format(row["what"]): row["verdict"] for row in record["speed"]}
    return {"regressed": "regressed", None: "inconclusive"}.get(verdicts.get(title), "passed")


def _chart(title: str, records: list[Json], baseline: Json | None) -> Chart:
    marks = [
        Mark(place, value, f"{record['run']}: {value:.4g}", _verdict(title, record))
        for place, record in enumerate(records, 1)
        if (value := _values(record).get(title)) is not None
    ]
    series = Series(title, PLAIN, [(mark.x, mark.y) for mark in marks], marks)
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
