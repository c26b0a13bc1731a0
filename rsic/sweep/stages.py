"""A sweep in progress: what the store already holds for it, and the stages that compute the rest."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from functools import partial

from rsic.errors import count
from rsic.evaluation.results_file import checked_results
from rsic.evaluation.scoreboard import Scoreboard, kept_first_stages
from rsic.jobs import Executor, Job, Outcome, Slots, Work
from rsic.metrics.external import ExternalMetrics
from rsic.progress import Progress
from rsic.spec.expansion import MOST_TRIALS
from rsic.store import Json
from rsic.store.lease import Lease
from rsic.store.runs import RunFolder
from rsic.sweep.plan import Plan
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.search import Search
from rsic.sweep.time_left import Pace
from rsic.training.groups import TrainingGroup
from rsic.training.jobs import Captioning, Captions
from rsic.training.records import Task, TrialRecord
from rsic.vision.features import has_manifest

_ENDED = Status.COMPLETE, Status.STOPPED


class Clock:
    """The seconds of each stage, over all attempts of a run."""

    def __init__(self, earlier: dict[str, float]) -> None:
        self._spent = dict.fromkeys(("features", "trials", "evaluation"), 0.0) | earlier
        self._started: dict[str, tuple[float, float]] = {}
        self.has_run = False

    @contextmanager
    def timing(self, stage: str, share: float = 1.0) -> Iterator[None]:
        """Runs that share a stage each count a share of its time."""
        self._started[stage], self.has_run = (time.perf_counter(), share), True
        try:
            yield
        finally:
            self._spent[stage] = self.seconds()[stage]
            del self._started[stage]

    def seconds(self) -> dict[str, float]:
        running = {
            stage: share * (time.perf_counter() - start) for stage, (start, share) in list(self._started.items())
        }
        return {stage: spent + running.get(stage, 0) for stage, spent in self._spent.items()}


def run_sweeps(sweeps: Sequence["Sweep"], executor: Executor) -> None:
    """The stages, in order. On a cluster, a trial starts as soon as its own features are stored."""
    unfinished = []
    for sweep in sweeps:
        sweep.plan.splits["train"].write(sweep.plan.store)
        if sweep.has_work():
            unfinished.append(sweep)
        else:
            sweep.progress.stage("Every trial is already stored")
    if unfinished:
        executor.extract_and_train(unfinished)
    for sweep in unfinished:
        sweep.caption(executor)


class Sweep:
    def __init__(self, plan: Plan, progress: Progress | None = None) -> None:
        """Resume from the store. This writes nothing."""
        self.plan, self.progress = plan, progress or Progress()
        self.folder = RunFolder(plan.store, plan.spec.name)
        earlier = checked_results(self.folder) or {}
        self.replaces_results = bool(earlier) and earlier["fingerprint"] != plan.fingerprint
        resumed = {} if self.replaces_results else earlier
        self.was_complete = resumed.get("status") == "complete"
        # After a kill, status.json is newer than results.json.
        last = self.folder.read_status() or {}
        stopped = {t["id"] for each in (earlier, last) for t in each.get("trials", []) if t["status"] == Status.STOPPED}
        last = last if last.get("fingerprint") == plan.fingerprint else {}
        latest = last if last and resumed.get("status", "running") == "running" else resumed
        self.started: float = last.get("started", time.time())
        self.clock, self.work = Clock(latest.get("seconds", {})), Work(**latest.get("work", {}))

        tasks = [] if plan.spec.ranges else plan.tasks
        records = {task.key: TrialRecord.to_resume(plan.store, task) for task in tasks}
        captions = sum(map(len, plan.splits["train"].captions))
        self.schedule = Schedule(plan.spec, tasks, records, stopped, captions)
        self.search = Search(plan, self.schedule, lambda: self.clock.seconds()["trials"])
        self.search.add(latest.get("draws", []), stopped)
        self._pace = Pace(self.schedule, self.search, lambda: self.clock.seconds()["trials"])
        self._captions: dict[tuple[str, int], Captions] = {}
        """By trial and best epoch, since a stopped control may resume."""
        self._extracted: set[str] = set()
        """The `vision` of the trials that no longer wait for features."""

    @classmethod
    def claim(cls, plan: Plan, lease: Lease, progress: Progress) -> "Sweep":
        """Wait until no other process computes what this sweep lacks. Then read the store, which may have it now."""
        lease.wait_to_claim(lambda: cls(plan).missing(), progress.stage)
        sweep = cls(plan, progress)
        lacking = [key for job in plan.feature_jobs() for key in job.missing()]
        if any(sweep.was_complete or has_manifest(plan.store, key) for key in lacking):
            progress.note("the store has lost some of this run's features, so they are extracted again.")
        for key, record in sweep.schedule.records.items():
            record.check_if_touched(plan.store)
            if record.was_lost:
                label = sweep.schedule.label(key)
                progress.note(f"{label} (trials/{key}) has lost its weights, so it trains again from the start.")
        return sweep

    def run(self, executor: Executor) -> None:
        run_sweeps([self], executor)

    def extract(self, executor: Executor) -> None:
        def run(visions: list[str], jobs: list[Job]) -> None:
            for job in jobs:
                executor.run(job, self.work, self.progress)
            self._extracted.update(visions)

        with self.clock.timing("features"):
            executor.side_by_side([partial(run, *chain) for chain in self.plan.chains()])

    def caption(self, executor: Executor) -> None:
        self.progress.stage("Captioning with each trial's best epoch")
        with self.clock.timing("evaluation"):
            for key, outcome in executor.run_each(self.uncaptioned(), self.schedule.label):
                if outcome.error:
                    self.fail(key, f"evaluation failed: {outcome.error}", outcome.trace)
        self.progress.stage("Scoring the captions and the baselines")

    def has_trials(self) -> bool:
        return bool(self.schedule.having(Status.WAITING)) or self.search.is_open()

    def has_work(self) -> bool:
        return bool(self.uncaptioned() or self.has_trials() or self.plan.lacks_features())

    def missing(self) -> set[str]:
        """The keys of what this run has yet to store. Two searches of one fingerprint would sample the same points."""
        features = (key for job in self.plan.feature_jobs() for key in job.missing())
        return {*features, *[self.plan.fingerprint] * self.search.is_open(), *self.schedule.having(Status.WAITING)}

    def needs_workers(self) -> bool:
        jobs = [*self.plan.feature_jobs(), *self.uncaptioned().values()]
        return any(not job.is_light and job.missing() for job in jobs) or self.has_heavy_trials()

    def has_heavy_trials(self) -> bool:
        waiting = [self.schedule.tasks[key] for key in self.schedule.having(Status.WAITING)]
        return not all(task.is_light for task in waiting + self.plan.tasks * self.search.is_open())

    def most_at_once(self, slots: Slots) -> int:
        """How many groups of trials could run side by side, given the room. SCST runs after its first stage."""
        second = sum(bool(self.schedule.tasks[key].first_stage) for key in self.schedule.having(Status.WAITING))
        unsampled = (self.search.trials or MOST_TRIALS) - len(self.schedule.tasks) if self.search.is_open() else 0
        return max(second, len(self.schedule.group_sizes(slots)) - second) + unsampled

    def captions(self, key: str) -> Captions | None:
        """The stored captions of a trial's best epoch. They are read once, as a bucket answers slowly."""
        place = key, self.schedule.records[key].best_epoch
        if place not in self._captions and (stored := self.captioning(key).stored()):
            self._captions[place] = stored
        return self._captions.get(place)

    def uncaptioned(self) -> dict[str, Captioning]:
        return {key: self.captioning(key) for key in self.schedule.having(*_ENDED) if not self.captions(key)}

    def scoreboard(self, external: ExternalMetrics) -> Scoreboard:
        # Without the features, the baselines and the saved model could not be made.
        ended = [] if self.plan.lacks_features() else self.schedule.having(*_ENDED)
        captions = {key: stored for key in ended if (stored := self.captions(key))}
        held_out, tasks = self.plan.held_out, self.schedule.tasks.values()
        typed = {task.key for task in tasks if task.config.is_typed}
        return Scoreboard(held_out, captions, external, kept_first_stages(held_out, tasks, captions), typed)

    def captioning(self, key: str) -> Captioning:
        return self.plan.training_data.captioning(self.schedule.tasks[key], self.schedule.records[key])

    def status(self) -> Json:
        """The contents of `status.json`."""
        run = {"name": self.plan.spec.name, "fingerprint": self.plan.fingerprint, "started": self.started}
        spent = {"seconds": self.clock.seconds(), "work": asdict(self.work), "draws": list(self.search.points)}
        return run | spent | {"progress": self._pace.estimate(), "trials": self.schedule.rows()}

    # An executor calls the rest while it trains: see `rsic.jobs.Trials`.

    def training(self, share: float = 1.0) -> AbstractContextManager[None]:
        return self.clock.timing("trials", share)

    def announce(self, at_once: int, cores: int, slots: Slots) -> None:
        if self.search.is_open():
            self.progress.stage(self.search.summary())
        sizes = self.schedule.group_sizes(slots)
        trials = "the sampled configurations" if self.schedule.is_search else count(sum(sizes), "trial")
        trials += f" in {count(len(sizes), 'group')}" * (len(sizes) < sum(sizes))
        self.progress.stage(f"Training {trials}, up to {at_once} at a time" + f", on {cores} cores each" * (cores > 1))
        self.progress.trials(self.schedule.rows)

    def can_start(self) -> bool:
        return any(map(self._has_features, self.schedule.ready())) or self._may_sample()

    def next_tasks(self, slots: Slots, only_light: bool = False) -> list[Task]:
        return self.schedule.start_next(
            slots, lambda task: self._has_features(task) and (task.is_light or not only_light)
        )

    def start_next(self, slots: Slots, only_light: bool = False) -> TrainingGroup | None:
        if not (tasks := self.next_tasks(slots, only_light)):
            return None
        self.schedule.placed.update(task.key for task in tasks)
        return TrainingGroup(self.plan.training_data, tasks, [self.schedule.records[task.key].epochs for task in tasks])

    def _has_features(self, task: Task) -> bool:
        return task.config.vision in self._extracted

    def _may_sample(self) -> bool:
        return self.search.is_open() and self._extracted >= self.plan.features.keys()

    def sample(self) -> bool:
        if not self._may_sample():
            return False
        self.search.sample()
        self.progress.save_status()  # or a killed driver might sample another point, and lose this one's epochs
        return True

    def report(self, outcomes: Mapping[str, Outcome]) -> bool:
        for key, outcome in outcomes.items():
            if outcome.note:
                self.progress.note(outcome.note)
            if outcome.error:
                self._report_error(key, outcome.error, outcome.trace)
            else:
                self.work.ran_on(outcome.processor)
        trained = {key: outcome.result for key, outcome in outcomes.items() if not outcome.error}
        self._pace.count(trained.values())
        running = self.schedule.advance(list(trained.values()))
        if any(self.schedule.status[key] is Status.STOPPED for key in trained):
            self.progress.save_status()
        for key in trained:
            self.progress.trials(self.schedule.rows, self.schedule.epoch_line(key))
        return bool(running)

    def _report_error(self, key: str, error: str, trace: str) -> None:
        task = self.schedule.tasks[key]
        record = TrialRecord.to_resume(self.plan.store, task)
        if is_trained := record.is_complete(task.config):
            self.schedule.report(record)
        self.fail(key, "evaluation failed: " * is_trained + error, trace)

    def lose(self, keys: Sequence[str]) -> None:
        """The process of these trials has died."""
        for key in keys:
            if self.schedule.lose(key):
                self.progress.note(f"the process of {self.schedule.label(key)} died. It resumes from its last epoch.")
            else:
                self.fail(key, self.schedule.errors[key])

    def time_out(self, keys: Sequence[str], was_fused: bool) -> None:
        if was_fused:
            self.progress.note("an epoch of fused trials took too long, so each trains alone, within its own limit.")
            return self.schedule.queue_again(keys, alone=True)
        for key in keys:
            self.fail(
                key,
                f"epoch {self.schedule.records[key].epochs + 1} took longer than epoch_timeout_minutes "
                f"({self.plan.spec.epoch_timeout_minutes:g}). If the trial was only slow, raise that limit and run "
                "the same command to resume.",
            )

    def fail(self, key: str, error: str, trace: str = "") -> None:
        self.schedule.fail(key, error)
        self.progress.log(f"{self.schedule.label(key)} failed: {error}\n{trace}".rstrip())
        self.progress.trials(self.schedule.rows, self.schedule.epoch_line(key))
