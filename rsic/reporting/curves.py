"""Learning curves: one line for each configuration, in the style that it has throughout a page."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rsic.evaluation.results import Configuration
from rsic.reporting.charts import FAINT, STYLES, Chart, Figure, Mark, Series, Style
from rsic.reporting.view import ShownTrial, View

MOST_CURVES = 300

_MEASURES = {
    "val_cider": "Validation CIDEr, greedy decoding",
    "val_loss": "Validation cross entropy",
    "loss": "Training loss",
}


@dataclass(frozen=True)
class Curve:
    view: View
    row: Configuration
    name: str
    style: Style = FAINT
    label: str = ""

    @property
    def trials(self) -> list[ShownTrial]:
        return [trial for key in self.row.trials if (trial := self.view.by_id[key]).history]


def curves_of(rows: Sequence[tuple[View, Configuration]]) -> list[Curve]:
    """The first few get a style and a label. Styles follow the names, so that a change of rank changes no colour."""
    trained = [Curve(view, row, view.label(row)) for view, row in rows if row.config["loss"] and not view.evaluation]
    trained = [curve for curve in trained if curve.trials]
    styled, others = trained[: len(STYLES)], trained[len(STYLES) :]
    order = sorted(range(len(styled)), key=lambda n: (not styled[n].row.settings.is_cross_entropy, styled[n].name))
    labels = without_shared_words([curve.name for curve in styled])
    return [Curve(c.view, c.row, c.name, STYLES[order.index(n)], labels[n]) for n, c in enumerate(styled)] + others


def styles_of(view: View) -> dict[str, Style]:
    """By a configuration's first trial."""
    curves = curves_of([(view, row) for row in view.ranking])
    return {curve.row.trials[0]: curve.style for curve in curves if curve.label}


def without_shared_words(names: Sequence[str]) -> list[str]:
    """There is little room beside a line. A name keeps its words if it would have none left."""
    shared = set.intersection(*(set(name.split()) for name in names)) if len(names) > 1 else set()
    short = (" ".join(word for word in name.split() if word not in shared) or name for name in names)
    return [name.replace("learning_rate=", "lr=") for name in short]


def learning_curves(curves: Sequence[Curve]) -> Figure | None:
    if not (shown := curves[:MOST_CURVES]):
        return None
    trials = [trial for curve in shown for trial in curve.trials]
    stops = sorted({trial.epochs for trial in trials if trial.status == "stopped"})
    charts, settled = [], max(trial.epochs for trial in trials) // 5
    for measure, title in _MEASURES.items():
        if series := [found for curve in shown if (found := _series(curve, measure))]:
            charts.append(Chart(title, "epoch", series, stops, log_y=measure != "val_cider", settled_from=settled))
    legend = [(curve.name, curve.style) for curve in shown if curve.label]
    legend += [(f"{len(shown) - len(legend):,} more", FAINT)] * (len(shown) > len(legend))
    seeds = [len(curve.trials) for curve in shown]
    note = "Losses have a log axis, and the first epochs may be outside the chart."
    note += " A line is the mean of the seeds that reached each epoch, and its band spans them." * (max(seeds) > 1)
    note += " A dot marks the best epoch of a single seed." * (min(seeds) == 1)
    note += " A cross on a vertical line marks where early stopping (ASHA) stopped a trial." * bool(stops)
    note += " Validation cross entropy is computed in the same way for every loss. Where it rises, the model overfits."
    note += f" Only the best {MOST_CURVES} of {len(curves):,} configurations are drawn." * (len(curves) > MOST_CURVES)
    return Figure("Learning curves", charts, note, legend)


def _series(curve: Curve, measure: str) -> Series | None:
    seeds, marks = defaultdict(list), []
    for trial in curve.trials:
        first_stage = curve.view.by_id.get(trial.first_stage or "")
        if first_stage and measure == "loss":  # the loss of SCST is not on the same scale
            return None
        start = (first_stage.best_epoch or 0) if first_stage else 0
        values = {start + epoch: row.get(measure) for epoch, row in enumerate(trial.history, 1)}
        line = {x: y for x, y in values.items() if y is not None and (y > 0 or measure == "val_cider")}
        for x, y in line.items():
            seeds[x].append(y)
        if trial.status == "stopped" and (last := start + trial.epochs) in line:
            marks.append(Mark(last, line[last], f"{trial.label}: stopped at epoch {trial.epochs}", "cross"))
        if curve.label and len(curve.trials) == 1 and (best := start + (trial.best_epoch or 0)) in line:
            marks.append(Mark(best, line[best], f"{trial.label}: {line[best]:.3f} at its best epoch"))
    means = [(x, statistics.fmean(seeds[x])) for x in sorted(seeds)]
    band = [(x, min(seeds[x]), max(seeds[x])) for x, _ in means] if curve.label and len(curve.trials) > 1 else []
    return Series(curve.name, curve.style, means, marks, curve.label, band) if means else None
