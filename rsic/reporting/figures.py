"""The figures of scores: against gamma, against searched settings, by backbone and loss, by group and by system."""

import math

from rsic.evaluation.results import Configuration
from rsic.reporting import wording
from rsic.reporting.charts import FAINT, PLAIN, STYLES, Chart, Dot, DotPlot, Figure, Mark, Series, Style
from rsic.reporting.curves import MOST_CURVES, curves_of, learning_curves, styles_of, without_shared_words
from rsic.reporting.groups import group_table
from rsic.reporting.table import Block
from rsic.reporting.view import View
from rsic.spec import ranges
from rsic.spec.expansion import Labels
from rsic.store import Json

MOST_LINES = len(STYLES)
MOST_DOTS = 40


def against_gamma(view: View) -> Figure | None:
    """A line for each group of configurations that differ in gamma alone. `pce` is plotted at 0."""
    groups: dict[str, list[Configuration]] = {}
    labels, styles = Labels(row.config for row in view.ranking), styles_of(view)
    for row in view.ranked:
        if row.config["loss"] in ("pce", "tce"):
            groups.setdefault(labels(row.config | {"loss": None, "gamma": None}), []).append(row)
    groups = {name: sorted(rows, key=_gamma) for name, rows in groups.items() if any(map(_gamma, rows))}
    if not groups or ranges.kinds_in(view.results.spec):
        return None
    shown = list(groups.items())[:MOST_LINES]
    names = without_shared_words([name for name, _ in shown]) if len(shown) > 1 else [""]
    span = max(_gamma(row) for _, rows in shown for row in rows)
    charts, splits = [], dict.fromkeys(("val", view.split))
    for split in splits:
        series = []
        for place, (name, rows) in enumerate(shown):
            shift = 0.015 * span * (place - (len(shown) - 1) / 2)  # so that the intervals do not overlap
            marks = [_mark(view, styles, r, _gamma(r) + shift, r.score(split) or 0, r.interval(split)) for r in rows]
            series.append(Series(name, PLAIN, [(mark.x, mark.y) for mark in marks], marks, names[place]))
        charts.append(Chart(f"{wording.SPLIT_NAMES[split].title()} CIDEr", "gamma (0 is pce)", series))
    bars = f"Bars are 95% confidence intervals over {wording.resampled(view.results, *splits)}."
    note = "" if view.live else f"{bars} They do not include the variation between seeds."
    note += f" Only the best {MOST_LINES} of {len(groups):,} lines are drawn." * (len(groups) > MOST_LINES)
    return Figure("Score against gamma", charts, note + _left_out(view))


def against_ranges(view: View) -> Figure | None:
    """If the best configuration does not use a setting, its score is a horizontal line in that setting's chart."""
    charts, styles, notes = [], styles_of(view), ["A ring marks the best configuration."]
    for name, kind in ranges.kinds_in(view.results.spec).items():
        sampled = [(row, value) for row in view.ranked if (value := ranges.value_of(row.config, name)) is not None]
        if not (sampled and (best := view.chosen)):
            continue
        marks = [_mark(view, styles, row, value, row.merit) for row, value in sampled[:MOST_CURVES]]
        label, style = f"best: {without_shared_words([view.label(best)])[0]}", styles.get(best.trials[0], PLAIN)
        if sampled[0][0] is best:
            leader = Series(label, style, marks=[Mark(marks[0].x, best.merit, marks[0].title, "ring")])
        else:
            ends = min(mark.x for mark in marks), max(mark.x for mark in marks)
            leader = Series(label, style, [(x, best.merit) for x in ends], label=label)
            notes.append(
                f"The best configuration, {view.label(best)}, has no {name}, so it is a horizontal line there."
            )
        series = [leader, Series("", FAINT, marks=marks)]
        charts.append(Chart(f"{view.ranked_by} against {name}", name, series, log_x=kind == "loguniform"))
    has_ring = any(chart.series[0].marks for chart in charts)
    return (
        Figure("Hyperparameter search", charts, " ".join(notes[not has_ring :]) + _left_out(view)) if charts else None
    )


