"""`rsic evaluate MODEL` and `rsic compare MODEL MODEL`: scoring saved models on images that none of them has seen."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rsic.data.categories import categories_of
from rsic.data.dataset import SPLIT_NAMES, UNSPLIT, CaptionedImage, Dataset
from rsic.data.loading import check_splits, read_dataset
from rsic.data.ptb import ScoringTokenizer
from rsic.errors import InputError, count, some
from rsic.evaluation.score import FEW_IMAGES, Selection, check_can_differ, measure
from rsic.inference.captioner import Captioner, load
from rsic.inference.reader import ModelInput
from rsic.metrics.by_group import scores_by_group
from rsic.metrics.external import ExternalMetrics
from rsic.metrics.scores import Measurement, signature
from rsic.progress import Progress
from rsic.spec.loading import Overrides, load_spec, plain_keys
from rsic.spec.schema import Spec
from rsic.store import Json, Store, StrPath
from rsic.store.best_folder import is_a_model
from rsic.store.runs import locate_run
from rsic.vision.bad_images import skipped_note
from rsic.vision.datasets import with_images
from rsic.vision.duplicates import Fingerprints
from rsic.vision.extent import Extent
from rsic.vision.features import SHARD_IMAGES
from rsic.vision.groups import linked_groups
from rsic.vision.images import UnusableImages, digest_of, for_files, read_picture, which_are_rgb
from rsic.vision.readers import computing_readers, inspect_files
from rsic.vision.rendering import BadImage

KEYS = ["images", "columns", "chip_size", "split_by", "group_by", "skip_bad_images", "text", "test_on", "bands"]
KEYS += ["stretch", "beam_width", "meteor", "spice", "bertscore"]


@dataclass(frozen=True)
class Options:
    device: str = "auto"
    trust_code: bool = False
    keep_overlaps: bool = False
    """Whether to score other images of the ground that a model was trained on, such as later dates."""


def evaluate_model(model: StrPath, spec: Spec, options: Options, progress: Progress) -> Json:
    (run,), selection, about, dataset = _scored([model], spec, None, options, progress)
    result = about.pop("models")[0] | selection.system(run, 0) | selection.about | about
    if spec.group_by:
        categories = categories_of(dataset, selection.images, spec.group_by, progress.note)
        result["by_group"] = list(map(asdict, scores_by_group([run], categories)))
    captions = zip(selection.images, selection.texts[0], strict=True)
    return result | {"predictions": [{"image_id": image.id, "caption": text} for image, text in captions]}


def compare_models(
    models: Sequence[StrPath], spec: Spec, split: str | None, options: Options, progress: Progress
) -> Json:
    (a, b), selection, about, _ = _scored(models, spec, split, options, progress)
    result, (first, second) = selection.comparison(a, b), about.pop("models")
    return result | {"a": first | result["a"], "b": second | result["b"]} | about


def model_spec(dataset: StrPath | None, overrides: Overrides) -> Spec:
    """The settings for reading the dataset and scoring."""
    given = plain_keys(overrides or {})
    if dataset is None and "dataset" not in given:
        raise InputError("a saved model does not hold its dataset. Name the images to score it on: --dataset DATA.")
    if fixed := sorted(given & {*Spec.model_fields} - {"dataset", *KEYS}):
        raise InputError(f"{some(fixed)} cannot be set for a saved model. It takes {some(KEYS)}.")
    settings = {"name": "model", "dataset": os.fspath(dataset or ""), "validate_on": "train"}  # so test_on is free
    return load_spec(settings, overrides, "--set")


def model_of_run(address: StrPath, store: StrPath) -> StrPath:
    """A run's name stands for its best model."""
    with suppress(InputError):
        if not is_a_model(address) and (run := locate_run(address, store)).name in run.store.folders("runs"):
            return run.address()
    return address


@dataclass(frozen=True)
class _Side:
    """A model, and the images as it reads them."""

    captioner: Captioner
    files: Store

    def inspect(self, images: Sequence[CaptionedImage], inspect: Any) -> list[Any]:
        return inspect_files(self.files, [image.file for image in images], inspect, computing_readers([self.files]))

    def fingerprints(self, data: bytes) -> tuple[list[str], Fingerprints]:
        digests = [digest_of(data, is_corrected) for is_corrected in (False, True)]
        return digests, Fingerprints.of_file(self.captioner.saved.rendering.unstretched, data)

    def inputs(self, images: Sequence[CaptionedImage]) -> list[ModelInput]:
        def prepared(data: bytes) -> ModelInput:
            image, is_corrected, *_ = read_picture(data, self.captioner.saved.rendering, self.captioner.note)
            reader = self.captioner.reader
            return reader.with_scale(reader.prepare(image, data, is_corrected), Extent.of(data, image))

        found = self.inspect(images, prepared)
        if problems := {i.file: str(each) for i, each in zip(images, found, strict=True) if isinstance(each, BadImage)}:
            raise UnusableImages(self.files, problems)
        return found


