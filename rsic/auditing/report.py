"""A dataset's whole audit."""

import os
from typing import Any

from rsic.auditing.captions import captions_of, describe_captions, overlap, raw_against_tokens
from rsic.auditing.findings import findings
from rsic.auditing.held_out import compare_held_out
from rsic.auditing.images import audit_images
from rsic.data.dataset import SPLITS, UNSPLIT, Dataset
from rsic.data.loading import read_dataset
from rsic.errors import InputError
from rsic.store import Store, open_store


def audit(
    dataset: str | os.PathLike[str], images: str | os.PathLike[str] | None = None, *, text: str = "tokens"
) -> dict[str, Any]:
    """What is wrong or odd in a dataset. Its images lie in `images`, or else in `images/` beside its caption file."""
    folder = None if images is None else open_store(images)
    if folder is not None and not folder.names(""):
        raise InputError(f"{folder.address()} is missing or empty. Give --images the folder that holds the images.")
    return audit_dataset(read_dataset(str(dataset), text), folder)


def audit_dataset(dataset: Dataset, folder: Store | None = None, reads_images: bool = True) -> dict[str, Any]:
    splits = {name: images for name in (*SPLITS, UNSPLIT) if (images := dataset.split(name))}
    training = set(captions_of(dataset.split("train")))
    by_split = {
        name: describe_captions(images) | (overlap(images, training) if training and name != "train" else {})
        for name, images in splits.items()
    }
    named = [image for image in dataset.images if image.file]
    names = [image.file if folder is None else image.file.removeprefix("images/") for image in named]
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
        "images_read": reads_images,
        **audit_images(folder or dataset.files, named if reads_images else [], names if reads_images else []),
    }
    return {"findings": list(findings(report)), **report}