def truncation(view: View) -> Figure | None:
    """The loss of one word, for the sweep's best values of gamma."""
    ranked = [_gamma(row) for row in view.ranking if row.config["loss"] == "tce"]
    if not (gammas := [gamma for gamma in dict.fromkeys(ranked) if gamma][: MOST_LINES - 1]):
        return None
    probabilities, series = [n / 100 for n in range(20, 101)], []
    for gamma in (0.0, *gammas):
        name = f"tce gamma={gamma}" if gamma else "pce"
        series.append(Series(name, PLAIN, [(p, -math.log(min(p, 1 - gamma))) for p in probabilities], label=name))
    note = "Once a word's probability exceeds 1 - gamma, tce is constant, and the word contributes no gradient."
    return Figure(
        "Truncated cross entropy", [Chart("The loss of one word", "probability of the correct word", series)], note
    )


def curves_of_run(view: View) -> Figure | None:
    return learning_curves(curves_of([(view, row) for row in view.ranking]))


def curves_of_block(block: Block) -> Figure | None:
    """Each run's best configurations come first, so that every run has a labelled line."""
    rows = sorted(block.rows, key=lambda row: row.rank or math.inf)
    return learning_curves(curves_of([(row.view, row.entry) for row in rows if isinstance(row.entry, Configuration)]))


def heat_map(view: View) -> Json | None:
    """Each cell has the best configuration with that backbone and loss."""
    cells: dict[tuple[str, str], Configuration] = {}
    has_models = len({row.config["model"] for row in view.ranking}) > 1
    by_gamma = "gamma" not in ranges.kinds_in(view.results.spec)
    for row in view.ranked:
        config = row.settings
        backbone = f"{config.model.rpartition(':')[2]}, " * has_models + config.vision.rpartition(":")[2]
        loss = "pce" if config.is_cross_entropy else (config.loss or "no loss").rpartition(":")[2]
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


def scores_of(block: Block) -> DotPlot | None:
    """Without the published rows, which have no intervals, and the reference baseline, which needs a footnote."""
    rows = [row for row in block.rows if row.kind != "published" and row.is_a_system and row.cells["cider"].text]
    dots = [Dot(row.name, row.cells["cider"].value or 0, row.entry.interval(block.split)) for row in rows]
    return _dot_plot(f"{wording.SPLIT_NAMES[block.split].title()} CIDEr", dots, "first")


def by_group(view: View) -> DotPlot | None:
    if not (table := group_table(view)):
        return None
    dots = [Dot(f"{row.group} ({row.images:,})", row.cells[0].value or 0, row.bounds) for row in table.rows]
    return _dot_plot(f"{wording.SPLIT_NAMES[view.split].title()} CIDEr by {table.name}", dots, "worst")


def importances(view: View) -> DotPlot | None:
    shares = {} if view.live else view.results.importances or {}
    return _dot_plot("Importance of each searched setting", [Dot(*each) for each in shares.items()], "first")


def _dot_plot(title: str, dots: list[Dot], which: str) -> DotPlot | None:
    title += f" (the {which} {MOST_DOTS} of {len(dots):,})" * (len(dots) > MOST_DOTS)
    return DotPlot(title, dots[:MOST_DOTS]) if dots else None


def _mark(
    view: View, styles: dict[str, Style], row: Configuration, x: float, y: float, bounds: list[float] | None = None
) -> Mark:
    return Mark(x, y, f"{view.label(row)}: {y:.3f}", bounds=bounds, style=styles.get(row.trials[0], FAINT))


def _left_out(view: View) -> str:
    return " Stopped and unfinished configurations are not drawn." * (view.ranked != view.ranking)


def _gamma(row: Configuration) -> float:
    return row.config["gamma"] or 0.0
