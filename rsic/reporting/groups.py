"""The table of scores by group: the best configuration's worst groups first, beside its rival and outside systems."""

from dataclasses import dataclass

from rsic.evaluation.stored_scores import System
from rsic.metrics.by_group import FEWEST_RESAMPLED, GroupScores
from rsic.reporting import wording
from rsic.reporting.formatting import interval, number
from rsic.reporting.table import Cell
from rsic.reporting.view import View


@dataclass(frozen=True)
class GroupRow:
    group: str
    images: int
    cells: list[Cell]
    bounds: list[float] | None
    """The confidence interval of the first cell."""


@dataclass(frozen=True)
class GroupTable:
    name: str
    titles: list[str]
    rows: list[GroupRow]
    note: str


def group_table(view: View) -> GroupTable | None:
    if view.live or not (view.chosen and view.chosen.by_group):
        return None
    split, systems = view.split, list[System]([*view.ranked[1:], *view.results.outside])
    others = [(view.label(each), {g.group: g for g in each.by_group[split]}) for each in systems if each.by_group]
    rows = [
        GroupRow(
            own.group,
            own.images,
            [_cell(own, "cider"), _cell(own, "bleu4"), *(_cell(groups[own.group], "cider") for _, groups in others)],
            own.intervals.get("cider"),
        )
        for own in view.chosen.by_group[split]
    ]
    note = (
        f"These are the scores of {view.label(view.chosen)} on the {wording.SPLIT_NAMES[split]} split, with the lowest "
        "CIDEr first. The 95% confidence intervals of a small group are too narrow, and a group of fewer than "
        f"{FEWEST_RESAMPLED} independent images has none. A group whose references disagree has a lower CIDEr, "
        "even for a perfect caption."
    )
    titles = ["CIDEr", "BLEU-4", *(f"CIDEr of {label}" for label, _ in others)]
    return GroupTable(view.results.spec["group_by"], titles, rows, note)


def _cell(group: GroupScores, metric: str) -> Cell:
    bounds = group.intervals.get(metric)
    return Cell(number(group.score(metric)), group.score(metric), interval(bounds) if bounds else "")
