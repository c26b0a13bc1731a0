"""Which trial runs next, and which stops.

Only first seeds compete, and the `pce` control is never stopped. A configuration's other seeds wait until its first
has survived. SCST waits for its first stage, shares its fate, and does not compete.
"""

from collections.abc import Collection, Iterator, Mapping
from enum import StrEnum

from rsic.spec import Spec
from rsic.sweep import halving
from rsic.training.record import TrialRecord
from rsic.training.task import Task


class Status(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETE = "complete"
    STOPPED = "stopped"
    FAILED = "failed"
    SKIPPED = "skipped"
    """A later seed of a stopped configuration, or its SCST."""


class Schedule:
    def __init__(
        self, spec: Spec, tasks: list[Task], records: Mapping[str, TrialRecord], stopped_before: Collection[str] = ()
    ) -> None:
        """`records` is what the store holds, and `stopped_before` the trials that this run stopped last time."""
        self._spec = spec
        self.tasks = {task.key: task for task in tasks}
        self.records = dict(records)
        self.status = dict.fromkeys(self.tasks, Status.WAITING)
        self.errors: dict[str, str] = {}
        self.seeds_of: dict[str, list[str]] = {}
        """For the first seed of each configuration, the keys of all its seeds."""
        firsts: dict[str, str] = {}
        self._first_of = {}
        for task in tasks:
            first = self._first_of[task.key] = firsts.setdefault(repr(task.config.without_seed()), task.key)
            self.seeds_of.setdefault(first, []).append(task.key)
        self._competitors = {key for key in self.seeds_of if self.tasks[key].config.is_trained}
        self._second_stages: dict[str, list[str]] = {}
        for task in tasks:
            if task.first_stage:
                self._competitors.discard(task.key)
                self._second_stages.setdefault(task.first_stage, []).append(task.key)
        # Controls go first, to set the bar for the rest.
        self._order = sorted(
            self.tasks, key=lambda k: (k not in self._competitors, not self.tasks[k].config.is_control)
        )
        for key in self._order:
            if self.status[key] is Status.WAITING:
                self._judge(key, key in stopped_before)

    def having(self, *statuses: Status) -> list[str]:
        return [key for key, status in self.status.items() if status in statuses]

    def start_next(self) -> Task | None:
        """The next trial, or None if none can start yet."""
        for key in self._order:
            first, stage = self._first_of[key], self.tasks[key].first_stage
            is_undecided = self._rungs(first) and self.status[first] in (Status.WAITING, Status.RUNNING)
            is_ready = (key == first or not is_undecided) and (not stage or self.status[stage] is Status.COMPLETE)
            if self.status[key] is Status.WAITING and is_ready:
                self.status[key] = Status.RUNNING
                return self.tasks[key]
        return None

    def report(self, record: TrialRecord) -> Status:
        self.records[record.key] = record
        self._judge(record.key)
        return self.status[record.key]

    def fail(self, key: str, error: str) -> None:
        self.status[key], self.errors[key] = Status.FAILED, error
        for later in self._second_stages.get(key, []):
            if self.status[later] is Status.WAITING:
                self.fail(later, "its first stage failed.")

    def _judge(self, key: str, was_stopped: bool = False) -> None:
        curve = self.records[key].curve
        if len(curve) >= self.tasks[key].config.stage_epochs:
            self.status[key] = Status.COMPLETE
        elif len(curve) in self._rungs(key):
            # Later trials move the median. An earlier stop stands for as long as any rival was ahead.
            stands = was_stopped and any(s > max(curve) for s in halving.standings(self._rivals(key), len(curve)))
            if stands or halving.is_behind(curve, self._rivals(key)):
                later = [stage for seed in self.seeds_of[key] for stage in self._second_stages.get(seed, [])]
                self.status |= dict.fromkeys([*self.seeds_of[key], *later], Status.SKIPPED) | {key: Status.STOPPED}

    def _rivals(self, key: str) -> Iterator[list[float]]:
        return (self.records[first].curve for first in self._competitors if first != key)

    def _rungs(self, key: str) -> list[int]:
        config = self.tasks[key].config
        competes = self._spec.early_stopping == "asha" and key in self._competitors and not config.is_control
        return halving.rungs(config.stage_epochs, self._spec.grace_epochs) if competes else []
