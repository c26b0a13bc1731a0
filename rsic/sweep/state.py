"""A run in progress: what the store already holds for it, and what it publishes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rsic.sweep.evaluation import stored_evaluation
from rsic.sweep.plan import Plan
from rsic.sweep.progress import Progress
from rsic.sweep.results import Json, build_results
from rsic.sweep.run_folder import RunFolder
from rsic.sweep.schedule import Schedule, Status
from rsic.training.record import TrialRecord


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
        self.evaluations: dict[str, Json] = {}

    def unevaluated(self) -> list[str]:
        """Take up the stored evaluations of the trials that have ended, and name those that have none."""
        ended = self.schedule.having(Status.COMPLETE, Status.STOPPED)
        for key in set(ended) - set(self.evaluations):
            if evaluation := stored_evaluation(self.plan.store, self.schedule.records[key], self.plan.test_key):
                self.evaluations[key] = evaluation
        return [key for key in ended if key not in self.evaluations]

    def has_work(self) -> bool:
        return bool(self.unevaluated() or self.schedule.having(Status.WAITING))

    def begin(self, progress: Progress) -> None:
        if self.replaces_results:
            moved_to = self.folder.move_to_history()
            progress.note(f"this run differs from the last one of its name, whose results are now in {moved_to}")
        if self.has_work():
            self.folder.write_results(self._results("running"))

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[stage] += time.perf_counter() - started

    def publish(self) -> Json:
        """Write the predictions, the best model and, last, `results.json`."""
        is_whole = not self.has_work() and not self.schedule.having(Status.RUNNING, Status.FAILED)
        results = self._results("complete" if is_whole else "incomplete")
        store = self.plan.store
        for trial in results["trials"]:
            if trial["predictions"]:
                store.write_json(self.folder.file(trial["predictions"]), self.evaluations[trial["id"]]["predictions"])
        is_saved = results["best"] == self._resumed.get("best") and store.exists(self.folder.file("best/model.json"))
        if results["best"] and not (is_saved and self._resumed["status"] == "complete"):
            self._save_best(results["best"]["trial"])
        self.folder.write_results(results)
        return results

    def _results(self, status: str) -> Json:
        return build_results(self.plan, self.schedule, self.evaluations, self._seconds, status)

    def _save_best(self, key: str) -> None:
        from rsic.captioner import save_model  # imports torch, which a rerun is spared

        task, plan = self.schedule.tasks[key], self.plan
        vocabulary = plan.splits["train"].vocabulary(task.config.min_word_count)
        backbone = plan.features[task.config.backbone].backbone
        save_model(plan.store, self.folder.file("best"), task, self.schedule.records[key], vocabulary, backbone)
