"""A run in progress: what the store already holds for it, and what it publishes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rsic.errors import RsicError, explain
from rsic.metrics.java_metrics import JavaMetrics
from rsic.saved_model import save_model
from rsic.sweep.captioning import Captioning, Captions
from rsic.sweep.fitting import fit
from rsic.sweep.plan import Plan
from rsic.sweep.progress import Progress
from rsic.sweep.results import build_results
from rsic.sweep.run_folder import RunFolder
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.scoreboard import Json, Scoreboard
from rsic.sweep.second_stage import fallen
from rsic.training.lookup import Lookup
from rsic.training.record import TrialRecord
from rsic.writer import needs_memory


class RunState:
    def __init__(self, plan: Plan) -> None:
        """Reads the store and writes nothing."""
        self.plan = plan
        self.folder = RunFolder(plan.store, plan.spec.name)
        earlier = self.folder.read_results() or {}
        self.replaces_results = bool(earlier) and earlier["fingerprint"] != plan.fingerprint
        self._resumed = {} if self.replaces_results else earlier
        self._seconds = dict(self._resumed.get("seconds", {"features": 0.0, "trials": 0.0, "evaluation": 0.0}))

        records = {task.key: TrialRecord.read(plan.store, task.key) for task in plan.tasks}
        stopped = {trial["id"] for trial in earlier.get("trials", []) if trial["status"] == Status.STOPPED}
        self.schedule = Schedule(plan.spec, plan.tasks, records, stopped)
        self._captions: dict[str, Captions] = {}
        self.has_begun = self._has_worked = False
        self.notes: list[str] = []
        """On the captions that were last scored."""

    def uncaptioned(self) -> dict[str, Captioning]:
        """Take up the stored captions of the trials that have ended, and give the work for those that have none."""
        ended = [key for key in self.schedule.having(Status.COMPLETE, Status.STOPPED) if key not in self._captions]
        work = {key: self.plan.captioning(self.schedule.tasks[key], self.schedule.records[key]) for key in ended}
        self._captions |= {key: captions for key, captioning in work.items() if (captions := captioning.stored())}
        return {key: captioning for key, captioning in work.items() if key not in self._captions}

    def has_work(self) -> bool:
        return bool(self.uncaptioned() or self.schedule.having(Status.WAITING) or self.plan.lacks_features())

    def needs_workers(self) -> bool:
        keys = [*self.uncaptioned(), *self.schedule.having(Status.WAITING)]
        return self.plan.lacks_features() or any(self.schedule.tasks[key].config.is_trained for key in keys)

    def fit_here(self, progress: Progress) -> None:
        """Do what is left of the `consensus` trials."""
        schedule, uncaptioned = self.schedule, self.uncaptioned()
        keys = [
            key for key in [*schedule.having(Status.WAITING), *uncaptioned] if not schedule.tasks[key].config.is_trained
        ]
        for number, key in enumerate(keys, 1):
            progress.stage(f"Fitting consensus, {number}/{len(keys)}")
            with self.timing("trials"):
                try:
                    if key in uncaptioned:
                        uncaptioned[key].compute()
                    else:
                        schedule.report(fit(self.plan, schedule.tasks[key]))
                except (RsicError, MemoryError) as error:
                    schedule.fail(key, explain(error))

    def begin(self, progress: Progress, java: JavaMetrics) -> None:
        if self.replaces_results:
            moved_to = self.folder.move_to_history()
            progress.note(f"this run differs from the last one of its name, whose results are now in {moved_to}")
        self.has_begun = True
        self.plan.splits["train"].write(self.plan.store)
        self.plan.store.write_json(self.folder.file("audit.json"), self.plan.audit)
        if self.has_work():
            self._write(java.stored_only("the run has not ended."), "running")

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started, self._has_worked = time.perf_counter(), True
        try:
            yield
        finally:
            self._seconds[stage] += time.perf_counter() - started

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
        kept = fallen(self.plan.held_out, self.plan.tasks, captions)
        board = Scoreboard(self.plan.held_out, captions, java, kept)
        self.notes = board.notes()
        results = build_results(self.plan, self.schedule, board, self._seconds, status)
        if self._has_worked:  # a rerun leaves the results as they were
            results["seconds"]["evaluation"] += time.perf_counter() - started
        board.write_predictions(self.folder.file(""))
        is_saved = results["best"] == self._resumed.get("best") and self._resumed.get("status") == "complete"
        if status == "running":
            results["best"] = None
        elif results["best"] and not (is_saved and self.plan.store.exists(self.folder.file("best/model.json"))):
            self._save_best(kept.get(best := results["best"]["trial"], best))
        self.folder.write_results(results)
        return results

    def _save_best(self, key: str) -> None:
        task, plan = self.schedule.tasks[key], self.plan
        backbone, decoding = plan.features[task.config.vision].backbone, plan.spec.decoding(task.config.max_words)
        memory = Lookup(plan.store, task).memory() if needs_memory(task.config, decoding) else None
        save_model(plan.store, self.folder.file("best"), task, self.schedule.records[key], backbone, memory, decoding)
