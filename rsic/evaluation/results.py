"""The results of a run, as typed values. Field names are the keys of `results.json`; `results_file.py` stores them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from rsic.jobs import Work
from rsic.metrics.by_group import GroupScores
from rsic.metrics.scores import Scores
from rsic.metrics.significance import Intervals
from rsic.spec.expansion import Labels
from rsic.spec.settings import TrialConfig
from rsic.store import Json
from rsic.store.runs import FORMAT, RunFolder

SPLITS = ("val", "test")

Against = Literal["against_control", "against_ablation"]
COMPARISONS: tuple[Against, Against] = ("against_control", "against_ablation")


@dataclass(kw_only=True)
class Scored:
    """The scores of one system. A split that was not scored is empty, and an older run may lack a newer metric."""

    val: Scores = field(default_factory=dict)
    test: Scores = field(default_factory=dict)
    intervals: dict[str, Intervals] = field(default_factory=dict)
    captions: dict[str, dict[str, int | float]] = field(default_factory=dict)
    """For each split, the `caption_statistics` of the system's captions."""

    @property
    def is_scored(self) -> bool:
        """Another dataset may have no validation split."""
        return bool(self.val or self.test)

    def scores(self, split: str) -> Scores:
        return self.val if split == "val" else self.test

    def score(self, split: str, metric: str = "cider") -> float | None:
        value = self.scores(split).get(metric)
        return None if isinstance(value, str) else value

    def interval(self, split: str, metric: str = "cider") -> list[float] | None:
        return self.intervals.get(split, {}).get(metric)

    def statistic(self, split: str, name: str) -> float | None:
        return self.captions.get(split, {}).get(name)


@dataclass(kw_only=True)
class Trial(Scored):
    id: str
    status: str
    config: Json
    stage: str = "xe"
    """`xe` for cross entropy, `scst`, or `fit` for a model that has no epochs."""
    first_stage: str | None = None
    epochs: int = 0
    best_epoch: int | None = None
    """0 if SCST did not improve on its first stage, whose model is then scored."""
    train_seconds: float = 0.0
    history: list[Json] = field(default_factory=list)
    error: str | None = None
    predictions: str | None = None
    val_predictions: str | None = None


@dataclass
class PairedTest:
    """A difference in CIDEr on one split. If it gets no verdict, the other fields are None."""

    difference: float
    interval: list[float] | None = None
    p_value: float | None = None
    corrected_p_value: float | None = None
    verdict: str | None = None


@dataclass(kw_only=True)
class Comparison:
    """One configuration against another: a test on each split, the `reason` for no test or no verdict, or both."""

    without: str | None = None
    """What the other configuration lacks, in an ablation."""
    control: list[str] | None = None
    """The trials of the other configuration, if there is a test."""
    seeds: int | None = None
    """How many seeds of each side are tested, if one side has more."""
    val: PairedTest | None = None
    test: PairedTest | None = None
    reason: str | None = None

    def on(self, split: str) -> PairedTest | None:
        return self.val if split == "val" else self.test


@dataclass(kw_only=True)
class Tested(Scored):
    """A system that can be tested against another."""

    against_control: Comparison | None = None
    by_group: dict[str, list[GroupScores]] | None = None
    """With `group_by`, the scores of each split by group. Of the ranking, only the best and its rival have it."""

    def comparison(self, against: Against) -> Comparison | None:
        return getattr(self, against, None)


@dataclass(kw_only=True)
class Outside(Tested):
    """Another system, which is known only by its predictions."""

    name: str
    files: list[str]


@dataclass(kw_only=True)
class Configuration(Tested):
    """A row of the ranking. Its scores are means over its seeds."""

    config: Json
    status: str
    trials: list[str]
    seeds: int = 0
    """How many of its trials are scored."""
    folds_cider: float | None = None
    spread: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """For each split and metric, the standard deviation over the seeds."""
    against_ablation: Comparison | None = None

    @property
    def settings(self) -> TrialConfig:
        return TrialConfig.from_dict(self.config)

    @property
    def is_finished(self) -> bool:
        return self.status == "complete" and self.seeds == len(self.trials)

    @property
    def merit(self) -> float:
        """What ranks it: its cross-validated CIDEr if it has one, or else its validation CIDEr."""
        return (self.score("val") or 0.0) if self.folds_cider is None else self.folds_cider

    def deviation(self, split: str, metric: str = "cider") -> float | None:
        return self.spread.get(split, {}).get(metric)


@dataclass(kw_only=True)
class Baseline(Scored):
    name: str
    """`constant`, which has a `caption`; `nearest`, which has a `backbone`; or `reference`."""
    signatures: dict[str, str]
    caption: str | None = None
    backbone: str | None = None
    reason: str | None = None
    """Why a split has no scores."""


