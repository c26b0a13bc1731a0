"""What a report draws of a sweep: scores against settings, the heat map, learning curves and the losses."""

import math
from dataclasses import dataclass, field

from rsic.reporting import wording
from rsic.reporting.charts import COLOURS, Chart, Mark, Series
from rsic.reporting.table import SPLIT_NAMES
from rsic.reporting.view import View, merit
from rsic.spec import ranges
from rsic.spec.settings import TrialConfig
from rsic.store import Json

MOST_CURVES = 300

_CURVES = {
    "val_cider": "Validation CIDEr, decoded greedily",
    "val_loss": "Validation cross entropy",
    "loss": "Training loss",
}


@dataclass(frozen=True)
class Figure:
    charts: list[Chart]
    legend: list[tuple[str, int | None]] = field(default_factory=list)
    note: str = ""


def against_gamma(view: View) -> Figure | None:
    """A line for each group of configurations that differ in gamma alone. `pce` stands at 0."""
    groups: dict[str, list[Json]] = {}
    for row in view.ranked:
        if row["config"]["loss"] in ("pce", "tce"):
            groups.setdefault(view.labels(row["config"] | {"loss": None, "gamma": None}), []).append(row)
    groups = {name: sorted(rows, key=_gamma) for name, rows in groups.items() if any(map(_gamma, rows))}
    if not groups or ranges.kinds_in(view.results["spec"]):
        return None
    shown = list(groups.items())[:COLOURS]
    span = max(_gamma(row) for _, rows in shown for row in rows)

    def series(split: str, place: int, name: str, rows: list[Json]) -> Series:
        aside = 0.015 * span * (place - (len(shown) - 1) / 2)  # or the intervals would hide each other
        marks = [
            _mark(view, row, _gamma(row) + aside, row[split]["cider"], row["intervals"].get(split, {}).get("cider"))
            for row in rows
        ]
        return Series(name, place, [(mark.x, mark.y) for mark in marks], marks)

    splits = dict.fromkeys(("val", view.split))
    charts = [
        Chart(
            f"{SPLIT_NAMES[split].title()} CIDEr",
            "gamma (0 is pce)",
            [series(split, n, *g) for n, g in enumerate(shown)],
        )
        for split in splits
    ]
    bars = f"Bars are 95% intervals over {wording.resampled(view.results, *splits)}. They leave out the luck of seeds."
    note = "" if view.standing else bars
    note += f" Only the best {COLOURS} of {len(groups):,} lines are drawn." * (len(groups) > COLOURS)
    return Figure(charts, [(name, place) for place, (name, _) in enumerate(shown)], note + _left_out(view))


def against_ranges(view: View) -> Figure | None:
    """For a search: each drawn setting."""
    charts = []
    for name, kind in ranges.kinds_in(view.results["spec"]).items():
        drawn = [(row, ranges.value_of(row["config"], name)) for row in view.ranked]
        marks = [_mark(view, row, value, merit(row) or 0) for row, value in drawn if value is not None]
        if marks:
            series = [Series("", 1, marks=marks[:1]), Series("", 0, marks=marks[1:MOST_CURVES])]
            charts.append(Chart(f"{view.ranked_by} against {name}", name, series, log_x=kind == "loguniform"))
    return Figure(charts, [("the leader", 1), ("other draws", 0)], _left_out(view)) if charts else None


