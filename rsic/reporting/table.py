"""The table of configurations, baselines and published results, which every format of the report shows."""

import csv
from dataclasses import dataclass
from importlib.resources import files

from rsic.data.dataset import Known, known_dataset
from rsic.data.splits import roles_note
from rsic.evaluation.results import Against, Configuration, Scored
from rsic.metrics.registry import METRICS
from rsic.reporting import wording
from rsic.reporting.formatting import difference, interval, number
from rsic.reporting.view import View

PAPERS = {"li-tce": "Li et al.", "zhao-2020": "Zhao et al."}


@dataclass(frozen=True)
class Row:
    kind: str
    """`configuration`, `baseline` or `published`."""
    name: str
    entry: Scored
    rank: int | None = None
    remark: str = ""

    @property
    def tag(self) -> str:
        """What is shown in place of a rank."""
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
    """Its confidence interval or verdict."""


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    columns: dict[str, list[Cell]]
    """The columns after the name, by title. Empty columns are left out."""
    notes: list[str]


def table_of(view: View) -> Table:
    split, known = view.split, known_dataset(view.audit)
    rows = [
        Row("configuration", view.labels(row.config), row, rank if row.val else None, _remark(view, row))
        for rank, row in enumerate(view.ranking, 1)
    ]
    if not view.live:
        rows += [Row("baseline", wording.baseline_name(row), row) for row in view.results.baselines]
    if known and split == "test":
        rows += published_rows(known)
    entries = [row.entry for row in rows]
    scores = {m.title: [_score(entry, split, name) for entry in entries] for name, m in METRICS.items() if m.in_table}
    columns = {
        "cross-val CIDEr": [_cell(e.folds_cider if isinstance(e, Configuration) else None) for e in entries],
        "val CIDEr": [_cell(entry.score("val") if split == "test" else None) for entry in entries],
        "CIDEr": scores["CIDEr"],  # beside its tests
        "against pce": [_comparison(entry, "against_control", split) for entry in entries],
        "against ablation": [_comparison(entry, "against_ablation", split) for entry in entries],
        **scores,
        "copied": [_cell(entry.statistic(split, "copied"), ".0%") for entry in entries],
    }
    return Table(rows, {title: cells for title, cells in columns.items() if any(c.text for c in cells)}, _notes(view))


def published_rows(dataset: Known) -> list[Row]:
    """The papers' test scores on this dataset. `published.csv` need not have a column for every metric."""
    rows = []
    for line in csv.DictReader(files(__package__).joinpath("published.csv").read_text("utf-8").splitlines()):
        if line["dataset"] == dataset.key:
            parts = line["method"], line["backbone"], line["loss"], line["gamma"] and f"gamma={line['gamma']}"
            method = " ".join(filter(None, parts)) + " scst" * (line["stage"] == "scst")
            scored = Scored(test={metric: float(line[metric]) for metric in METRICS if line.get(metric)})
            rows.append(Row("published", f"{method} ({PAPERS[line['source']]}, table {line['table']})", scored))
    return rows


def _remark(view: View, row: Configuration) -> str:
    if row.status != "complete":
        return wording.progress(row, view.by_id)
    return f"{row.seeds} seeds" * (row.seeds > 1)


def _cell(value: float | None, style: str = ".3f", detail: str = "") -> Cell:
    return Cell() if value is None else Cell(number(value, style), value, detail)


def _score(entry: Scored, split: str, metric: str) -> Cell:
    bounds = entry.interval(split, metric) if METRICS[metric].shows_interval else None
    return _cell(entry.score(split, metric), detail=interval(bounds) if bounds else "")


def _comparison(entry: Scored, against: Against, split: str) -> Cell:
    comparison = entry.comparison(against) if isinstance(entry, Configuration) else None
    if not (comparison and (test := comparison.on(split))):
        return Cell()
    verdict = f"{comparison.without}: " * bool(comparison.without) + (test.verdict or "no verdict")
    return Cell(difference(vars(test))[0], test.difference, verdict)


def _notes(view: View) -> list[str]:
    if view.live:
        return [
            "Each score is that of the best epoch so far with greedy decoding, as a mean over the started seeds.",
            *wording.unranked(view.ranking),
        ]
    split, results = view.split, view.results
    roles = f" Here {note}" if (note := roles_note(*view.roles)) else ""
    seeds = ", as the mean over seeds" * any(row.seeds > 1 for row in view.ranked)
    notes = [
        f"Scores are on {results.images[split]:,} {wording.SPLIT_NAMES[split]} images{seeds}, with 95% confidence "
        f"intervals over {wording.resampled(results, split)}.{roles} Configurations are ranked by {view.ranked_by}. "
        f"{wording.COPIED}",
        *wording.unranked(view.ranking),
    ]
    if results.baselines:
        constant = wording.caption(results.baseline("constant"))
        notes += [f"The constant caption is “{constant}”. {wording.reference_footnote(results)}"]
    if (known := known_dataset(view.audit)) and split == "test":
        notes += [
            f"Published rows are the papers' own figures for {known.title}. Each comes from one run of the authors' "
            f"code, and is not ranked. {known.caveat}".strip()
        ]
        if tuple(results.images.values()) != known.splits or results.splits_drawn:
            notes += ["This run's splits are not the published ones, so its scores are only roughly comparable."]
    return notes
