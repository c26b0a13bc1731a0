"""A sweep in progress: what the store already holds for it, and the stages that compute the rest."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

from rsic.errors import count
from rsic.evaluation.results_file import checked_results
from rsic.evaluation.scoreboard import Scoreboard, kept_first_stages
from rsic.jobs import Executor, Outcome, Work
from rsic.metrics.external import ExternalMetrics
from rsic.progress import Progress
from rsic.spec.expansion import MOST_TRIALS
from rsic.store import Json
from rsic.store.lease import Lease
from rsic.store.runs import RunFolder
from rsic.sweep.plan import Plan
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.search import Search
from rsic.training.jobs import Captioning, Captions, Training
from rsic.training.records import TrialRecord
from rsic.vision.features import has_manifest

_ENDED = Status.COMPLETE, Status.STOPPED


class Clock:
    """The seconds of each stage, over all attempts of a run."""

    def __init__(self, earlier: dict[str, float]) -> None:
        self._spent = dict.fromkeys(("features", "trials", "evaluation"), 0.0) | earlier
        self._started: dict[str, float] = {}
        self.has_run = False

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        self._started[stage], self.has_run = time.perf_counter(), True
        try:
            yield
        finally:
            self._spent[stage] += time.perf_counter() - self._started.pop(stage)

    def seconds(self) -> dict[str, float]:
        now = time.perf_counter()
        return {stage: spent + (now - self._started.get(stage, now)) for stage, spent in self._spent.items()}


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
        self.schedule = Schedule(plan.spec, tasks, records, stopped)
        self.search = Search(plan, self.schedule, lambda: self.clock.seconds()["trials"])
        self.search.add(latest.get("draws", []), stopped)
        self._captions: dict[tuple[str, int], Captions] = {}
        """By trial and best epoch, since a stopped control may resume."""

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
        """The stages, in order. They never overlap, so Ray Data and Ray Tune never compete for cores."""
        self.plan.splits["train"].write(self.plan.store)
        if not self.has_work():
            self.progress.stage("Every trial is already stored")
            return
        with self.clock.timing("features"):
            for job in [*self.plan.feature_jobs(), *self.plan.lookups()]:
                executor.run(job, self.work)
        if self.schedule.having(Status.WAITING) or self.search.is_open():
            with self.clock.timing("trials"):
                executor.train(self)
        self.progress.stage("Captioning with each trial's best epoch")
        with self.clock.timing("evaluation"):
            for key, outcome in executor.run_each(self.uncaptioned()):
                if outcome.error:
                    self.fail(key, f"evaluation failed: {outcome.error}", outcome.trace)
        self.progress.stage("Scoring the captions and the baselines")

    def has_work(self) -> bool:
        has_trials = self.uncaptioned() or self.schedule.having(Status.WAITING) or self.search.is_open()
        return bool(has_trials or self.plan.lacks_features())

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

    def most_at_once(self) -> int:
        """How many trials could run side by side, given the room. SCST runs after its first stage."""
        stages = Counter(bool(self.schedule.tasks[key].first_stage) for key in self.schedule.having(Status.WAITING))
        unsampled = (self.search.trials or MOST_TRIALS) - len(self.schedule.tasks) if self.search.is_open() else 0
        return max(stages.values(), default=0) + unsampled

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
        return run | spent | {"trials": self.schedule.rows()}

    # An executor calls the rest while it trains: see `rsic.jobs.Trials`.

    def announce(self, at_once: int, cores: int) -> None:
        if self.search.is_open():
            self.progress.stage(self.search.summary())
        waiting = count(len(self.schedule.having(Status.WAITING)), "trial")
        trials = "the sampled configurations" if self.schedule.is_search else waiting
        self.progress.stage(f"Training {trials}, up to {at_once} at a time" + f", on {cores} cores each" * (cores > 1))
        self.progress.trials(self.schedule.rows)

    def start_next(self, only_light: bool = False) -> tuple[str, Training] | None:
        if not (task := self.schedule.start_next(only_light)):
            return None
        self.schedule.placed.add(task.key)
        return task.key, Training(self.plan.training_data, task, self.schedule.records[task.key].epochs)

    def sample(self) -> bool:
        if not self.search.is_open():
            return False
        self.search.sample()
        self.progress.save_status()  # or a killed driver might sample another point, and lose this one's epochs
        return True

    def report(self, key: str, outcome: Outcome) -> bool:
        if outcome.error:
            task = self.schedule.tasks[key]
            record = TrialRecord.to_resume(self.plan.store, task)
            if is_trained := record.is_complete(task.config):
                self.schedule.report(record)
            self.fail(key, "evaluation failed: " * is_trained + outcome.error, outcome.trace)
            return False
        self.work.ran_on(outcome.processor)
        if (status := self.schedule.report(outcome.result)) is Status.STOPPED:
            self.progress.save_status()
        self.progress.trials(self.schedule.rows, self.schedule.epoch_line(key))
        return status is Status.RUNNING

    def fail(self, key: str, error: str, trace: str = "") -> None:
        self.schedule.fail(key, error)
        self.progress.log(f"{self.schedule.label(key)} failed: {error}\n{trace}".rstrip())
        self.progress.trials(self.schedule.rows, self.schedule.epoch_line(key))
