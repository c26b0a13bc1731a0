"""What a run publishes: `results.json` and the best model."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version

from rsic.data.dataset import Known, known_dataset
from rsic.errors import InputError
from rsic.evaluation.ranking import ranked
from rsic.evaluation.rerun import seeds_command
from rsic.evaluation.scoreboard import Scoreboard
from rsic.inference.saved_model import FORMAT as MODEL_FORMAT
from rsic.inference.saved_model import save_model
from rsic.inference.scale import Extent, Scale
from rsic.inference.screening import Signs, limits_for, signs_of
from rsic.retrieval.lookup import Lookup
from rsic.store import Json
from rsic.store.runs import FORMAT, RunFolder
from rsic.sweep.plan import Plan
from rsic.sweep.schedule import Schedule, Status
from rsic.training.records import Task, TrialRecord
from rsic.training.writer import needs_memory
from rsic.vision.features import ImageRows
from rsic.vision.images import computing_readers, decode, inspect_files
from rsic.vision.rendering import BadImage

SAMPLE_IMAGES = 256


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
    reports = ((lookup.task.config.vision, lookup.report()) for lookup in plan.lookups())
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
    memory = replace(Lookup(plan.store, task).memory(), digests=[images.digests[row] for row in rows])
    if plan.spec.keep_training_data:
        memory = replace(memory, files=plan.training_files)
    else:  # an id may be a file's name
        memory = replace(memory, image_ids=[], captions=memory.captions if needs_memory(task.config, decoding) else [])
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
