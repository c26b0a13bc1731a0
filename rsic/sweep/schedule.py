"""Which trial runs next, and which stops.

Early stopping compares only the first seed of each configuration. The other seeds wait until the first has survived.
A control is exempt while some trial that is tested against it has neither been stopped nor failed. An SCST trial waits
for its first stage, is skipped if that stops, and is never stopped itself.

The rule is asynchronous successive halving (ASHA). Unlike Ray's own scheduler it reads stored curves, so trials of an
earlier run count too.
"""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any

from rsic.evaluation.comparisons import tested_pairs
from rsic.jobs import Slots
from rsic.spec.expansion import Labels
from rsic.spec.schema import Spec
from rsic.spec.selection import is_control
from rsic.spec.settings import TrialConfig
from rsic.sweep.fusion import fusion_key, group_size
from rsic.training.records import Task, TrialRecord

MOST_DEATHS = 3

# On the curves of `make bench-stopping`, two epochs lose almost nothing, and one epoch can lose the winner.
GRACE_SHARE, LEAST_GRACE = 0.04, 2
# Scores are noise until a model has seen about as many captions as two epochs of UCM have. A smaller dataset gets
# more epochs for that, within these limits.
GRACE_CAPTIONS, MOST_EXTENDED_GRACE, MOST_EXTENDED_SHARE = 16_000, 5, 0.4


