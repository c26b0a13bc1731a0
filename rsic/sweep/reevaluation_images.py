"""The images that `evaluate` scores a stored run on, and their features."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import UNSPLIT, CaptionedImage, Dataset
from rsic.data.loading import check_splits, load_dataset
from rsic.data.tokeniser import Tokeniser
from rsic.errors import InputError, count, some
from rsic.metrics.baselines import nearest_rows
from rsic.metrics.signature import signature
from rsic.spec import Spec
from rsic.sweep.groups import Grouping, notes_on_groups, read_pictures, with_groups
from rsic.sweep.held_out import HeldOut
from rsic.sweep.image_files import ImageFiles
from rsic.sweep.progress import Progress
from rsic.sweep.stored_run import StoredRun
from rsic.training.split import Split
from rsic.vision.feature_set import FeatureSet
from rsic.vision.features import Array, open_features, rows_by_id
from rsic.vision.pictures import Pictures
from rsic.vision.rendering import Rendering

_ROUNDING = 1e-4


def splits_to_score(dataset: Dataset, spec: Spec, progress: Progress) -> dict[str, list[CaptionedImage]]:
    """A file that names no splits is all test."""
    images = tuple(replace(image, split="test") if image.split == UNSPLIT else image for image in dataset.images)
    dataset = replace(dataset, images=images)
    names = [name for name in ("val", "test") if dataset.split(name) and (spec.test or name == "val")]
    if not names:
        advice = "Pass --set test=true." if dataset.split("test") else 'Give some images "split": "test".'
        raise InputError(f"{dataset.address} has no val split{' and no test split' * spec.test}. {advice}")
    check_splits(dataset, names)
    if wordless := sum(image.wordless_captions for image in images if image.split in names):
        progress.note(f"left out {count(wordless, 'caption')} with no words.")
    return {name: dataset.split(name) for name in names}


def held_out_of(
    stored: StoredRun,
    spec: Spec,
    dataset: Dataset,
    splits: dict[str, list[CaptionedImage]],
    progress: Progress,
    device: str,
    are_bands_given: bool,
) -> tuple[HeldOut, dict[str, dict[str, str]], bool]:
    """With the keys of each kind of their features, and whether the dataset is the run's own."""
    store, images = stored.folder.store, [image for split in splits.values() for image in split]
    trained, tokeniser = Rendering.from_dict(stored.results["inputs"].get("rendering", {})), Tokeniser.of(dataset)
    rendering = trained.changed((spec.bands or ()) if are_bands_given else None, spec.stretch)
    is_in_place = stored.is_dataset(spec.dataset)
    files = ImageFiles.check(spec, dataset, images, store, rendering, are_bands_given=are_bands_given)

    keys, known = stored.features, stored.digests
    has_every_image = set(known).issuperset(files.digests)
    is_read_alike = (rendering.bands, rendering.stretches) == (trained.bands, trained.stretches)
    if not (has_every_image and is_read_alike and spec.bottom_up == stored.results["spec"].get("bottom_up")):
        keys, known = {name: _extract(stored, name, files, progress, device) for name in keys}, files.rows.digests
    row_of = rows_by_id(images, files.digests, among=known)
    pooled, train_pooled = ({name: kinds["pooled"] for name, kinds in each.items()} for each in (keys, stored.features))

    signatures = {name: signature([i.captions for i in split], tokeniser.name) for name, split in splits.items()}
    has_moved = has_every_image and _references(stored.results["signatures"]) <= _references(signatures)
    grouping, trained_on = Grouping(store, files, images), {stored.digests[row] for row in stored.train.rows}
    is_seen = np.array([digest in trained_on for digest in files.digests])
    if is_own := is_in_place or has_moved:
        if is_seen.any():
            progress.note(f"the models were trained on {is_seen.sum():,} of these {len(images):,} images.")
        kept = splits
    else:
        if training := _training_pictures(stored, progress) if files.has_pixels else None:
            twins = grouping.pictures.twins_among(training)
            is_seen |= [twins[grouping.row_of[image.id]] is not None for image in images]
        else:
            name, rows = next(iter(pooled)), [row_of[image.id] for image in images]
            is_seen |= _has_training_features(stored, open_features(store, pooled[name])[rows], train_pooled[name])
        kept = _without({image.id for image, seen in zip(images, is_seen, strict=True) if seen}, splits, progress)

    located = {name: with_groups(Split.of(split, row_of), grouping.groups(split)) for name, split in kept.items()}
    for note in notes_on_groups(located):
        progress.note(note)
    left_out = {name: len(split) - len(kept.get(name, ())) for name, split in splits.items()}
    return HeldOut(store, located, tokeniser, pooled, stored.train, train_pooled, left_out), keys, is_own


