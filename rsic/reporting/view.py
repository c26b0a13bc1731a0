"""What a report shows of one dataset's run or of an evaluation: its results or, while it runs, its trials so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

from rsic.data.dataset import Known, known_dataset
from rsic.evaluation.audit import FORMAT as AUDIT_FORMAT
from rsic.evaluation.rerun import resume_command, seeds_command
from rsic.evaluation.results import (
    Comparison,
    Configuration,
    Evaluation,
    Leaderboard,
    Outside,
    Results,
    Trial,
    partial_statuses,
)
from rsic.evaluation.stored_scores import StoredScores, System
from rsic.metrics.scores import references_in
from rsic.reporting.layout import Layout
from rsic.spec.expansion import Labels
from rsic.spec.registry import is_trained
from rsic.spec.settings import TrialConfig
from rsic.store import Json, Store
from rsic.store.runs import RunFolder
from rsic.sweep.examples import read_examples
from rsic.sweep.status import standings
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
    """For an evaluation, these are its run's results with the evaluation's scores and settings."""
    trials: list[ShownTrial]
    ranking: list[Configuration]
    """Unfinished configurations come last, with no scores."""
    labels: dict[str, str]
    """Each configuration's label, by its first trial."""
    audit: Json
    examples: Json = field(default_factory=dict)
    live: Json | None = None
    """What `rsic.status` returns, until the run has ended."""
    add_seeds: str | None = None
    """As in the results, but with the store's present address."""
    resume: str | None = None
    """The command that resumes the run, if it is incomplete and the store has its whole spec."""
    dataset: str = ""
    """Its name, if the run has several."""
    evaluation: Evaluation | None = None
    only: Sequence[System] | None = None
    """The systems that the user has picked for a table."""
    prefix: str = ""
    suffix: str = ""
    """In a table of several runs, each label gets the run's name before it, and may get its decoding after it."""
    layout: Layout = field(default_factory=Layout)

    @property
    def split(self) -> str:
        return "test" if "test" in self.results.signatures and not self.live else "val"

    @property
    def references(self) -> tuple[str, str]:
        """Equal for views whose scores can be compared."""
        return self.split, references_in(self.results.signatures[self.split])

    @property
    def state(self) -> str:
        return (
            self.live["status"] if self.live else "interrupted" if self.results.was_interrupted else self.results.status
        )

    @property
    def known(self) -> Known | None:
        return known_dataset(self.audit)

    @cached_property
    def ranked(self) -> list[Configuration]:
        return [row for row in self.ranking if row.is_scored]

    @property
    def chosen(self) -> Configuration | None:
        return next(iter(self.ranked), None)

    @property
    def ranked_by(self) -> str:
        return "cross-validated CIDEr" if any(row.config.get("folds") for row in self.ranking) else "validation CIDEr"

    @property
    def roles(self) -> tuple[str, str]:
        """The dataset's own names for the splits that were used for validation and for testing."""
        return self.results.spec["validate_on"], self.results.spec["test_on"]

    @cached_property
    def by_id(self) -> dict[str, ShownTrial]:
        return {trial.id: trial for trial in self.trials}

    @cached_property
    def ranks(self) -> dict[str, int]:
        """By a configuration's first trial."""
        return {row.trials[0]: rank for rank, row in enumerate(self.ranked, 1)}

    def own_name(self, system: System) -> str:
        if isinstance(system, Outside):
            return system.name
        return self.prefix + self.labels[system.trials[0]] + self.suffix * is_trained(system.config["model"])

    def label(self, system: System) -> str:
        return self.layout.names.get(own := self.own_name(system), own)

    def control_of(self, comparison: Comparison) -> Configuration | None:
        return self._by_first_trial[comparison.control[0]] if comparison.control else None

    @cached_property
    def _by_first_trial(self) -> dict[str, Configuration]:
        return {row.trials[0]: row for row in self.ranking}


def read_trial(store: Store, key: str, _epochs: int) -> Json:
    """The trial's number of epochs so far is an argument, so that the dashboard can cache by it."""
    stored = read_trial_json(store, key) or {}
    return {name: stored[name] for name in ("config", "history", "best_epoch", "first_stage") if stored}


def view_of_run(folder: RunFolder, results: Results, status: Json | None = None, read: ReadTrial = read_trial) -> View:
    audit = folder.store.read_record(folder.file("audit.json"), AUDIT_FORMAT) or {}
    resume = None if results.status == "complete" else resume_command(folder)
    if status and results.status == "running":
        trials = [_live_trial(row, folder.store, read) for row in status["trials"]]
        return View(results, trials, *_live_ranking(status["trials"], trials), audit, live=status, resume=resume)
    examples, command = read_examples(folder, results), seeds_command(folder, results)
    return replace(_stored(results, audit), examples=examples, add_seeds=command, resume=resume)


def view_of_scores(scores: StoredScores) -> View:
    if not isinstance(evaluation := scores.results, Evaluation):
        return view_of_run(scores.run, scores.source)
    # The audit is that of the run's own dataset.
    audit = {} if evaluation.ranked_by else scores.run.store.read_record(scores.run.file("audit.json"), AUDIT_FORMAT)
    own = {each.name: getattr(evaluation, each.name) for each in fields(Leaderboard)}
    own["images"] = ({} if evaluation.ranked_by else scores.source.images) | evaluation.images
    return replace(_stored(replace(scores.source, **own, spec=scores.settings), audit or {}), evaluation=evaluation)


def _stored(results: Results, audit: Json) -> View:
    labels, of_rows = Labels(trial.config for trial in results.trials), results.labels
    hidden = partial_statuses(trial.status for trial in results.trials)
    trials = [
        ShownTrial(
            **vars(replace(trial, status=trial.status.replace("pending", "waiting"))),
            label=labels(trial.config),
            total_epochs=TrialConfig.from_dict(trial.config).stage_epochs,
            best=None if trial.status in hidden else TrialRecord(trial.id, trial.history).merit,
        )
        for trial in results.trials
    ]
    return View(
        results, trials, results.ranking, {row.trials[0]: of_rows(row.config) for row in results.ranking}, audit
    )


def _live_trial(row: Json, store: Store, read: ReadTrial) -> ShownTrial:
    stored = read(store, row["id"], row["epochs"]) if row["epochs"] else {}
    own: Json = {name: row[name] for name in ("id", "label", "status", "error", "epochs", "best")} | {"config": {}}
    trial = ShownTrial(**own | stored, total_epochs=row["of"])
    return replace(trial, history=trial.history[: trial.epochs])  # another run may have trained it further


def _live_ranking(rows: list[Json], trials: list[ShownTrial]) -> tuple[list[Configuration], dict[str, str]]:
    """The configurations that have started, in the order of `rsic status`, and their labels."""
    configs, ranking, labels = {trial.id: trial.config for trial in trials if trial.config}, [], {}
    for standing in standings(rows):
        keys = [trial["id"] for trial in standing.trials]
        if config := next((configs[key] for key in keys if key in configs), None):
            row = Configuration(
                config=TrialConfig.from_dict(config).without_seed(), status=standing.status, trials=keys
            )
            if standing.merit is not None:
                row.val, row.seeds = {"cider": standing.merit}, sum(t["best"] is not None for t in standing.trials)
            ranking.append(row)
            labels[keys[0]] = standing.label
    return ranking, labels
