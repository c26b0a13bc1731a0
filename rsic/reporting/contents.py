"""What a report covers: one run with all its datasets, or a table of several runs and evaluations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from rsic.errors import InputError, listing, suggestion
from rsic.evaluation.results import CombinedResults, Results
from rsic.evaluation.results_file import read_results
from rsic.evaluation.stored_scores import StoredScores, System
from rsic.reporting import wording
from rsic.reporting.layout import Layout
from rsic.reporting.table import table_of
from rsic.reporting.view import ReadTrial, View, read_trial, view_of_run, view_of_scores
from rsic.store import Json, StrPath
from rsic.store.runs import RunFolder, locate_scores
from rsic.sweep.status import status

MOST_RUNS = 200

Names = Mapping[str, str] | Sequence[str]
"""New names by the rows' own names, or each as `OLD=NEW`."""


@dataclass(frozen=True)
class Report:
    name: str
    views: list[View]
    state: str = "complete"
    unfinished: dict[str, str] = field(default_factory=dict)
    """The state of each dataset that is not complete, if the run has several."""
    is_table: bool = False
    """It has only the table, and none of the sections of a single run."""

    @property
    def has_datasets(self) -> bool:
        return bool(self.unfinished) or (not self.is_table and any(view.dataset for view in self.views))

    @property
    def warning(self) -> str:
        states = ", ".join(f"{name} ({state})" for name, state in self.unfinished.items())
        advice = "" if self.state == "running" else f" {wording.RESUME_AS_BEFORE}"
        return f"The run is {self.state}. These datasets are unfinished: {states}.{advice}" if states else ""

    @property
    def overview(self) -> list[View]:
        """For a table of each dataset's best configuration."""
        brief = {"best": True, "published": False, "baselines": False}
        return [replace(view, layout=replace(view.layout, **brief)) for view in self.views]  # type: ignore[arg-type]


def report_of_run(folder: RunFolder, live: Json | None = None, read: ReadTrial = read_trial) -> Report:
    """It has no view if the run has not begun. `live` is the run's `status`."""
    if not isinstance(results := read_results(folder), CombinedResults):
        views = [view_of_run(folder, results, live, read)] if results else []
        return Report(folder.name, views, views[0].state if views else live["status"] if live else "failed to start")
    views, unfinished, is_live = [], {}, bool(live and live["holder"])
    for name, part in results.folders(folder).items():
        own = read_results(part)
        # A dataset that the run never reached may still have the results of an earlier spec.
        is_left_out = results.status == "incomplete" and not (is_live or results.datasets[name].fingerprint)
        if not isinstance(own, Results) or (is_left_out and own.status == "complete"):
            unfinished[name] = "waiting" if is_live else "not run"
            continue
        views.append(replace(view_of_run(part, own, live and _status_of_dataset(live, name), read), dataset=name))
        if views[-1].state != "complete":
            unfinished[name] = views[-1].state
    return Report(folder.name, views, "running" if is_live else "incomplete" if unfinished else "complete", unfinished)


def _status_of_dataset(live: Json, name: str) -> Json:
    rows = (row for row in live["trials"] if row["label"].startswith(f"{name}: "))
    return live | {
        "progress": None,
        "trials": [row | {"label": row["label"].removeprefix(f"{name}: ")} for row in rows],
    }


def open_report(runs: Sequence[StrPath], store: StrPath, layout: Layout, names: Names, evaluations: bool) -> Report:
    if not 0 < len(runs) <= MOST_RUNS:
        raise InputError(f"a report takes 1 to {MOST_RUNS} runs, and this one has {len(runs):,}.")
    located = [locate_scores(run, store) for run in runs]
    if len(located) == 1 and located[0][1:] == (None, None) and not evaluations:
        folder = located[0][0]
        report = report_of_run(folder, status(folder.name, folder.store.address()))
        if not (report.views or report.unfinished):
            raise InputError(f"{folder.name} has no results yet. `rsic status {folder.name} --log` shows its progress.")
    else:
        report = _table_of(located, evaluations)
    layout = replace(layout, names=_by_own_name(names, [replace(view, layout=layout) for view in report.views]))
    return replace(report, views=[replace(view, layout=layout) for view in report.views])


