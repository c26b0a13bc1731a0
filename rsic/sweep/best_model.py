"""What a run puts into its saved model."""

from contextlib import suppress
from dataclasses import replace

from rsic.data.public import Known, known_dataset
from rsic.errors import InputError
from rsic.saved_model import FORMAT, save_model
from rsic.sweep.plan import Plan
from rsic.training.lookup import Lookup
from rsic.training.record import TrialRecord
from rsic.training.task import Task
from rsic.vision.features import ImageRows
from rsic.vision.images import computing_readers, decode, inspect_files
from rsic.vision.rendering import BadImage
from rsic.vision.scale import Extent, Scale
from rsic.vision.screening import Signs, limits_for, signs_of
from rsic.writer import needs_memory

SAMPLE_IMAGES = 256


def has_current_model(plan: Plan, folder: str) -> bool:
    """Whether saving the same trial again would change nothing."""
    with suppress(InputError):  # another format
        saved = plan.store.read_record(f"{folder}/model.json", FORMAT) or {}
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
