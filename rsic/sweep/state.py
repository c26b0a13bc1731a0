"""A run in progress: what the store already holds for it, and what it publishes."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from rsic.data.splits import DRAWN_FILE
from rsic.device import cpu_name
from rsic.errors import RsicError, explain
from rsic.evaluation.captioning import Captioning, Captions
from rsic.evaluation.scoreboard import Scoreboard, kept_first_stages
from rsic.metrics.java_metrics import JavaMetrics
from rsic.progress import Progress
from rsic.spec.expansion import MOST_TRIALS
from rsic.store import Json, StoreError
from rsic.store.best_folder import BEST, INCOMPLETE
from rsic.store.lease import Lease
from rsic.store.runs import RunFolder
from rsic.sweep.fitting import fit
from rsic.sweep.plan import Plan
from rsic.sweep.results import build_results, has_current_model, save_best
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.search import Search
from rsic.training.records import TrialRecord


@dataclass
class Work:
    """What a benchmark needs besides the epochs' seconds."""

    extracted_images: int = 0
    extraction_seconds: float = 0.0
    """In the backbones, summed over the workers: waiting for one is left out."""
    hardware: list[str] = field(default_factory=list)
    """The processors that extracted and trained."""

    def ran_on(self, processor: str) -> None:
        self.hardware = sorted({*self.hardware, processor})


