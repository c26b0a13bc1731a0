"""The images that `evaluate` scores a stored run on, and their features."""

from dataclasses import replace

from rsic.data.dataset import UNSPLIT, CaptionedImage, Dataset
from rsic.data.loading import check_splits
from rsic.data.tokeniser import Tokeniser
from rsic.errors import InputError, count
from rsic.spec import Spec
from rsic.sweep.held_out import HeldOut
from rsic.sweep.image_files import ImageFiles
from rsic.sweep.progress import Progress
from rsic.sweep.stored_run import StoredRun
from rsic.training.split import Split
from rsic.vision.feature_set import FeatureSet
from rsic.vision.features import rows_by_id
from rsic.vision.rendering import Rendering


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
) -> tuple[HeldOut, dict[str, dict[str, str]]]:
    """With the keys of each kind of their features. The run's own serve if they hold every image."""
    store, images = stored.folder.store, [image for split in splits.values() for image in split]
    trained = Rendering.from_dict(stored.results["inputs"].get("rendering", {}))
    rendering = trained.changed(spec.bands or (), spec.stretch)
    files = ImageFiles.check(spec, dataset, images, store, rendering)
    trained_on = {stored.digests[row] for row in stored.train.rows}
    if leaked := sum(digest in trained_on for digest in files.digests):
        progress.note(f"the models were trained on {leaked:,} of these {len(images):,} images.")
    keys, known = stored.features, stored.digests
    is_read_alike = rendering == trained and spec.bottom_up == stored.results["spec"].get("bottom_up")
    if not (is_read_alike and set(known).issuperset(files.digests)):
        keys, known = {name: _extract(stored, name, files, progress, device) for name in keys}, files.rows.digests
    row_of = rows_by_id(images, files.digests, among=known)
    located = {name: Split.of(split, row_of) for name, split in splits.items()}
    pooled, train_pooled = ({name: kinds["pooled"] for name, kinds in each.items()} for each in (keys, stored.features))
    return HeldOut(store, located, Tokeniser.of(dataset), pooled, stored.train, train_pooled), keys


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
