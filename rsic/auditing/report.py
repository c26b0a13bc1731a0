"""A dataset's whole audit."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rsic.auditing.captions import captions_of, describe_captions, overlap, raw_against_tokens
from rsic.auditing.findings import findings
from rsic.auditing.held_out import compare_held_out
from rsic.auditing.images import audit_images, groups_across_splits
from rsic.data.dataset import SPLITS, UNSPLIT, Dataset
from rsic.data.fields import are_mostly_lossy
from rsic.data.finding import find_images
from rsic.data.loading import read_dataset
from rsic.spec_file import checked_settings
from rsic.store import open_store
from rsic.vision.images import for_files, which_are_rgb
from rsic.vision.pictures import NO_PICTURES, Pictures
from rsic.vision.rendering import Rendering


def audit(
    dataset: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
    *,
    text: str = "tokens",
    columns: Mapping[str, str | list[str]] | None = None,
    bands: Sequence[int] | str | None = None,
    split_by: str | None = None,
) -> dict[str, Any]:
    """What is wrong or odd in a dataset. `images`, `columns`, `bands` and `split_by` are as in a spec."""
    spec = checked_settings({"columns": columns or {}, "bands": bands, "split_by": split_by})
    captions = read_dataset(str(dataset), text, columns=spec.columns, split_by=spec.split_by)
    found = find_images(captions, None if images is None else open_store(images))
    names, rendering = [image.file for image in found.images if image.file], Rendering.of(spec.bands)
    if rendering.spares_rgb:
        rendering = for_files(rendering, which_are_rgb(found.files, names))
    report = audit_dataset(found, *Pictures.read(found.files, names, rendering))
    # Where every image is missing, the report says so once.
    hints = [f"{name} {line}" for name, line in found.unfound.items() if not line.endswith(").")][:3]
    return report | {"findings": [*found.notes, *report["findings"], *hints]}


def audit_dataset(dataset: Dataset, pictures: Pictures | None, problems: Mapping[str, str] = {}) -> dict[str, Any]:
    """`pictures` has a row for each image whose file has a name and no problem. It is None if none was read."""
    splits = {name: images for name in (*SPLITS, UNSPLIT) if (images := dataset.split(name))}
    training = set(captions_of(dataset.split("train")))
    by_split = {
        name: describe_captions(images) | (overlap(images, training) if training and name != "train" else {})
        for name, images in splits.items()
    }
    named = [image for image in dataset.images if image.file]
    report = {
        **describe_captions(dataset.images),
        "splits": {name: len(images) for name, images in splits.items()},
        "by_split": by_split,
        "tokeniser": dataset.tokeniser,
        "wordless_captions": dataset.wordless_captions,
        "uncaptioned_images": [image.file or image.id for image in dataset.images if not image.captions],
        "unnamed_images": len(dataset.images) - len(named),
        "raw_against_tokens": raw_against_tokens(dataset),
        "held_out": compare_held_out(dataset.split("val"), dataset.split("test"), training),
        "images_read": pictures is not None,
        **audit_images([i for i in named if pictures and i.file not in problems], pictures or NO_PICTURES, problems),
        "overlap_unchecked": are_mostly_lossy([image.file for image in named]) and not any(i.group for i in named),
        "groups_across_splits": groups_across_splits(dataset.images),
    }
    return {"findings": list(findings(report)), **report}