def _scored(
    models: Sequence[StrPath], spec: Spec, split: str | None, options: Options, progress: Progress
) -> tuple[list[Measurement], Selection, Json, Dataset]:
    beam_width = spec.beam_width if "beam_width" in spec.model_fields_set else None
    given: Json = {"beam_width": beam_width, "bands": spec.bands, "stretch": spec.stretch, "device": options.device}
    captioners = [load(model, options.trust_code, **given, note=progress.note) for model in models]
    if any(each.saved.backbone.is_precomputed for each in captioners):
        raise InputError("a model that reads precomputed regions cannot be scored alone. Evaluate its run.")
    dataset = read_dataset(spec.dataset, spec.text, "Check --dataset.", spec.columns, spec.split_by, (), spec.group_by)
    for note in (dataset := with_images(dataset, spec)).notes:
        progress.note(note)
    split, listed = _candidates(dataset, spec, split)
    if spec.group_by:
        categories_of(dataset, listed, spec.group_by, lambda _: None)
    sides = [_side(each, dataset, listed, spec) for each in captioners]

    if (
        dataset.has_shapes
        and not spec.chip_size
        and len(least := {str(c.saved.chip_sizes.least) for c in captioners}) > 1
    ):
        progress.note(
            f"each model gets chips that are no smaller than in its training: {' and '.join(sorted(least))}. "
            "--set chip_size=SIZE gives both the same."
        )
    progress.stage("Looking for the images that were trained on")
    readable, found = _readable(sides, dataset, listed, spec, progress)
    is_seen, groups = _seen(sides, readable, found, split, options.keep_overlaps, progress)
    images = [image for image, seen in zip(readable, is_seen, strict=True) if not seen]
    _note_left_out([image for image, seen in zip(readable, is_seen, strict=True) if seen], images, split, progress)
    numbers = np.unique(groups[~is_seen], return_inverse=True)[1].tolist()
    grouped = numbers if len(set(numbers)) < len(numbers) else None
    if len(sides) > 1:
        check_can_differ(len(images), grouped)

    texts, tokenizer = [_captions(side, images, progress) for side in sides], ScoringTokenizer.of(dataset)
    signed = signature([image.captions for image in images], tokenizer.name, len(listed))
    selection = Selection(split, images, [list(map(tokenizer, each)) for each in texts], signed, grouped, texts)
    runs, selection = measure(
        selection, ExternalMetrics(spec.meteor, spec.spice, None, progress.note, spec.bertscore), progress.note
    )
    about = {"models": [{"model": each.saved.name, "about": each.saved.about} for each in captioners]}
    return runs, selection, about | {"left_out": int(is_seen.sum())}, dataset


def _candidates(dataset: Dataset, spec: Spec, asked: str | None) -> tuple[str, list[CaptionedImage]]:
    """The test split if there is one, or else every image."""
    usual = spec.test_on if dataset.split("test") or "test_on" in spec.model_fields_set else UNSPLIT
    split = SPLIT_NAMES.get(asked.strip().lower(), asked.strip().lower()) if asked else usual
    if not (images := [image for image in dataset.images if split in (image.split, UNSPLIT)]):
        choices = dict.fromkeys([*(image.split for image in dataset.images), UNSPLIT])
        raise InputError(f'{dataset.address} has no split "{split}". It has: {", ".join(choices)}.')
    check_splits(dataset, {image.split for image in images})
    return split, images


def _side(captioner: Captioner, dataset: Dataset, images: Sequence[CaptionedImage], spec: Spec) -> _Side:
    files: Any = dataset.files
    if dataset.has_shapes and not spec.chip_size:
        files = replace(files, sizes=captioner.saved.chip_sizes)
    if spec.bands and len(spec.bands) == 3:
        rendering = for_files(captioner.saved.rendering, which_are_rgb(files, [image.file for image in images]))
        captioner.reader.saved = replace(captioner.saved, rendering=rendering)
    return _Side(captioner, files)


