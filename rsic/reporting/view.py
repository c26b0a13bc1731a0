"""One dataset's run as a report shows it: its results or, until it has them, its trials so far."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from rsic.config import TrialConfig
from rsic.store import Json, Store
from rsic.sweep import audits, examples
from rsic.sweep.labels import Labels
from rsic.sweep.run_folder import RunFolder
from rsic.training import record
from rsic.training.record import TrialRecord

ReadTrial = Callable[[str, int], Json]
"""From a trial's id and its epochs so far to its `trial.json`."""


@dataclass(frozen=True)
class View:
    results: Json
    trials: list[Json]
    """As in the results. Until those are scored, one with no epoch yet has no `config`."""
    ranking: list[Json]
    audit: Json
    examples: Json
    standing: Json | None
    """What `rsic.status` gives, for as long as the run has not ended."""

    @property
    def split(self) -> str:
        """The one whose scores are shown."""
        return "test" if self.results["spec"].get("test", True) and not self.standing else "val"

    @property
    def chosen(self) -> Json | None:
        return self.ranking[0] if self.ranking and self.ranking[0]["val"] else None

    @property
    def ranked_by(self) -> str:
        return "cross-validated CIDEr" if self.results["spec"].get("folds") else "validation CIDEr"

    @property
    def roles(self) -> tuple[str, str]:
        """The dataset's own names for the splits that chose and that tested."""
        return self.results["spec"].get("validate_on", "val"), self.results["spec"].get("test_on", "test")

    @cached_property
    def labels(self) -> Labels:
        return Labels(row["config"] for row in self.ranking)

    @cached_property
    def by_id(self) -> dict[str, Json]:
        return {trial["id"]: trial for trial in self.trials}


def merit(row: Json) -> float | None:
    """What a row of the ranking is ranked by."""
    return row.get("folds_cider", row["val"].get("cider"))


def views_of(folder: RunFolder, standing: Json | None = None, read_trial: ReadTrial | None = None) -> dict[str, View]:
    """By dataset; a run with one has the key "". A run that has not begun has none."""
    results = folder.read_results()
    if not results:
        return {}
    if "datasets" not in results:
        return {"": _view(folder, results, standing, read_trial or trial_reader(folder.store))}
    return {
        name: view
        for name, part in folder.parts(results).items()
        for view in views_of(part, standing and _of_dataset(standing, name), read_trial).values()
    }


def trial_reader(store: Store) -> ReadTrial:
    def read(key: str, _epochs: int) -> Json:
        stored = store.read_record(TrialRecord(key).file("trial.json"), record.FORMAT) or {}
        return {name: value for name, value in stored.items() if name != "vocabulary"}

    return read


def _of_dataset(standing: Json, name: str) -> Json:
    rows = (row for row in standing["trials"] if row["label"].startswith(f"{name}: "))
    return standing | {"trials": [row | {"label": row["label"].removeprefix(f"{name}: ")} for row in rows]}


def _view(folder: RunFolder, results: Json, standing: Json | None, read_trial: ReadTrial) -> View:
    audit = folder.store.read_record(folder.file("audit.json"), audits.FORMAT) or {}
    if standing and results["status"] == "running":
        trials = [_so_far(row, read_trial) for row in standing["trials"]]
        return View(results, trials, _provisional_ranking(trials), audit, {}, standing)
    labels = Labels(trial["config"] for trial in results["trials"])
    trials = [
        trial
        | {"label": labels(trial["config"]), "of": TrialConfig(**trial["config"]).stage_epochs}
        | {"best": TrialRecord(trial["id"], trial["history"]).merit}
        for trial in results["trials"]
    ]
    return View(results, trials, results["ranking"], audit, examples.read_examples(folder, results), None)


def _so_far(row: Json, read_trial: ReadTrial) -> Json:
    stored = read_trial(row["id"], row["epochs"]) if row["epochs"] else {}
    known = {name: stored.get(name) for name in ("config", "best_epoch", "first_stage")}
    # Another run may have trained it further.
    return row | known | {"history": stored.get("history", [])[: row["epochs"]]}


def _provisional_ranking(trials: list[Json]) -> list[Json]:
    """By the best epoch so far, decoded greedily."""
    groups: dict[str, list[Json]] = {}
    for trial in trials:
        if trial["config"] and trial["best"] is not None:
            groups.setdefault(repr(trial["config"] | {"seed": None}), []).append(trial)
    rows = [
        {"config": TrialConfig(**seeds[0]["config"]).without_seed(), "status": seeds[0]["status"]}
        | {"trials": [trial["id"] for trial in seeds], "seeds": len(seeds), "test": {}, "intervals": {}}
        | {"val": {"cider": statistics.fmean(trial["best"] for trial in seeds)}}
        for seeds in groups.values()
    ]
    return sorted(rows, key=lambda row: -row["val"]["cider"])