def heat_map(view: View) -> Json | None:
    """Each cell has the best configuration with that backbone and loss."""
    cells: dict[tuple[str, str], Json] = {}
    has_models = len({row["config"]["model"] for row in view.ranking}) > 1
    by_gamma = "gamma" not in ranges.kinds_in(view.results["spec"])
    for row in view.ranked:
        config = TrialConfig(**row["config"])
        backbone = f"{config.model.rpartition(':')[2]}, " * has_models + config.vision.rpartition(":")[2]
        loss = "pce" if config.is_control else (config.loss or "no loss").rpartition(":")[2]
        cells.setdefault((backbone, loss + f" {config.gamma}" * bool(config.gamma and by_gamma)), row)
    if len(cells) < 2:
        return None
    scores = {place: merit(row) or 0 for place, row in cells.items()}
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
    rows = [row for row in view.ranking if row["config"]["loss"]]
    colours = {key: place if place < COLOURS else None for place, row in enumerate(rows) for key in row["trials"]}
    trials = [view.by_id[key] for key in colours if view.by_id[key]["history"]]
    if not trials:
        return None
    stops = sorted({trial["epochs"] for trial in trials if trial["status"] == "stopped"})
    charts, settled = [], max(trial["epochs"] for trial in trials) // 5
    for measure, title in _CURVES.items():
        if series := [found for t in trials[:MOST_CURVES] if (found := _curve(view, t, measure, colours[t["id"]]))]:
            charts.append(Chart(title, "epoch", series, stops, log_y=measure != "val_cider", settled_from=settled))
    legend: list[tuple[str, int | None]] = [(view.labels(row["config"]), n) for n, row in enumerate(rows[:COLOURS])]
    legend += [(f"{len(rows) - COLOURS:,} more", None)] * (len(rows) > COLOURS)
    note = (
        "Losses have a log axis, and the first epochs may lie off the chart. A dot is the epoch that is kept."
        + " A cross on a dashed line is where ASHA stopped a trial." * bool(stops)
    )
    note += " Validation cross entropy has one formula for every loss; where it rises, the model overfits."
    note += f" Only the best {MOST_CURVES} of {len(trials):,} trials are drawn." * (len(trials) > MOST_CURVES)
    return Figure(charts, legend, note)


def truncation(view: View) -> Figure | None:
    """The loss of one word, for the sweep's best values of gamma. They take colours by rank, as the curves do."""
    ranked = [_gamma(row) for row in view.ranking if row["config"]["loss"] in ("pce", "tce")]
    gammas = list(dict.fromkeys([*ranked, 0.0]))
    if not any(gammas):
        return None
    gammas = gammas[:COLOURS] if 0 in gammas[:COLOURS] else [*gammas[: COLOURS - 1], 0.0]
    chances = [n / 100 for n in range(20, 101)]
    series = [
        Series(f"tce {gamma}" if gamma else "pce", place, [(p, -math.log(min(p, 1 - gamma))) for p in chances])
        for place, gamma in enumerate(gammas)
    ]
    chart = Chart("The loss of one word", "probability of the right word", series)
    note = "Once a word is likelier than 1 - gamma, tce is flat, and the word gives no gradient."
    return Figure([chart], [(each.name, each.colour) for each in series], note)


def _curve(view: View, trial: Json, measure: str, colour: int | None) -> Series | None:
    first_stage = view.by_id.get(trial.get("first_stage") or "")
    if first_stage and measure == "loss":  # that of SCST is on no scale with the others
        return None
    start = (first_stage["best_epoch"] or 0) if first_stage else 0
    values = {start + epoch: row.get(measure) for epoch, row in enumerate(trial["history"], 1)}
    line = {x: y for x, y in values.items() if y is not None and (y > 0 or measure == "val_cider")}
    marks = []
    if trial["status"] == "stopped" and (last := start + trial["epochs"]) in line:
        marks.append(Mark(last, line[last], f"{trial['label']}: stopped at epoch {trial['epochs']}", "cross"))
    if colour is not None and (best := start + (trial["best_epoch"] or 0)) in line:
        marks.append(Mark(best, line[best], f"{trial['label']}: {line[best]:.3f} at its best epoch"))
    return Series(trial["label"], colour, list(line.items()), marks) if line else None


def _mark(view: View, row: Json, x: float, y: float, bounds: list[float] | None = None) -> Mark:
    return Mark(x, y, f"{view.labels(row['config'])}: {y:.3f}", bounds=bounds)


def _left_out(view: View) -> str:
    return " Stopped and unfinished configurations are not drawn." * (view.ranked != view.ranking)


def _gamma(row: Json) -> float:
    return row["config"]["gamma"] or 0.0