def _references(signatures: dict[str, str]) -> set[tuple[str, str]]:
    """Each split's signature, less the version of rsic."""
    return {(name, signed.partition("|")[2]) for name, signed in signatures.items()}


def _training_pictures(stored: StoredRun, progress: Progress) -> Pictures | None:
    """From the store, or else from the run's dataset if that is still as it was."""
    store, inputs = stored.folder.store, stored.results["inputs"]
    if pictures := read_pictures(store, inputs["pictures"]) if "pictures" in inputs else None:
        return pictures[stored.train.rows]
    spec = Spec.model_validate(stored.results["spec"])
    with suppress(InputError):
        dataset = load_dataset(spec.dataset, spec.text, spec.columns, spec.images)
        files = ImageFiles.check(spec, dataset, dataset.images, store, Rendering.of(spec.bands))
        if files.rows.digests == stored.digests:
            return Grouping(store, files, dataset.images).pictures[stored.train.rows]
    progress.note(
        f"the training images are no longer in {spec.dataset}, so only copies with the same pixels are found. "
        "Put them back to find resized copies and overlapping tiles too."
    )
    return None


def _has_training_features(stored: StoredRun, features: Array, train_key: str) -> NDArray[np.bool_]:
    training, rows = open_features(stored.folder.store, train_key), np.array(stored.train.rows)
    nearest = training[rows[nearest_rows(features, training, stored.train.rows)]]
    return np.linalg.norm(features - nearest, axis=1) <= _ROUNDING * np.linalg.norm(features, axis=1)


def _without(
    seen: set[int | str], splits: dict[str, list[CaptionedImage]], progress: Progress
) -> dict[str, list[CaptionedImage]]:
    kept = {name: [image for image in split if image.id not in seen] for name, split in splits.items()}
    if not kept[last := list(kept)[-1]]:
        raise InputError(
            f"each of the {len(splits[last]):,} {last} images is a training image of this run, a copy of one, "
            "or overlaps one. Give --dataset other images."
        )
    if names := [image.file for split in splits.values() for image in split if image.id in seen]:
        progress.note(
            f"left out {count(len(names), 'image')} that the models were trained on, as a copy or an overlapping "
            f"tile: {some(names, 3)}."
        )
    return {name: split for name, split in kept.items() if split}


def _extract(stored: StoredRun, name: str, files: ImageFiles, progress: Progress, device: str) -> dict[str, str]:
    backbone, rows = (trained := stored.backbone(name)), files.rows
    if trained.is_precomputed and files.regions:
        backbone, rows = files.regions
        if backbone.feature_size != trained.feature_size:
            raise InputError(
                f"bottom_up: {rows.files.address()} has {backbone.feature_size:,} values a region, and the run trained "
                f"on {trained.feature_size:,}. Give regions from the same detector."
            )
    features = FeatureSet.of(stored.folder.store, backbone, rows, stored.features[name], stored.results["salt"])
    if features.missing():
        progress.stage(f"Running {name} on {count(len(rows.names), 'image')}")
        for done in features.extract_here(device):
            progress.extracted(done, len(rows.names))
    return features.keys
