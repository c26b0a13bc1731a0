"""What a run publishes: `results.json` and the best model."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

from rsic.data.dataset import Known, known_dataset
from rsic.data.splits import DRAWN_FILE
from rsic.errors import InputError
from rsic.evaluation.ranking import ranked
from rsic.evaluation.rerun import seeds_command
from rsic.evaluation.scoreboard import Scoreboard, kept_first_stages
from rsic.inference.saved_model import FORMAT as MODEL_FORMAT
from rsic.inference.saved_model import save_model
from rsic.inference.scale import Extent, Scale
from rsic.inference.screening import Signs, limits_for, signs_of
from rsic.metrics.java_metrics import JavaMetrics
from rsic.store import Json
from rsic.store.best_folder import BEST, INCOMPLETE
from rsic.store.runs import FORMAT, RunFolder
from rsic.sweep.plan import Plan
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.stages import Sweep
from rsic.training.records import Task, TrialRecord
from rsic.training.trial import needs_training_captions
from rsic.vision.features import ImageRows
from rsic.vision.images import computing_readers, decode, inspect_files
from rsic.vision.rendering import BadImage

SAMPLE_IMAGES = 256


def score(sweep: Sweep, java: JavaMetrics) -> Scoreboard:
    plan = sweep.plan
    captions = {} if plan.lacks_features() else sweep.captions()  # the baselines and the saved model need the features
    kept = kept_first_stages(plan.held_out, list(sweep.schedule.tasks.values()), captions)
    return Scoreboard(plan.held_out, captions, java, kept)


class Publisher:
    """Writes a sweep's files into its run's folder."""

    def __init__(self, sweep: Sweep, java: JavaMetrics) -> None:
        self._sweep, self._java, self._folder, self._resumed = sweep, java, sweep.folder, sweep.resumed
        self.has_begun = False
        self.notes: list[str] = []
        """About the captions that were last scored."""

    def begin(self) -> None:
        """Move another run's results out of the way, and mark this run as running."""
        sweep, folder, plan, note = self._sweep, self._folder, self._sweep.plan, self._sweep.progress.note
        if sweep.replaces_results:
            moved_to = folder.move_to_history()
            note(f"this run differs from the last one of its name, whose results are now in {moved_to}")
        elif self._trains_again():
            self._resumed, moved_to = {}, folder.move_to_history()
            note(f"the store has lost trials of this run, so its last results are now in {moved_to}")
        for text in folder.models.notes():
            note(text)
        self.has_begun = True
        plan.store.write_json(folder.file("audit.json"), plan.audit)
        if plan.made_splits:
            plan.store.write_json(folder.file(DRAWN_FILE), plan.made_splits)
        if sweep.has_work() or sweep.replaces_results:
            self._write(self._java.stored_only("the run has not ended."), "running")

    def publish(self, is_cut_short: bool = False) -> Json:
        """Score the captions. Write the predictions, the best model and, last, `results.json`."""
        if is_cut_short:
            return self._write(self._java.stored_only("the run was cut short. Run the same command."), "incomplete")
        is_unfinished = self._sweep.has_work() or self._sweep.schedule.having(Status.RUNNING, Status.FAILED)
        return self._write(self._java, "incomplete" if is_unfinished else "complete")

    def _trains_again(self) -> bool:
        """Whether trials of a complete run were deleted. Its results and model are then all that is left of them."""
        scored = {trial["id"] for trial in self._resumed.get("trials", []) if trial["status"] == Status.COMPLETE}
        waiting = self._sweep.schedule.having(Status.WAITING)
        return self._resumed.get("status") == "complete" and not scored.isdisjoint(waiting)

    def _write(self, java: JavaMetrics, status: str) -> Json:
        sweep, started = self._sweep, time.perf_counter()
        board = score(sweep, java)
        self.notes = board.notes()
        results = build_results(sweep.plan, sweep.schedule, board, sweep.effort(), status)
        if sweep.clock.has_run:  # a rerun leaves the results as they were
            results["seconds"]["evaluation"] += time.perf_counter() - started
        board.write_predictions(self._folder.file(""))
        if status == "running":
            results["best"] = None
        elif results["best"]:
            self._save_model(results, board.kept.get(best := results["best"]["trial"], best))
        self._folder.write_results(results)
        return results

    def _save_model(self, results: Json, key: str) -> None:
        """The best model of an incomplete run does not replace that of a complete run."""
        models, plan, schedule = self._folder.models, self._sweep.plan, self._sweep.schedule
        models.settle(BEST)
        if results["status"] != "complete" and any(origin["is_complete"] for origin in models.origins().values()):
            results["best"]["path"] = INCOMPLETE
        path = results["best"]["path"]
        is_saved = results["best"] == self._resumed.get("best") and self._resumed.get("status") == "complete"
        if not (is_saved and has_current_model(plan, self._folder.file(path))):
            models.replace(path, lambda folder: save_best(plan, folder, schedule.tasks[key], schedule.records[key]))
        if path == BEST:
            models.keep_only([BEST])


