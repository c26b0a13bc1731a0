"""A hyperparameter search. It samples points within a budget, and runs the grid of the spec's lists at each."""

import statistics
from collections.abc import Callable, Iterable
from functools import cached_property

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
        """For each finished point, the first seed's validation score, averaged over the point's configurations."""
        schedule, found = self._schedule, []
        for point, keys in zip(self.points, self._trials_of, strict=True):
            firsts = [key for key in keys if key in schedule.seeds_of and schedule.status[key] is not Status.SKIPPED]
            if all(schedule.status[key] not in (Status.WAITING, Status.RUNNING) for key in firsts):
                found.append((point, statistics.fmean(schedule.records[key].merit or 0 for key in firsts)))
        return found

    def summary(self) -> str:
        limits = [count(self.trials, "trial")] if self.trials else []
        limits += [f"{self.minutes:g} minutes"] if self.minutes else []
        return f"Sampling {', '.join(self.ranges)} with Optuna, for up to {' or '.join(limits)}"


def next_point(ranges: dict[str, Range], outcomes: list[tuple[Point, float]], seed: int) -> Point:
    """From Optuna's TPE. The study is built anew from the finished points, so a resumed search needs no pickle."""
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
    sampled = study.ask(space).params
    return {name: each.rounded(sampled[name]) for name, each in ranges.items()}