@dataclass
class Best:
    trial: str
    path: str
    """Of the saved model, within the run's folder."""


@dataclass(kw_only=True)
class Leaderboard:
    """What a run and a later evaluation of it have in common."""

    name: str = ""
    ranking: list[Configuration]
    trials: list[Trial]
    baselines: list[Baseline]
    outside: list[Outside] = field(default_factory=list)
    signatures: dict[str, str]
    images: dict[str, int] = field(default_factory=dict)
    groups: dict[str, int] = field(default_factory=dict)
    """The number of groups in each split that has fewer groups than images."""
    cut_captions: dict[str, int] | None = None
    skipped_images: dict[str, int] = field(default_factory=dict)
    """With `skip_bad_images`, the number of missing or unreadable images in each split that has any."""
    add_seeds: str | None = None
    """The command that adds seeds, if a comparison has no verdict because it has one seed."""

    @property
    def trial_by_id(self) -> dict[str, Trial]:
        return {trial.id: trial for trial in self.trials}

    @property
    def labels(self) -> Labels:
        """For the configurations, so they show no seed."""
        return Labels(row.config for row in self.ranking)

    def baseline(self, name: str) -> Baseline:
        return next(baseline for baseline in self.baselines if baseline.name == name)


@dataclass(kw_only=True)
class Results(Leaderboard):
    """A run on one dataset."""

    format: int = FORMAT
    status: str
    seconds: dict[str, float]
    work: Work
    draws: list[Json]
    """The configurations that a search has sampled."""
    importances: dict[str, float] | None = None
    """Each searched setting's share of the effect on the search's objective, if there are enough samples."""
    best: Best | None
    skipped: list[Json]
    indexes: list[Json]
    splits_drawn: bool
    audit: str = "audit.json"
    spec: Json
    inputs: Json
    versions: dict[str, str]
    fingerprint: str
    salt: str

    @property
    def was_interrupted(self) -> bool:
        """Otherwise an incomplete run has ended by itself, with failed trials."""
        statuses = {trial.status for trial in self.trials}
        return self.status == "incomplete" and ("pending" in statuses or "failed" not in statuses)


@dataclass(kw_only=True)
class Evaluation(Leaderboard):
    format: int = FORMAT
    settings: Json
    features: dict[str, dict[str, str]]
    ranked_by: str | None = None
    """Set on another dataset, where the ranking keeps the order of the source run."""
    left_out: dict[str, int] | None = None
    """On another dataset, how many images of each split are left out because the models were trained on them."""


@dataclass
class DatasetRun:
    """The run of one of several datasets. Until it has results, only its name is known."""

    run: str
    best: Best | None = None
    images: dict[str, int] | None = None
    signatures: dict[str, str] | None = None
    fingerprint: str | None = None


@dataclass(kw_only=True)
class CombinedResults:
    """A run on several datasets. It gathers the results of one run for each dataset."""

    format: int = FORMAT
    name: str
    status: str
    seconds: dict[str, float]
    best: None = None
    datasets: dict[str, DatasetRun]
    ranking: list[Configuration]
    trials: list[Trial]
    fingerprint: str

    def folders(self, own: RunFolder) -> dict[str, RunFolder]:
        return {name: RunFolder(own.store, dataset.run) for name, dataset in self.datasets.items()}


def rival_of(ranking: Sequence[Configuration]) -> Configuration | None:
    """The control of the first configuration or, if it is a control itself, the best that is tested against it."""
    own = ranking[0].against_control.control if ranking[0].against_control else None
    for row in ranking[1:]:
        if row.trials == own or (not own and row.against_control and row.against_control.control == ranking[0].trials):
            return row
    return None


def without_partial_scores(ranking: Sequence[Configuration]) -> list[Configuration]:
    """Hide the scores of unfinished configurations, which would look worse than they are. Unscored rows go last.

    Until some configuration has finished, only the stopped ones lose their scores.
    """
    has_finished = any(row.is_finished for row in ranking)

    def shown(row: Configuration) -> Configuration:
        if row.is_finished or not (has_finished or row.status == "stopped"):
            return row
        return replace(row, **vars(Scored()), spread={}, folds_cider=None)

    return sorted(map(shown, ranking), key=lambda row: not row.is_scored)


def partial_statuses(statuses: Iterable[str]) -> tuple[str, ...]:
    """Among trials with these statuses, which show no score. A running trial keeps its score, to show progress."""
    return ("stopped", "failed", "waiting", "pending") if "complete" in statuses else ("stopped", "failed")


def without_partial_bests(trials: Iterable[Json]) -> list[Json]:
    rows = list(trials)
    hidden = partial_statuses(row["status"] for row in rows)
    return [row | {"best": None, "val_cider": None} if row["status"] in hidden else row for row in rows]