class RunState:
    def __init__(self, plan: Plan) -> None:
        """Reads the store and writes nothing."""
        self.plan = plan
        self.folder = RunFolder(plan.store, plan.spec.name)
        earlier = self.folder.read_results() or {}
        self.replaces_results = bool(earlier) and earlier["fingerprint"] != plan.fingerprint
        self._resumed = {} if self.replaces_results else earlier
        # A killed run has left its last word in the status alone.
        last = self.folder.read_status() or {}
        stopped = {t["id"] for each in (earlier, last) for t in each.get("trials", []) if t["status"] == Status.STOPPED}
        last = last if last.get("fingerprint") == plan.fingerprint else {}
        latest = last if last and self._resumed.get("status", "running") == "running" else self._resumed
        self.started: float = last.get("started", time.time())
        self._seconds = dict(latest.get("seconds", {"features": 0.0, "trials": 0.0, "evaluation": 0.0}))
        self._timed: dict[str, float] = {}
        self.work = Work(**latest.get("work", {}))

        tasks = [] if plan.spec.ranges else plan.tasks
        records = {task.key: TrialRecord.to_resume(plan.store, task) for task in tasks}
        self.schedule = Schedule(plan.spec, tasks, records, stopped)
        self.search = Search(plan, self.schedule, lambda: self.seconds()["trials"])
        self.search.add(latest.get("draws", []), stopped)
        self._captions: dict[str, Captions] = {}
        self.has_begun = self._has_worked = False
        self.notes: list[str] = []
        """On the captions that were last scored."""

    def uncaptioned(self) -> dict[str, Captioning]:
        """Take up the stored captions of the trials that have ended, and give the work for those that have none."""
        for key in self.schedule.revived & self._captions.keys():
            del self._captions[key]
        self.schedule.revived.clear()
        ended = [key for key in self.schedule.having(Status.COMPLETE, Status.STOPPED) if key not in self._captions]
        work = {key: self.plan.captioning(self.schedule.tasks[key], self.schedule.records[key]) for key in ended}
        self._captions |= {key: captions for key, captioning in work.items() if (captions := captioning.stored())}
        return {key: captioning for key, captioning in work.items() if key not in self._captions}

    def has_work(self) -> bool:
        has_trials = self.uncaptioned() or self.schedule.having(Status.WAITING) or self.search.is_open()
        return bool(has_trials or self.plan.lacks_features())

    def unfinished(self) -> set[str]:
        """The keys of what this run is yet to write. Two searches of one fingerprint would draw the same points."""
        adaptations = (each.key for each in self.plan.adaptations.values() if not each.is_done())
        features = (each.key for each in self.plan.missing_features())
        draws = [self.plan.fingerprint] * self.search.is_open()
        return {*adaptations, *features, *draws, *self.schedule.having(Status.WAITING)}

    def needs_workers(self) -> bool:
        keys = [*self.uncaptioned(), *self.schedule.having(Status.WAITING)]
        tasks = [self.schedule.tasks[key] for key in keys] + self.plan.tasks * self.search.is_open()
        return self.plan.lacks_features() or any(task.config.is_trained for task in tasks)

    def most_at_once(self) -> int:
        """How many trials could run side by side, given the room. SCST runs after its first stage."""
        stages = Counter(bool(self.schedule.tasks[key].first_stage) for key in self.schedule.having(Status.WAITING))
        undrawn = (self.search.trials or MOST_TRIALS) - len(self.schedule.tasks) if self.search.is_open() else 0
        return max(stages.values(), default=0) + undrawn

    def fit_here(self, progress: Progress) -> None:
        """Do what is left of the `consensus` trials."""
        schedule, uncaptioned = self.schedule, self.uncaptioned()
        keys = [
            key for key in [*schedule.having(Status.WAITING), *uncaptioned] if not schedule.tasks[key].config.is_trained
        ]
        for number, key in enumerate(keys, 1):
            progress.stage(f"Fitting consensus, {number}/{len(keys)}")
            self.work.ran_on(cpu_name())
            with self.timing("trials"):
                try:
                    if key in uncaptioned:
                        uncaptioned[key].compute()
                    else:
                        schedule.report(fit(self.plan, schedule.tasks[key]))
                except StoreError:
                    raise
                except (RsicError, MemoryError) as error:
                    schedule.fail(key, explain(error))

    def _trains_again(self) -> bool:
        """Whether trials of a complete run were deleted. Its results and model are then all that is left of them."""
        scored = {trial["id"] for trial in self._resumed.get("trials", []) if trial["status"] == Status.COMPLETE}
        return self._resumed.get("status") == "complete" and not scored.isdisjoint(self.schedule.having(Status.WAITING))

    def begin(self, progress: Progress, java: JavaMetrics) -> None:
        if self.replaces_results:
            moved_to = self.folder.move_to_history()
            progress.note(f"this run differs from the last one of its name, whose results are now in {moved_to}")
        elif self._trains_again():
            self._resumed, moved_to = {}, self.folder.move_to_history()
            progress.note(f"the store has lost trials of this run, so its last results are now in {moved_to}")
        for note in self.folder.models.notes():
            progress.note(note)
        note_lost_trials(self.schedule, progress)
        self.has_begun = True
        self.plan.splits["train"].write(self.plan.store)
        self.plan.store.write_json(self.folder.file("audit.json"), self.plan.audit)
        if self.plan.made_splits:
            self.plan.store.write_json(self.folder.file(DRAWN_FILE), self.plan.made_splits)
        if self.has_work() or self.replaces_results:
            self._write(java.stored_only("the run has not ended."), "running")

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        if stage in self._timed:
            yield
            return
        self._timed[stage], self._has_worked = time.perf_counter(), True
        try:
            yield
        finally:
            self._seconds[stage] += time.perf_counter() - self._timed.pop(stage)

    def seconds(self) -> dict[str, float]:
        now = time.perf_counter()
        return {stage: spent + (now - self._timed.get(stage, now)) for stage, spent in self._seconds.items()}

    def status(self) -> Json:
        """The contents of `status.json`."""
        run = {"name": self.plan.spec.name, "fingerprint": self.plan.fingerprint, "started": self.started}
        return run | self._progress() | {"trials": self.schedule.rows()}

    def _progress(self) -> Json:
        return {"seconds": self.seconds(), "work": asdict(self.work), "draws": list(self.search.draws)}

    def publish(self, java: JavaMetrics, is_cut_short: bool = False) -> Json:
        """Score the captions. Write the predictions, the best model and, last, `results.json`."""
        is_whole = not (is_cut_short or self.has_work() or self.schedule.having(Status.RUNNING, Status.FAILED))
        scoring = java.stored_only("the run was cut short. Run the same command.") if is_cut_short else java
        return self._write(scoring, "complete" if is_whole else "incomplete")

    def _write(self, java: JavaMetrics, status: str) -> Json:
        started = time.perf_counter()
        self.uncaptioned()
        # The baselines and the saved model need what a user may have deleted.
        captions = {} if self.plan.lacks_features() else self._captions
        kept = kept_first_stages(self.plan.held_out, list(self.schedule.tasks.values()), captions)
        board = Scoreboard(self.plan.held_out, captions, java, kept)
        self.notes = board.notes()
        results = build_results(self.plan, self.schedule, board, self._progress(), status)
        if self._has_worked:  # a rerun leaves the results as they were
            results["seconds"]["evaluation"] += time.perf_counter() - started
        board.write_predictions(self.folder.file(""))
        if status == "running":
            results["best"] = None
        elif results["best"]:
            self._save(results, kept.get(best := results["best"]["trial"], best))
        self.folder.write_results(results)
        return results

    def _save(self, results: Json, key: str) -> None:
        """The best of some of the trials does not take the place of a complete run's model."""
        models, task, record = self.folder.models, self.schedule.tasks[key], self.schedule.records[key]
        models.settle(BEST)
        if results["status"] != "complete" and any(origin["is_complete"] for origin in models.origins().values()):
            results["best"]["path"] = INCOMPLETE
        path = results["best"]["path"]
        is_saved = results["best"] == self._resumed.get("best") and self._resumed.get("status") == "complete"
        if not (is_saved and has_current_model(self.plan, self.folder.file(path))):
            models.replace(path, lambda folder: save_best(self.plan, folder, task, record))
        if path == BEST:
            models.keep_only([BEST])


def claim_work(plan: Plan, lease: Lease, progress: Progress) -> None:
    """Wait until nobody else is at work on what the plan lacks. Read the store after this: they may have done it."""
    lease.wait_to_claim(lambda: RunState(plan).unfinished(), progress.stage)


def note_lost_trials(schedule: Schedule, progress: Progress) -> None:
    for key in (key for key, record in schedule.records.items() if record.was_lost):
        progress.note(f"{schedule.label(key)} (trials/{key}) has lost its weights, so it trains again from the start.")
