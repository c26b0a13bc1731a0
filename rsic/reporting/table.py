"""The table of configurations, baselines and published rows, which every format shows."""

from dataclasses import dataclass, field

from rsic.data.dataset import known_dataset
from rsic.data.splits import roles_note
from rsic.metrics.scores import METRICS
from rsic.reporting import wording
from rsic.reporting.published import published_rows
from rsic.reporting.view import View
from rsic.reporting.wording import number
from rsic.store import Json

SPLIT_NAMES = {"val": "validation", "test": "test"}


@dataclass(frozen=True)
class Row:
    kind: str
    """`configuration`, `baseline` or `published`."""
    name: str
    entry: Json
    """In the form of a row of the results' ranking."""
    rank: int | None = None
    remark: str = ""

    @property
    def tag(self) -> str:
        """What stands in the place of a rank."""
        return "not ranked" if self.kind == "configuration" else self.kind

    @property
    def title(self) -> str:
        return self.name + f" ({self.remark})" * bool(self.remark)


@dataclass(frozen=True)
class Cell:
    text: str = ""
    value: float | None = None
    """What it sorts by."""
    detail: str = ""
    """Its interval or verdict."""


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    columns: dict[str, list[Cell]]
    """By title: those after the name. None is empty."""
    notes: list[str] = field(default_factory=list)


def table_of(view: View) -> Table:
    split, known = view.split, known_dataset(view.audit)
    rows = [
        Row("configuration", view.labels(row["config"]), row, rank if row["val"] else None, _remark(view, row))
        for rank, row in enumerate(view.ranking, 1)
    ]
    if not view.standing:
        rows += [Row("baseline", wording.baseline_name(row), row) for row in view.results.get("baselines", ())]
    if known and split == "test":
        rows += [Row("published", name, {"val": {}, "test": scores}) for name, scores in published_rows(known)]
    entries = [row.entry for row in rows]
    scores = {each.title: [_score(entry, split, metric) for entry in entries] for metric, each in METRICS.items()}
    columns = {
        "folds' CIDEr": [_plain(entry.get("folds_cider")) for entry in entries],
        "val CIDEr": [_plain(entry["val"].get("cider") if split == "test" else None) for entry in entries],
        "CIDEr": scores["CIDEr"],
        "against pce": [_comparison(entry.get("against_control"), split) for entry in entries],
        "against ablation": [_comparison(entry.get("against_ablation"), split) for entry in entries],
        **{title: scores[title] for title in ("BLEU-1", "BLEU-4", "METEOR", "ROUGE-L", "SPICE")},
        "copied": [_plain(entry.get("captions", {}).get(split, {}).get("copied"), ".0%") for entry in entries],
    }
    return Table(rows, {title: cells for title, cells in columns.items() if any(c.text for c in cells)}, _notes(view))


def _remark(view: View, row: Json) -> str:
    if row["status"] != "complete":
        return wording.progress(row, view.by_id)
    return f"{row['seeds']} seeds" * (row["seeds"] > 1)


def _plain(value: float | None, style: str = ".3f") -> Cell:
    return Cell() if value is None else Cell(number(value, style), value)


def _score(entry: Json, split: str, metric: str) -> Cell:
    value, bounds = entry[split].get(metric), entry.get("intervals", {}).get(split, {}).get(metric)
    detail = wording.interval(bounds) if bounds and metric in ("bleu4", "cider") else ""
    return Cell() if value is None else Cell(number(value), value, detail)


def _comparison(comparison: Json | None, split: str) -> Cell:
    if not (comparison and (test := comparison.get(split))):
        return Cell()
    verdict = (f"{comparison['without']}: " if "without" in comparison else "") + wording.verdict(comparison, split)
    return Cell(wording.difference(test)[0], test["difference"], verdict)


def _notes(view: View) -> list[str]:
    if view.standing:
        return [
            "Each score is that of the best epoch so far, decoded greedily, as a mean over the seeds that have begun.",
            *wording.unranked(view.ranking),
        ]
    split, results = view.split, view.results
    roles = f" Here {note}" if (note := roles_note(*view.roles)) else ""
    seeds = ", as the mean over seeds" * any(row["seeds"] > 1 for row in view.ranked)
    notes = [
        f"Scores are on {results['images'][split]:,} {SPLIT_NAMES[split]} images{seeds}, with 95% "
        f"intervals over {wording.resampled(results, split)}.{roles} Configurations are ranked by {view.ranked_by}. "
        "Copied is the share of captions that stand word for word in training.",
        *wording.unranked(view.ranking),
    ]
    if baselines := results.get("baselines"):
        caveat = baselines[-1].get("reason", "it has one reference fewer to match.")
        constant = wording.caption(baselines[0]["caption"])
        notes += [f"The constant caption is “{constant}”. * Each reference against the rest: {caveat}"]
    if (known := known_dataset(view.audit)) and split == "test":
        notes += [
            f"Published rows are the papers' own figures for {known.title}: one run each, by their own code, "
            f"and no part of the ranking. {known.caveat}".strip()
        ]
        sizes = tuple(results["images"].values())
        if sizes != known.splits or results.get("splits_drawn"):
            notes += ["This run's splits are not the published ones, so the two kinds of rows are only roughly alike."]
    return notes