def build_results(plan: Plan, schedule: Schedule, board: Scoreboard, progress: Json, status: str) -> Json:
    """`progress` has the `seconds`, the `work` and the `draws`."""
    scores = ranked(_configurations(schedule), [trial_entry(schedule, key) for key in schedule.tasks], board)
    leaders = scores["ranking"][0]["trials"] if scores["ranking"] and scores["ranking"][0]["val"] else []
    scored = [trial for trial in scores["trials"] if trial["id"] in leaders and trial["val"]]
    best = max(scored, key=lambda trial: trial["val"]["cider"], default=None)
    results = {
        "format": FORMAT,
        "name": plan.spec.name,
        "status": status,
        **progress,
        "best": {"trial": best["id"], "path": "best"} if best else None,
        **scores,
        "skipped": [schedule.tasks[key].config.as_dict() for key in schedule.having(Status.SKIPPED)],
        "indexes": _indexes(plan),
        "images": {name: len(split.rows) for name, split in plan.splits.items()},
        "splits_drawn": bool(plan.made_splits),
        "cut_captions": plan.cut_captions,
        "audit": "audit.json",
        "spec": plan.spec.model_dump(),
        "inputs": plan.inputs,
        "versions": {package: version(package) for package in ("rsic", "torch", "timm")},
        "fingerprint": plan.fingerprint,
        "salt": plan.salt,
    }
    return results | {"add_seeds": seeds_command(RunFolder(plan.store, plan.spec.name), results)}


def trial_entry(schedule: Schedule, key: str) -> Json:
    """All but its scores."""
    record, first_stage = schedule.records[key], schedule.tasks[key].first_stage
    return {
        "id": key,
        "status": _status(schedule, key),
        "config": schedule.tasks[key].config.as_dict(),
        "stage": "scst" if first_stage else "xe" if schedule.tasks[key].config.is_trained else "fit",
        "first_stage": first_stage,
        "epochs": record.epochs,
        "best_epoch": record.best_epoch if record.epochs else None,
        "train_seconds": sum(epoch["seconds"] for epoch in record.history),
        "history": record.history,
        "error": schedule.errors.get(key),
    }


def _configurations(schedule: Schedule) -> Iterable[Json]:
    for first, keys in schedule.seeds_of.items():
        seeds = [key for key in keys if schedule.status[key] is not Status.SKIPPED]
        unfinished = (_status(schedule, key) for key in seeds if schedule.status[key] is not Status.COMPLETE)
        config = schedule.tasks[first].config.without_seed()
        folds = {"folds_cider": schedule.records[first].folds_cider} if config["folds"] else {}
        if seeds:
            yield {"config": config, "status": next(unfinished, Status.COMPLETE.value), "trials": seeds, **folds}


def _indexes(plan: Plan) -> list[Json]:
    """The approximate ones, with their measured recall."""
    names = {task.lookup(plan.store).folder: task.config.vision for task in plan.tasks}
    reports = ((names[lookup.folder], lookup.report()) for lookup in plan.lookups())
    return [
        {"backbone": name} | {key: report[key] for key in report if key != "format"}
        for name, report in reports
        if report
    ]


def _status(schedule: Schedule, key: str) -> str:
    status = schedule.status[key]
    return "pending" if status in (Status.WAITING, Status.RUNNING) else status.value


def has_current_model(plan: Plan, folder: str) -> bool:
    """Whether saving the same trial again would change nothing."""
    with suppress(InputError):  # another format
        saved = plan.store.read_record(f"{folder}/model.json", MODEL_FORMAT) or {}
        return saved.get("keep_training_data") == plan.spec.keep_training_data
    return False


def save_best(plan: Plan, folder: str, task: Task, record: TrialRecord) -> None:
    backbone, decoding = plan.features[task.config.vision].backbone, plan.spec.decoding(task.config.max_words)
    rows, images = plan.splits["train"].rows, plan.images
    memory = replace(task.lookup(plan.store).memory(), digests=[images.digests[row] for row in rows])
    if plan.spec.keep_training_data:
        memory = replace(memory, files=plan.training_files)
    else:  # an id may be a file's name
        memory = replace(
            memory, image_ids=[], captions=memory.captions if needs_training_captions(task.config, decoding) else []
        )
    scale, limits = (None, None) if backbone.is_precomputed else _surveyed(images, rows, known_dataset(plan.audit))
    save_model(plan.store, folder, task, record, backbone, images.rendering, memory, decoding, scale, limits)


def _surveyed(images: ImageRows, rows: list[int], known: Known | None) -> tuple[Scale | None, Signs]:
    """The scale of a sample of these images, and the limits that their pixels keep to."""

    def survey(data: bytes) -> tuple[Extent, Signs]:
        extent = Extent.of(data, image := decode(data, images.rendering))
        if known and known.footprint and not extent.steps:
            extent = extent._replace(steps=(known.footprint / extent.side,) * 2)
        return extent, signs_of(image)

    names = [images.names[row] for row in sorted(set(rows))[:SAMPLE_IMAGES]]  # rows go by hash: a fair draw
    surveyed = inspect_files(images.files, names, survey, computing_readers([images.files]))
    found = [each for each in surveyed if not isinstance(each, BadImage)]
    return Scale.of([extent for extent, _ in found]) if found else None, limits_for([signs for _, signs in found])
