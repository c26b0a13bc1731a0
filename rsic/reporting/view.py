"""What a report shows of one dataset's run: its results or, while it is running, its trials so far."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from rsic.evaluation.audit import FORMAT as AUDIT_FORMAT
from rsic.evaluation.rerun import seeds_command
from rsic.evaluation.results import (
    CombinedResults,
    Configuration,
    Results,
    Trial,
    partial_statuses,
    without_partial_scores,
)
from rsic.evaluation.results_file import read_results
from rsic.spec.expansion import Labels
from rsic.spec.settings import TrialConfig
from rsic.store import Json, Store
from rsic.store.runs import RunFolder
from rsic.sweep.examples import read_examples
from rsic.training.records import TrialRecord, read_trial_json

ReadTrial = Callable[[Store, str, int], Json]


@dataclass(kw_only=True)
class ShownTrial(Trial):
    """While the run is running, a trial that has no epoch yet has an empty `config`."""

    label: str
    total_epochs: int
    best: float | None
    """Its best validation or cross-validated CIDEr."""


@dataclass(frozen=True)
class View:
    results: Results
    trials: list[ShownTrial]
    ranking: list[Configuration]
    """Unfinished configurations come last, with no scores."""
    audit: Json
    examples: Json
    live: Json | None = None
    """What `rsic.status` returns, until the run has ended."""
    add_seeds: str | None = None
    """As in the results, but with the store's present address."""

    @property
    def split(self) -> str:
        return "test" if self.results.spec["test"] and not self.live else "val"

    @cached_property
    def ranked(self) -> list[Configuration]:
        return [row for row in self.ranking if row.val]

    @property
    def chosen(self) -> Configuration | None:
        return next(iter(self.ranked), None)

    @property
    def ranked_by(self) -> str:
        return "cross-validated CIDEr" if self.results.spec.get("folds") else "validation CIDEr"

    @property
    def roles(self) -> tuple[str, str]:
        """The dataset's own names for the splits that were used for validation and for testing."""
        return self.results.spec["validate_on"], self.results.spec["test_on"]

    @cached_property
    def labels(self) -> Labels:
        return Labels(row.config for row in self.ranking)

    @cached_property
    def by_id(self) -> dict[str, ShownTrial]:
        return {trial.id: trial for trial in self.trials}


def read_trial(store: Store, key: str, _epochs: int) -> Json:
    """The trial's number of epochs so far is an argument, so that the dashboard can cache by it."""
    stored = read_trial_json(store, key) or {}
    return {name: stored[name] for name in ("config", "history", "best_epoch", "first_stage") if stored}


def views_of(folder: RunFolder, status: Json | None = None, read: ReadTrial = read_trial) -> dict[str, View]:
    """A view for each dataset, or none if the run has not begun. A single dataset has the key ""."""
    results = read_results(folder)
    if isinstance(results, CombinedResults):
        return {
            name: view
            for name, part in results.folders(folder).items()
            for view in views_of(part, status and _status_of_dataset(status, name), read).values()
        }
    if not results:
        return {}
    audit = folder.store.read_record(folder.file("audit.json"), AUDIT_FORMAT) or {}
    if status and results.status == "running":
        trials = [_live_trial(row, folder.store, read) for row in status["trials"]]
        return {"": View(results, trials, _live_ranking(trials, results.spec), audit, {}, status)}
    examples, command = read_examples(folder, results), seeds_command(folder, results)
    return {"": View(results, _stored_trials(results.trials), results.ranking, audit, examples, add_seeds=command)}


def _status_of_dataset(status: Json, name: str) -> Json:
    rows = (row for row in status["trials"] if row["label"].startswith(f"{name}: "))
    return status | {"trials": [row | {"label": row["label"].removeprefix(f"{name}: ")} for row in rows]}


def _stored_trials(trials: list[Trial]) -> list[ShownTrial]:
    labels, hidden = Labels(trial.config for trial in trials), partial_statuses(trial.status for trial in trials)
    return [
        ShownTrial(
            **vars(trial),
            label=labels(trial.config),
            total_epochs=TrialConfig.from_dict(trial.config).stage_epochs,
            best=None if trial.status in hidden else TrialRecord(trial.id, trial.history).merit,
        )
        for trial in trials
    ]


def _live_trial(row: Json, store: Store, read: ReadTrial) -> ShownTrial:
    stored = read(store, row["id"], row["epochs"]) if row["epochs"] else {}
    fields: Json = {name: row[name] for name in ("id", "label", "status", "error", "epochs", "best")} | {"config": {}}
    trial = ShownTrial(**fields | stored, total_epochs=row["of"])
    return replace(trial, history=trial.history[: trial.epochs])  # another run may have trained it further


def _live_ranking(trials: list[ShownTrial], spec: Json) -> list[Configuration]:
    """Ranked by the best epoch so far, with greedy decoding."""
    groups: dict[str, list[ShownTrial]] = {}
    for trial in trials:
        if trial.config:
            groups.setdefault(repr(trial.config | {"seed": None}), []).append(trial)

    def row(seeds: list[ShownTrial]) -> Configuration:
        config = TrialConfig.from_dict(seeds[0].config)
        bests = [trial.best for trial in seeds if trial.best is not None]
        has_all_seeds = config.seed is None or len(seeds) == len(spec.get("seed", [0]))
        unfinished = (trial.status for trial in seeds if trial.status != "complete")
        return Configuration(
            config=config.without_seed(),
            status=next(unfinished, "complete" if has_all_seeds else "waiting"),
            trials=[trial.id for trial in seeds],
            seeds=len(bests),
            val={"cider": statistics.fmean(bests)} if bests else {},
        )

    return without_partial_scores(sorted(map(row, groups.values()), key=lambda each: -each.merit))