def _readable(
    sides: Sequence[_Side], dataset: Dataset, images: list[CaptionedImage], spec: Spec, progress: Progress
) -> tuple[list[CaptionedImage], list[list[Any]]]:
    """The images that every model can read, and for each model their digests and fingerprints."""
    problems = {image.file: dataset.unfound[image.file] for image in images if image.file in dataset.unfound}
    present, found = [image for image in images if image.file not in problems], list[list[Any]]()
    for side in sides:
        is_alike = found and (side.files, side.captioner.saved.rendering.unstretched) == (
            sides[0].files,
            sides[0].captioner.saved.rendering.unstretched,
        )
        found.append(found[0] if is_alike else side.inspect(present, side.fingerprints))
        problems |= {
            i.file: str(each) for i, each in zip(present, found[-1], strict=True) if isinstance(each, BadImage)
        }
    if problems and (not spec.skip_bad_images or 2 * len(problems) > len(images)):
        raise UnusableImages(dataset.files, problems)
    if problems:
        progress.note(skipped_note(problems, len(images)))
    rows = [row for row, image in enumerate(present) if image.file not in problems]
    return [present[row] for row in rows], [[each[row] for row in rows] for each in found]


def _seen(
    sides: Sequence[_Side],
    images: list[CaptionedImage],
    found: list[list[Any]],
    split: str,
    keep_overlaps: bool,
    progress: Progress,
) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
    """Whether some model has seen each image, and each image's group."""
    is_seen = np.zeros(len(images), bool)
    for side, own in zip(sides, found, strict=True):
        saved, pictures = side.captioner.saved, Fingerprints.joined([picture for _, picture in own])
        trained_on = {*(saved.memory.digests or ()), *saved.earlier_images}
        is_own = np.array([not trained_on.isdisjoint(digests) for digests, _ in own])
        if saved.seen:
            is_own |= saved.seen.finds(pictures, with_validation=split != "val")
        else:
            progress.note(
                f"{saved.name} holds no hashes of its images, so only exact copies of its training images are left "
                "out. To find crops and its validation images too, run its spec again, which trains nothing."
            )
        if not trained_on:
            is_own |= np.concatenate([side.captioner.are_training_images(side.inputs(b)) for b in _batches(images)])
        if saved.seen and not keep_overlaps:
            is_own |= saved.seen.overlaps(pictures, with_validation=split != "val")
        is_seen |= is_own
    groups = np.zeros(len(images), np.int64)
    if members := [(row, image.group) for row, image in enumerate(images) if not is_seen[row]]:
        groups[~is_seen] = linked_groups(members, lambda: pictures)
    return is_seen, groups


def _note_left_out(seen: list[CaptionedImage], kept: list[CaptionedImage], split: str, progress: Progress) -> None:
    used = f"trained{' or selected' * (split != 'val')} on"
    if len(kept) < 2:
        raise InputError(
            f"only {count(len(kept), 'image')} of {len(seen) + len(kept):,} can be scored. A model was {used} the "
            "others, or on images that they copy or overlap. Give --dataset new images or, for later dates of the "
            "same ground, add --keep-overlaps."
        )
    if seen:
        progress.note(
            f"left out {count(len(seen), 'image')} that a model was {used}, or that copy or overlap one: "
            f"{some([image.file for image in seen], 3)}."
        )
    if len(kept) < FEW_IMAGES:
        progress.note(f"CIDEr is unreliable on {len(kept)} images. Caption more images that no model has seen.")


def _captions(side: _Side, images: list[CaptionedImage], progress: Progress) -> list[str]:
    records: list[Json] = []
    progress.stage(f"Captioning {count(len(images), 'image')} with {side.captioner.saved.name}")
    advance = partial(progress.counted, "Captioning", "images")
    for batch in _batches(images):
        records += side.captioner.describe_inputs(side.inputs(batch))
        advance(len(records), len(images))
    if (reasons := Counter(record["reason"] for record in records if record["reason"])).total() > len(records) / 10:
        each = some([f"{number:,} {reason}" for reason, number in reasons.most_common()])
        progress.note(f"many images are unfamiliar to {side.captioner.saved.name}: {each}.")
    return [record["caption"] for record in records]


def _batches(images: list[CaptionedImage]) -> list[list[CaptionedImage]]:
    return [images[start : start + SHARD_IMAGES] for start in range(0, len(images), SHARD_IMAGES)]
