"""A finished run as `evaluate` opens it, and the images and features that it is scored on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import UNSPLIT, CaptionedImage, Dataset
from rsic.data.loading import check_held_out, check_splits
from rsic.data.ptb import ScoringTokenizer
from rsic.data.splits import Split
from rsic.errors import InputError, count, some, suggestion
from rsic.evaluation.baselines import HeldOut
from rsic.evaluation.results import CombinedResults, Results
from rsic.evaluation.results_file import read_results
from rsic.jobs import Executor
from rsic.metrics.scores import references_in, signature
from rsic.pretrained.files import BaseModel
from rsic.progress import Progress
from rsic.retrieval.search import are_equal, nearest_rows
from rsic.spec.loading import load_spec
from rsic.spec.registry import Component
from rsic.spec.schema import Spec
from rsic.spec.settings import TrialConfig
from rsic.store import open_store
from rsic.store.lease import at_work
from rsic.store.runs import RunFolder
from rsic.vision.backbones import Backbone
from rsic.vision.bad_images import Skipped, usable_images
from rsic.vision.datasets import dataset_to_train
from rsic.vision.duplicates import Fingerprints
from rsic.vision.extraction import FeatureSet, extractions
from rsic.vision.features import Array, is_complete, open_features, rows_by_id, stored_digests
from rsic.vision.groups import Grouping, notes_on_groups, with_groups
from rsic.vision.image_files import ImageFiles
from rsic.vision.inspection import read_fingerprints
from rsic.vision.rendering import Rendering


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    results: Results
    train: Split
    features: dict[str, dict[str, str]]
    """For each backbone, the key of each kind of features that the run trained on."""
    digests: list[str]
    """The image of each row of those features."""

    @classmethod
    def open(cls, folder: RunFolder, executor: Executor) -> "StoredRun":
        """Features that the store has lost are extracted again, if the run's dataset is unchanged."""
        if (results := read_results(folder)) is None:
            names = folder.store.folders("runs")
            raise InputError(
                f"{folder.address('results.json')} does not exist. "
                f"Give a run's name with its --store, or its folder.{suggestion(folder.name, names)}"
            )
        if isinstance(results, CombinedResults):
            runs = ", ".join(dataset.run for dataset in results.datasets.values())
            raise InputError(f"{folder.name} has several datasets, each with a run. Give one: {runs}.")
        train = Split.read(folder.store, results.inputs["train"])
        features = {name: entry["kinds"] for name, entry in results.inputs["backbones"].items()}
        keys = [key for kinds in features.values() for key in kinds.values()]
        if train and any(t.val for t in results.trials) and not all(is_complete(folder.store, key) for key in keys):
            _extract_again(cls(folder, results, train, features, []), executor)
        digests = [stored_digests(folder.store, key) or [] for key in keys]
        if not (train and all(digests) and any(trial.val for trial in results.trials)):
            raise InputError(
                f"{folder.address()} lacks what scoring needs. Run its spec again, which trains nothing that is stored."
            )
        return cls(folder, results, train, features, digests[0])

    @property
    def rendering(self) -> Rendering:
        """As in training."""
        return Rendering.from_dict(self.results.inputs["rendering"]).as_trained(
            self.results.inputs.get("preprocessing")
        )

    def is_dataset(self, address: str) -> bool:
        return open_store(address).address() == open_store(self.results.spec["dataset"]).address()

    def base(self, config: TrialConfig) -> BaseModel | None:
        name = config.base_model
        return BaseModel.of(self.results.inputs["base_models"][name], self.folder.store) if name else None

    def model(self, name: str) -> Component:
        return _unchanged(name, self.results.inputs["models"][name]["code"])


def _extract_again(stored: StoredRun, executor: Executor) -> None:
    store, spec = stored.folder.store, load_spec(stored.results.spec)
    with suppress(InputError):
        dataset = dataset_to_train(spec)
        files = ImageFiles.check(spec, dataset, dataset.images, store, stored.rendering)
        sets = {name: _feature_set(stored, name, files) for name in stored.features}
        if all(each.keys == stored.features[name] for name, each in sets.items()):
            executor.progress.note("the store has lost some of this run's features, so they are extracted again.")
            with at_work(store, "evaluate", executor.progress):
                for job in extractions(sets.values()):
                    executor.run(job)


def _unchanged(name: str, identity: str) -> Component:
    """A user's own code is read from their disk, never from the store."""
    component = Component.named(name)
    if component.identity != identity:
        raise InputError(f"{name} has changed since the run trained with it. Restore the file, or run the spec again.")
    return component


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


def images_to_score(
    stored: StoredRun,
    spec: Spec,
    dataset: Dataset,
    splits: dict[str, list[CaptionedImage]],
    are_bands_given: bool,
    progress: Progress,
) -> tuple[Grouping, Skipped]:
    store, trained = stored.folder.store, stored.rendering
    rendering = trained.changed((spec.bands or ()) if are_bands_given else None, spec.stretch)

    def check(images: Sequence[CaptionedImage]) -> Grouping:
        files = ImageFiles.check(spec, dataset, images, store, rendering, are_bands_given=are_bands_given)
        return Grouping(store, files, images)

    images = [image for split in splits.values() for image in split]
    grouping, skipped = usable_images(dataset, images, check, spec.skip_bad_images, progress.note)
    if skipped.images:
        check_held_out(replace(dataset, images=tuple(grouping.images)), skipped.by_split)
    return grouping, skipped