def _table_of(located: Sequence[tuple[RunFolder, str | None, str | None]], evaluations: bool) -> Report:
    picked: dict[str, tuple[StoredScores, list[System] | None]] = {}
    for folder, key, label in located:
        results = None if key else read_results(folder)
        for run in results.folders(folder).values() if isinstance(results, CombinedResults) else [folder]:
            for each in [key] if key else [None, *(run.evaluations() if evaluations else ())]:
                scores = StoredScores.open(run, each)
                scores, earlier = picked.get(place := run.store.address(scores.name), (scores, []))
                scores.system(None)  # it must have scores
                systems = label and (scores.matching(label) or [scores.system(label)])
                picked[place] = scores, [*earlier, *systems] if systems and earlier is not None else None
    if evaluations and not any(scores.evaluation for scores, _ in picked.values()):
        raise InputError("--evaluations: none of these runs has one. Make one with rsic evaluate RUN --dataset DATA.")
    views = [replace(view_of_scores(scores), only=only) for scores, only in picked.values()]
    runs = list(dict.fromkeys((scores.run.store.address(), scores.run.name) for scores, _ in picked.values()))
    has_models = any(_models(view) != {"lstm"} for view in views)
    for number, (view, (scores, _)) in enumerate(zip(views, picked.values(), strict=True)):
        is_shared = sum(name == scores.run.name for _, name in runs) > 1
        prefix = f"{scores.run.address() if is_shared else scores.run.name}: " * (len(runs) > 1)
        methods = {
            wording.decoding(other.results, dataset=False) for other in views if other.references == view.references
        }
        is_told_apart = len(methods - {""}) > 1 and (method := wording.decoding(view.results, dataset=False))
        # A run's own labels leave out the model if it is always lstm.
        labels = {key: "lstm " * (has_models and _models(view) == {"lstm"}) + each for key, each in view.labels.items()}
        views[number] = replace(view, labels=labels, prefix=prefix, suffix=f", {method}" if is_told_apart else "")
    return Report(" + ".join(dict.fromkeys(folder.name for folder, *_ in located)), views, is_table=True)


def _models(view: View) -> set[str]:
    return {row.config["model"] for row in view.ranking}


def _by_own_name(names: Names, views: list[View]) -> dict[str, str]:
    """A row is named in full, or by words that only its name has. Both names may contain "=", as labels do."""
    if not names:
        return {}
    every = table_of(views).rows
    rows = list(dict.fromkeys(row.name for row in every))
    own = {row.name for row in every if row.kind in ("configuration", "outside")}

    def matching(old: str) -> list[str]:
        words = set(re.split(r"[\s:,]+", old.strip().casefold()))
        partly = [row for row in rows if old.strip() and words <= set(re.split(r"[\s:,]+", row.casefold()))]
        return [row for row in rows if row == old.strip()] or [row for row in partly if row in own] or partly

    found: dict[str, str] = {}
    for given in names:
        splits = [(given[:at], given[at + 1 :]) for at, character in enumerate(given) if character == "="]
        if not (readings := [(given, names[given])] if isinstance(names, Mapping) else splits):
            raise InputError(f"--name {given}: write OLD=NEW, such as 'resnet18 pce=Baseline'.")
        old, new = next((pair for pair in reversed(readings) if matching(pair[0])), readings[-1])
        # One configuration may have several rows, which differ in their decoding.
        suffixes = {row.name: row.view.suffix * row.name.endswith(row.view.suffix) for row in every}
        matched = matching(old)
        if len(matched) > 1 and len({row.removesuffix(suffixes[row]) for row in matched}) == 1 and new.strip():
            found |= {row: new.strip() + suffixes[row] for row in matched}
            continue
        if len(matched) != 1 or not new.strip():
            problem = "the new name is empty" if len(matched) == 1 else f'{len(matched) or "no"} rows match "{old}"'
            raise InputError(
                f"--name: {problem}.{suggestion(old, rows)} The rows are:{listing((matched or rows)[:30])}"
            )
        found[matched[0]] = new.strip()
    return found
