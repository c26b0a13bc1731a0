"""The page that compares two runs: their settings, the paired test, their curves and their captions."""

from collections.abc import Sequence
from dataclasses import replace

from rsic.errors import InputError
from rsic.evaluation.results import Configuration
from rsic.evaluation.run_comparison import pair_of
from rsic.evaluation.stored_scores import StoredScores
from rsic.reporting.charts import STYLES
from rsic.reporting.curves import curves_of, learning_curves
from rsic.reporting.pages import render
from rsic.reporting.view import view_of_scores
from rsic.store import Store
from rsic.store.runs import RunFolder

SHOWN_IMAGES = 6
"""For each of the two directions."""


def comparison_page(store: Store, names: Sequence[str], labels: Sequence[str], token: str) -> str:
    """Without labels, each run's best configuration is compared. One run is compared with itself."""
    if not 0 < len(names) <= 2:
        raise InputError(
            f"Choose two runs in the list, or one to compare two of its configurations. You chose {len(names)}."
        )
    opened = [StoredScores.open(RunFolder(store, name)) for name in (names[0], names[-1])]
    systems = [scores.system(label) for scores, label in zip(opened, [*labels, None, None], strict=False)]
    if len(names) == 1 and not labels:
        systems[1] = opened[1].systems[:2][-1]
    notes: list[str] = []
    pair = pair_of((opened[0], systems[0]), (opened[1], systems[1]), None, notes.append)
    curves = [
        replace(curve, name=f"{letter} ({side.title})", style=style, label=letter)
        for scores, system, side, letter, style in zip(opened, systems, (pair.a, pair.b), "AB", STYLES, strict=False)
        if isinstance(system, Configuration)
        for curve in curves_of([(view_of_scores(scores), system)])
    ]
    return render(
        "comparison.html",
        pair=pair,
        result=pair.as_json(),
        notes=notes,
        choices=[[scores.label(system) for system in scores.systems] for scores in opened],
        curves=learning_curves(curves),
        cases=pair.most_different(SHOWN_IMAGES),
        token=token,
    )
