"""How much of a sweep's training is done, and how long the rest will take at the pace so far."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable

from rsic.store import Json
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.search import Search
from rsic.training.records import TrialRecord


class Pace:
    """Work is counted in the seconds that a trial reports for an epoch, since models differ greatly in their cost."""

    def __init__(self, schedule: Schedule, search: Search, seconds: Callable[[], float]) -> None:
        """`seconds` returns the wall time that the run's trials have taken, over all attempts."""
        self._schedule, self._search, self._seconds = schedule, search, seconds
        self._earlier, self._worked = seconds(), 0.0
        self._wall_per_work: float | None = None

    def count(self, records: Iterable[TrialRecord]) -> None:
        """These trials have just finished an epoch."""
        self._worked += sum(record.history[-1]["seconds"] for record in records if record.history)
        if self._worked:
            self._wall_per_work = (self._seconds() - self._earlier) / self._worked

    def estimate(self) -> Json:
        """`share` goes from 0 to 1. `seconds_left` is None until an epoch has ended. It assumes that no trial stops."""
        done, left, trial = self._work()
        search, rate = self._search, self._wall_per_work
        whole = left + trial * search.unsampled()
        share = done / (done + whole) if done + whole else 0.0
        seconds_left = None if rate is None else rate * whole
        if search.minutes and search.is_open():  # the trials that have started run to their end
            by_time = max(60 * search.minutes - self._seconds(), (rate or 0) * left)
            seconds_left = by_time if seconds_left is None else min(seconds_left, by_time)
            share = max(share, self._seconds() / (self._seconds() + by_time))
        return {"share": share, "seconds_left": seconds_left}

    def _work(self) -> tuple[float, float, float]:
        """What is done, what the sampled trials have left, and what a whole trial takes on average."""
        schedule = self._schedule
        trials = [
            (schedule.tasks[key].config, schedule.records[key], status) for key, status in [*schedule.status.items()]
        ]
        by_kind = defaultdict(list)
        for config, record, _ in trials:
            if record.history:
                by_kind[config.model, config.scst].append(record.history[-1]["seconds"])
        usual = {kind: statistics.fmean(seconds) for kind, seconds in by_kind.items()}
        unknown = statistics.fmean(usual.values() or [1.0])
        done = left = whole = 0.0
        for config, record, status in trials:
            epoch = usual.get((config.model, config.scst), unknown)
            done, whole = done + epoch * record.epochs, whole + epoch * config.stage_epochs
            left += epoch * (config.stage_epochs - record.epochs) * (status in (Status.WAITING, Status.RUNNING))
        return done, left, whole / len(trials) if trials else unknown
