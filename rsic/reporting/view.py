"""One dataset's run as a report shows it: its results or, until it has them, its trials so far."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from rsic.evaluation.audit import FORMAT as AUDIT_FORMAT
from rsic.evaluation.ranking import as_shown, without_partial_bests, without_partial_scores
from rsic.evaluation.rerun import seeds_command
from rsic.spec.labels import Labels
from rsic.spec.settings import TrialConfig
from rsic.store import Json, Store
from rsic.store.runs import RunFolder
from rsic.sweep import examples
from rsic.training.records import FORMAT as TRIAL_FORMAT
from rsic.training.records import TrialRecord

ReadTrial = Callable[[str, int], Json]
"""From a trial's id and its epochs so far to its `trial.json`."""


@dataclass(frozen=True)
class View:
    results: Json
    trials: list[Json]
    """As in the results. Until those are scored, one with no epoch yet has no `config`."""
    ranking: list[Json]
    """Unfinished configurations come last, with no scores."""
    audit: Json
    examples: Json
    standing: Json | None
    """What `rsic.status` gives, for as long as the run has not ended."""
    add_seeds: str | None = None
    """The command, if one seed keeps a verdict back."""

    @property
    def split(self) -> str:
        """The one whose scores are shown."""
        return "test" if self.results["spec"].get("test", True) and not self.standing else "val"

    @cached_property
    def ranked(self) -> list[Json]:
        """The configurations that may be compared."""
        return [row for row in self.ranking if row["val"]]

    @property
    def chosen(self) -> Json | None:
        return next(iter(self.ranked), None)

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
        stored = store.read_record(TrialRecord(key).file("trial.json"), TRIAL_FORMAT) or {}
        return {name: value for name, value in stored.items() if name != "vocabulary"}

    return read


def _of_dataset(standing: Json, name: str) -> Json:
    rows = (row for row in standing["trials"] if row["label"].startswith(f"{name}: "))
    return standing | {"trials": [row | {"label": row["label"].removeprefix(f"{name}: ")} for row in rows]}


def _view(folder: RunFolder, results: Json, standing: Json | None, read_trial: ReadTrial) -> View:
    audit = folder.store.read_record(folder.file("audit.json"), AUDIT_FORMAT) or {}
    if standing and results["status"] == "running":
        trials = [_so_far(row, read_trial) for row in standing["trials"]]
        return View(results, trials, _provisional_ranking(trials, results["spec"]), audit, {}, standing)
    results = as_shown(results)
    labels = Labels(trial["config"] for trial in results["trials"])
    trials = [
        trial
        | {"label": labels(trial["config"]), "of": TrialConfig(**trial["config"]).stage_epochs}
        | {"best": TrialRecord(trial["id"], trial["history"]).merit}
        for trial in results["trials"]
    ]
    shown, command = examples.read_examples(folder, results), seeds_command(folder, results)
    return View(results, without_partial_bests(trials), results["ranking"], audit, shown, None, command)


def _so_far(row: Json, read_trial: ReadTrial) -> Json:
    stored = read_trial(row["id"], row["epochs"]) if row["epochs"] else {}
    known = {name: stored.get(name) for name in ("config", "best_epoch", "first_stage")}
    # Another run may have trained it further.
    return row | known | {"history": stored.get("history", [])[: row["epochs"]]}


def _provisional_ranking(trials: list[Json], spec: Json) -> list[Json]:
    """By the best epoch so far, decoded greedily."""
    groups: dict[str, list[Json]] = {}
    for trial in trials:
        if trial["config"]:
            groups.setdefault(repr(trial["config"] | {"seed": None}), []).append(trial)

    def row(seeds: list[Json]) -> Json:
        config, bests = TrialConfig(**seeds[0]["config"]), [t["best"] for t in seeds if t["best"] is not None]
        has_all = not config.is_trained or len(seeds) == len(spec.get("seed", [0]))
        unfinished = (trial["status"] for trial in seeds if trial["status"] != "complete")
        return (
            {"config": config.without_seed(), "status": next(unfinished, "complete" if has_all else "waiting")}
            | {"trials": [trial["id"] for trial in seeds], "seeds": len(bests), "test": {}, "intervals": {}}
            | {"val": {"cider": statistics.fmean(bests)} if bests else {}}
        )

    return without_partial_scores(sorted(map(row, groups.values()), key=lambda each: -(merit(each) or 0)))