def held_out_of(
    stored: StoredRun, spec: Spec, dataset: Dataset, grouping: Grouping, skipped: Skipped, executor: Executor
) -> tuple[HeldOut, dict[str, dict[str, str]], bool]:
    """The images to score, the keys of each kind of their features, and whether the dataset is the run's own."""
    progress, store, images, files = executor.progress, stored.folder.store, grouping.images, grouping.files
    splits = {name: found for name in ("val", "test") if (found := [i for i in images if i.split == name])}
    trained, tokenizer = stored.rendering, ScoringTokenizer.of(dataset)
    rendering, is_in_place = files.rows.rendering if files.has_pixels else trained, stored.is_dataset(spec.dataset)

    keys, known = stored.features, stored.digests
    has_every_image = set(known).issuperset(files.digests)
    is_read_alike = (rendering.bands, rendering.stretches) == (trained.bands, trained.stretches)
    if not (has_every_image and is_read_alike and spec.bottom_up == stored.results.spec["bottom_up"]):
        sets = {name: _feature_set(stored, name, files) for name in keys}
        for job in extractions(sets.values()):
            executor.run(job)
        keys, known = {name: each.keys for name, each in sets.items()}, files.rows.digests
    row_of = rows_by_id(images, files.digests, among=known)
    pooled, train_pooled = ({name: kinds["pooled"] for name, kinds in each.items()} for each in (keys, stored.features))

    signatures = {name: signature([i.captions for i in split], tokenizer.name) for name, split in splits.items()}
    has_moved = has_every_image and _references(stored.results.signatures) <= _references(signatures)
    trained_on = {stored.digests[row] for row in stored.train.rows}
    is_seen = np.array([digest in trained_on for digest in files.digests])
    if is_own := is_in_place or has_moved:
        if is_seen.any():
            progress.note(f"the models were trained on {is_seen.sum():,} of these {len(images):,} images.")
        kept = splits
    else:
        if training := _training_pictures(stored, progress) if files.has_pixels else None:
            copies = grouping.fingerprints.duplicates_among(training)
            is_seen |= [copies[grouping.row_of[image.id]] is not None for image in images]
        else:
            name, rows = next(iter(pooled)), [row_of[image.id] for image in images]
            is_seen |= _has_training_features(stored, open_features(store, pooled[name])[rows], train_pooled[name])
        kept = _without({image.id for image, seen in zip(images, is_seen, strict=True) if seen}, splits, progress)

    located = {name: with_groups(Split.of(split, row_of), grouping.groups(split)) for name, split in kept.items()}
    for note in notes_on_groups(located):
        progress.note(note)
    left_out = {name: len(split) - len(kept.get(name, ())) for name, split in splits.items()}
    return (
        HeldOut(store, located, tokenizer, pooled, stored.train, train_pooled, skipped.by_split, left_out),
        keys,
        is_own,
    )


def _references(signatures: dict[str, str]) -> set[tuple[str, str]]:
    """The hash in each split's signature."""
    return {(name, references_in(signed)) for name, signed in signatures.items()}


def _training_pictures(stored: StoredRun, progress: Progress) -> Fingerprints | None:
    """From the store. Release 0.1.0 did not store them, so they then come from the run's dataset if it is unchanged."""
    store, inputs = stored.folder.store, stored.results.inputs
    if pictures := read_fingerprints(store, inputs["pictures"]) if "pictures" in inputs else None:
        return pictures[stored.train.rows]
    spec = Spec.model_validate(stored.results.spec)
    with suppress(InputError):
        dataset = dataset_to_train(spec)
        files = ImageFiles.check(
            spec,
            dataset,
            dataset.images,
            store,
            replace(Rendering.of(spec.bands), as_stored=stored.rendering.as_stored),
        )
        if files.rows.digests == stored.digests:
            return Grouping(store, files, dataset.images).fingerprints[stored.train.rows]
    progress.note(
        f"the training images are no longer in {spec.dataset}, so only copies with the same pixels are found. "
        "Put them back to find resized copies and overlapping tiles too."
    )
    return None


def _has_training_features(stored: StoredRun, features: Array, train_key: str) -> NDArray[np.bool_]:
    training, rows = open_features(stored.folder.store, train_key), np.array(stored.train.rows)
    return are_equal(features, training[rows[nearest_rows(features, training, stored.train.rows)]])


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


def _feature_set(stored: StoredRun, name: str, files: ImageFiles) -> FeatureSet:
    entry = stored.results.inputs["backbones"][name]
    trained = Backbone(_unchanged(entry["name"], entry["code"]), **entry["backbone"])
    backbone, rows = trained, files.rows
    if trained.is_precomputed and files.regions:
        backbone, rows = files.regions
        if backbone.feature_size != trained.feature_size:
            raise InputError(
                f"bottom_up: {rows.files.address()} has {backbone.feature_size:,} values a region, and the run trained "
                f"on {trained.feature_size:,}. Give regions from the same detector."
            )
    return FeatureSet.of(stored.folder.store, backbone, rows, stored.features[name], stored.results.salt)