class Status(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    COMPLETE = "complete"
    STOPPED = "stopped"
    FAILED = "failed"
    SKIPPED = "skipped"
    """A later seed of a stopped configuration, or its SCST."""


_UNFINISHED, _ONE_CORE = (Status.WAITING, Status.RUNNING), Slots()


def trial_row(record: TrialRecord, config: TrialConfig, label: str, status: str, error: str | None) -> dict[str, Any]:
    """A trial's status, as `status.json` lists it."""
    last = record.history[-1] if record.history else {}
    return {
        "id": record.key,
        "label": label,
        "status": status,
        "error": error,
        "epochs": record.epochs,
        "of": config.stage_epochs,
        "loss": last.get("loss"),
        "val_cider": last.get("val_cider"),
        "best": record.merit,
    }


class Schedule:
    def __init__(
        self,
        spec: Spec,
        tasks: list[Task],
        records: Mapping[str, TrialRecord],
        stopped_before: Collection[str] = (),
        captions: float = math.inf,
    ) -> None:
        """`records` is what the store holds, and `stopped_before` the trials that this run stopped last time.

        `captions` is the number of training captions.
        """
        self._captions = captions
        self._spec, self.is_search = spec, bool(spec.ranges)
        self.tasks: dict[str, Task] = {}
        self.records: dict[str, TrialRecord] = {}
        self.status: dict[str, Status] = {}
        self.errors: dict[str, str] = {}
        self.seeds_of: dict[str, list[str]] = {}
        """For the first seed of each configuration, the keys of all its seeds."""
        self.placed: set[str] = set()
        """The running trials that have a worker. The others are handed to Ray, and wait for room."""
        self._tested_against: dict[str, list[str]] = {}
        self._firsts: dict[str, str] = {}
        self._first_of: dict[str, str] = {}
        self._competitors: set[str] = set()
        self._second_stages: dict[str, list[str]] = {}
        self._order: list[str] = []
        self._deaths: Counter[tuple[str, int]] = Counter()
        self._fusion_keys: dict[str, Hashable] = {}
        self._alone: set[str] = set()
        self._labels: dict[str, str] = {}
        self.add(tasks, records, stopped_before)

    def add(self, tasks: list[Task], records: Mapping[str, TrialRecord], stopped_before: Collection[str]) -> None:
        """`tasks` must hold all the seeds of each of its configurations."""
        for task in tasks:
            self.tasks[task.key], self.records[task.key] = task, records[task.key]
            self.status[task.key], self._fusion_keys[task.key] = Status.WAITING, fusion_key(task)
            first = self._first_of[task.key] = self._firsts.setdefault(repr(task.config.without_seed()), task.key)
            self.seeds_of.setdefault(first, []).append(task.key)
            if task.first_stage:
                self._second_stages.setdefault(task.first_stage, []).append(task.key)
                if self.status[task.first_stage] in (Status.STOPPED, Status.SKIPPED):
                    self.status[task.key] = Status.SKIPPED
                elif self.status[task.first_stage] is Status.FAILED:
                    self.fail(task.key, "its first stage failed.")
            elif first == task.key and task.config.epochs:
                self._competitors.add(first)
        # Controls go first, to set the bar for the rest.
        control = self._spec.control
        in_order = sorted(tasks, key=lambda t: (t.key not in self._competitors, not is_control(t.config, control)))
        self._order += [task.key for task in in_order]
        self._find_controls()
        for key in self._controls_last([task.key for task in tasks]):
            if self.status[key] is Status.WAITING:
                self._judge(key, key in stopped_before)
        # A stopped control resumes if a newly sampled configuration is tested against it.
        while needed := [key for key in self.having(Status.STOPPED) if self._is_exempt(key)]:
            self.status |= {each: Status.WAITING for key in needed for each in self._seeds_and_stages_of(key)}

    @cached_property
    def labels(self) -> Labels:
        """A search is labelled by the ends of its ranges, so a label stays the same while more points are sampled."""
        configs = self._spec.trials() if self.is_search else [task.config for task in self.tasks.values()]
        return Labels(config.as_dict() for config in configs)

    def label(self, key: str) -> str:
        if key not in self._labels:
            self._labels[key] = self.labels(self.tasks[key].config.as_dict())
        return self._labels[key]

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for key, status in list(self.status.items()):
            record = self.records[key]
            shown = Status.WAITING if status is Status.RUNNING and key not in self.placed else status
            rows.append(trial_row(record, self.tasks[key].config, self.label(key), shown.value, self.errors.get(key)))
        return rows

    def having(self, *statuses: Status) -> list[str]:
        return [key for key, status in self.status.items() if status in statuses]

    def epoch_line(self, key: str) -> str:
        config, record = self.tasks[key].config, self.records[key]
        last = record.history[-1] if record.history and key not in self.errors else {}
        measure = "reward" if config.first_stage else "loss"
        scores = [f"{measure} {last[measure]:.3f}"] if last.get(measure) is not None else []
        scores += [f"greedy val CIDEr {last['val_cider']:.3f}"] if last else []
        epoch = [] if config.is_zero_shot else [f"epoch {record.epochs}/{config.stage_epochs}"]
        return f"{self.label(key)}: {', '.join([*epoch, *scores, self.status[key]])}"

    def ready(self) -> list[Task]:
        """The trials that wait for no other trial, in the order in which they should start."""

        def is_ready(key: str) -> bool:
            first, stage = self._first_of[key], self.tasks[key].first_stage
            is_undecided = key != first and self._rungs(first) and self.status[first] in _UNFINISHED
            return not is_undecided and (not stage or self.status[stage] is Status.COMPLETE)

        return [self.tasks[key] for key in self._order if self.status[key] is Status.WAITING and is_ready(key)]

    def start_next(self, slots: Slots = _ONE_CORE, may_start: Callable[[Task], bool] = bool) -> list[Task]:
        """The next trial, with those that are fused with it. The list is empty if no trial can start yet."""
        if not (ready := list(filter(may_start, self.ready()))):
            return []
        peers = [task for task in ready if self._peers(task.key) == self._peers(ready[0].key)]
        trials = len(ready) + len(self.having(Status.RUNNING))
        group = peers[: group_size(self._spec, ready[0].config, slots, len(peers), trials)]
        self.status |= {task.key: Status.RUNNING for task in group}
        return group

    def group_sizes(self, slots: Slots) -> list[int]:
        """Those of the waiting trials, if they all started now."""
        waiting, sizes = self.having(Status.WAITING), []
        config_of = {self._peers(key): self.tasks[key].config for key in waiting}
        for kind, peers in Counter(map(self._peers, waiting)).items():
            while peers:
                sizes.append(group_size(self._spec, config_of[kind], slots, peers, len(waiting)))
                peers -= sizes[-1]
        return sizes

    def _peers(self, key: str) -> Hashable:
        """Equal for trials that can be fused now. A trial that may have killed its process twice is kept alone."""
        epochs = self.records[key].epochs
        return key if key in self._alone or self._deaths[key, epochs] > 1 else (self._fusion_keys[key], epochs)

    def report(self, *records: TrialRecord) -> None:
        """The members of a group are each other's rivals. A control is judged after the trials that it serves."""
        self.records |= {record.key: record for record in records}
        for key in self._controls_last([record.key for record in records]):
            self._judge(key)

    def advance(self, records: Sequence[TrialRecord]) -> list[str]:
        """Report a group's epoch, and return the members that continue in it.

        A group ends when early stopping takes a member. The others resume from their checkpoints, in new groups.
        """
        self.report(*records)
        running = [record.key for record in records if self.status[record.key] is Status.RUNNING]
        if all(self.status[record.key] is not Status.STOPPED for record in records):
            return running
        self.queue_again(running)
        return []

    def queue_again(self, keys: Collection[str], alone: bool = False) -> None:
        self.status |= dict.fromkeys(keys, Status.WAITING)
        self.placed.difference_update(keys)
        self._alone.update(keys if alone else ())

    def lose(self, key: str) -> bool:
        """Queue a trial whose process died. Machines come and go, so it gives up only after several in one epoch."""
        place = key, self.records[key].epochs
        self._deaths[place] += 1
        self.queue_again([key])
        if self._deaths[place] >= MOST_DEATHS:
            cause = f"its process died {MOST_DEATHS} times in one epoch, perhaps because it ran out of memory."
            self.fail(key, f"{cause} The same command resumes it.")
        return self.status[key] is Status.WAITING

    def fail(self, key: str, error: str) -> None:
        self.status[key], self.errors[key] = Status.FAILED, error
        for later in self._second_stages.get(key, []):
            if self.status[later] is Status.WAITING:
                self.fail(later, "its first stage failed.")

    def _judge(self, key: str, was_stopped: bool = False) -> None:
        curve = self.records[key].curve
        if self.records[key].is_complete(self.tasks[key].config):
            self.status[key] = Status.COMPLETE
        elif self._is_at_a_rung(key, was_stopped) and not self._is_exempt(key):
            rivals = self._rivals_at(key, len(curve))
            # Later trials move the median. An earlier stop remains valid if any rival was ahead.
            if rivals and max(curve) < (max(rivals) if was_stopped else statistics.median(rivals)):
                self.status |= dict.fromkeys(self._seeds_and_stages_of(key), Status.SKIPPED) | {key: Status.STOPPED}
                self.placed.discard(key)

    def _seeds_and_stages_of(self, key: str) -> list[str]:
        seeds = self.seeds_of[key]
        return [*seeds, *(stage for seed in seeds for stage in self._second_stages.get(seed, []))]

    def _find_controls(self) -> None:
        keys, self._tested_against = sorted(self.seeds_of if self._spec.control else self._competitors), {}
        for tested, control in tested_pairs([self.tasks[key].config for key in keys], self._spec.control):
            self._tested_against.setdefault(keys[control], []).append(keys[tested])

    def _controls_last(self, keys: list[str]) -> list[str]:
        """A trial that is tested against a control may be a control itself, and two may be each other's controls."""

        def depth(key: str, above: frozenset[str]) -> int:
            tested = (each for each in self._tested_against.get(key, []) if each not in above)
            return 1 + max((depth(each, above | {key}) for each in tested), default=0)

        return sorted(keys, key=lambda key: depth(key, frozenset()))

    def _is_exempt(self, key: str) -> bool:
        tested = self._tested_against.get(key, [])
        return any(self.status[each] not in (Status.STOPPED, Status.FAILED, Status.SKIPPED) for each in tested)

    def _rivals_at(self, key: str, epoch: int) -> list[float]:
        """The best score up to `epoch` of each other trial that has come that far. One epoch's score is too noisy."""
        curves = (self.records[first].curve for first in self._competitors if first != key)
        return [max(curve[:epoch]) for curve in curves if len(curve) >= epoch]

    def _is_at_a_rung(self, key: str, was_stopped: bool) -> bool:
        """A stored run keeps its stops, even if the default rungs were different when it ran."""
        keeps_stop = was_stopped and self._competes(key) and not self._spec.grace_epochs
        return (epochs := self.records[key].epochs) in self._rungs(key) or (keeps_stop and epochs > 0)

    def _competes(self, key: str) -> bool:
        return self._spec.early_stopping == "asha" and key in self._competitors

    def _rungs(self, key: str) -> list[int]:
        config, grace = self.tasks[key].config, self._spec.grace_epochs
        return rungs(config.stage_epochs, grace, config.warmup_epochs, self._captions) if self._competes(key) else []


def rungs(epochs: int, grace_epochs: int | None, warmup_epochs: float = 0, captions: float = math.inf) -> list[int]:
    """The epochs after which a trial is judged: the grace period and its doublings, short of the last epoch."""
    extended = min(GRACE_CAPTIONS / captions, MOST_EXTENDED_GRACE, MOST_EXTENDED_SHARE * epochs)
    grace = grace_epochs or math.ceil(max(GRACE_SHARE * epochs, LEAST_GRACE, extended) + warmup_epochs)
    return [rung for doublings in range(epochs.bit_length()) if (rung := grace << doublings) < epochs]
