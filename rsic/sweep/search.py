"""A hyperparameter search. It samples points within a budget, and runs the grid of the spec's lists at each."""

import statistics
import warnings
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from rsic.errors import count
from rsic.spec.expansion import MOST_TRIALS
from rsic.spec.ranges import Point, Range
from rsic.sweep.plan import Plan
from rsic.sweep.schedule import Schedule, Status
from rsic.training.records import Task, TrialRecord

DEFAULT_TRIALS = 20
MOST_POINTS = 1_000
# A range of integers can run out of new points.
MOST_REPEATS = 25

RANDOM_POINTS = 6
FEWEST_FOR_IMPORTANCES = 10
BEST_SHARE = 0.5
"""The share of the samples that importances count as the best. Optuna's tenth is two samples of a usual search."""


class Search:
    def __init__(self, plan: Plan, schedule: Schedule, seconds: Callable[[], float]) -> None:
        """`seconds` returns the time that the run's trials have taken."""
        self._plan, self._schedule, self._seconds = plan, schedule, seconds
        self.ranges = plan.spec.ranges
        self.points: list[Point] = []
        self._trials_of: list[list[str]] = []
        self._repeats = 0
        budget = plan.spec.budget
        self.minutes = budget.minutes if budget else None
        self.trials = (budget.trials if budget else None) or (None if self.minutes else DEFAULT_TRIALS)

    @cached_property
    def _trials_per_point(self) -> int:
        """A control that uses no searched setting is shared by all points."""
        low, high = ({task.key for task in self._plan.tasks_at(end)} for end in self._plan.ends)
        return len(high - low)

    def add(self, points: Iterable[Point], stopped_before: Iterable[str] = ()) -> None:
        new: dict[str, Task] = {}
        for point in points:
            tasks = self._plan.tasks_at(point)
            unknown = {task.key: task for task in tasks if task.key not in self._schedule.tasks and task.key not in new}
            self._repeats = 0 if unknown else self._repeats + 1
            self._trials_of.append([task.key for task in tasks])
            self.points.append(point)
            new |= unknown
        records = {key: TrialRecord.to_resume(self._plan.store, task) for key, task in new.items()}
        self._schedule.add(list(new.values()), records, set(stopped_before))

    def sample(self) -> None:
        self.add([next_point(self.ranges, self.outcomes(), seed=len(self.points))])

    def is_open(self) -> bool:
        if not self.points:
            return bool(self.ranges)
        has_trials = len(self._schedule.tasks) + self._trials_per_point <= (self.trials or MOST_TRIALS)
        has_time = self.minutes is None or self._seconds() < 60 * self.minutes
        has_points = self._trials_per_point > 0 and self._repeats < MOST_REPEATS and len(self.points) < MOST_POINTS
        return has_trials and has_time and has_points

    def outcomes(self) -> list[tuple[Point, float]]:
        """For each point whose first seeds have ended, the mean of its configurations' validation scores."""
        schedule, found = self._schedule, []
        for point, keys in zip(self.points, self._trials_of, strict=True):
            firsts = [key for key in keys if key in schedule.seeds_of and schedule.status[key] is not Status.SKIPPED]
            if all(schedule.status[key] not in (Status.WAITING, Status.RUNNING) for key in firsts):
                found.append((point, statistics.fmean(map(self._merit, firsts))))
        return found

    def _merit(self, first: str) -> float:
        """The mean over a configuration's complete seeds. A stopped one has only its first seed's best epoch."""
        schedule = self._schedule
        complete = [key for key in schedule.seeds_of[first] if schedule.status[key] is Status.COMPLETE]
        return statistics.fmean(schedule.records[key].merit or 0 for key in complete or [first])

    def importances(self) -> dict[str, float] | None:
        outcomes = self.outcomes()
        is_telling = len(outcomes) >= FEWEST_FOR_IMPORTANCES and len({merit for _, merit in outcomes}) > 1
        return importances_of(self.ranges, outcomes) if len(self.ranges) > 1 and is_telling else None

    def unsampled(self) -> int:
        """How many more trials the budget of trials allows."""
        if not self.is_open():
            return 0
        room = (self.trials or MOST_TRIALS) - len(self._schedule.tasks)
        return room - room % self._trials_per_point if self.points else room

    def summary(self) -> str:
        limits = [count(self.trials, "trial")] if self.trials else []
        limits += [f"{self.minutes:g} minutes"] if self.minutes else []
        return f"Sampling {', '.join(self.ranges)} with Optuna, for up to {' or '.join(limits)}"


def next_point(ranges: dict[str, Range], outcomes: list[tuple[Point, float]], seed: int) -> Point:
    """From Optuna's TPE."""
    study, space = _study(ranges, outcomes, seed)
    sampled = study.ask(space).params
    return {name: each.rounded(sampled[name]) for name, each in ranges.items()}


def importances_of(ranges: dict[str, Range], outcomes: list[tuple[Point, float]]) -> dict[str, float]:
    """Optuna's PED-ANOVA, which asks how much the best samples differ from all in each setting. They sum to 1."""
    from optuna.exceptions import ExperimentalWarning
    from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

    with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
        evaluator = PedAnovaImportanceEvaluator(target_quantile=BEST_SHARE)
    shares = get_param_importances(_study(ranges, outcomes, 0)[0], evaluator=evaluator)
    return {name: float(share) for name, share in shares.items()}


def _study(ranges: dict[str, Range], outcomes: list[tuple[Point, float]], seed: int) -> tuple[Any, dict[str, Any]]:
    """A study and its search space. It is built anew from the finished points, so a resumed search needs no pickle."""
    import optuna
    from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

    def distribution(each: Range) -> BaseDistribution:
        if each.kind == "integers":
            return IntDistribution(int(each.low), int(each.high))
        return FloatDistribution(each.low, each.high, log=each.kind == "loguniform")

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = {name: distribution(each) for name, each in ranges.items()}
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_POINTS)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials(optuna.create_trial(params=point, distributions=space, value=cider) for point, cider in outcomes)
    return study, space
