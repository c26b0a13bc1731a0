"""Held-out images that have a copy in another split, or overlap an image there."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from rsic.data.dataset import SPLITS, CaptionedImage
from rsic.vision.images import MISSING
from rsic.vision.pictures import Pictures

KINDS = {"identical": "identical_images", "near-identical": "near_identical_images"}
KINDS |= {"overlapping": "overlapping_images"}


def audit_images(images: Sequence[CaptionedImage], pictures: Pictures, problems: Mapping[str, str]) -> dict[str, Any]:
    """`pictures` has a row for each of `images`, and `problems` says why each other file could not be read."""
    rows_of: dict[str, list[int]] = {}
    for row, image in enumerate(images):
        rows_of.setdefault(image.split, []).append(row)
    splits = {name: pictures[rows] for name, rows in rows_of.items()}

    pairs: dict[str, list[dict[str, Any]]] = {field: [] for field in KINDS.values()}
    for earlier, later in combinations([name for name in SPLITS if name in splits], 2):
        for row, twin in zip(rows_of[later], splits[later].twins_among(splits[earlier]), strict=True):
            if twin:
                pair = {"image": images[row].file, "split": later}
                pair |= {"twin": images[rows_of[earlier][twin.row]].file, "twin_split": earlier}
                pairs[KINDS[twin.kind]].append({**pair, **({"likeness": twin.likeness} if twin.likeness else {})})
    return {
        "missing_images": [name for name, problem in problems.items() if problem == MISSING],
        "unreadable_images": {name: problem for name, problem in problems.items() if problem != MISSING},
        **pairs,
        "identical_within_a_split": sum(len(split) - len(np.unique(split.pixels)) for split in splits.values()),
        "overlapping_within_a_split": sum(
            int((split.first_overlapped() < np.arange(len(split))).sum()) for split in splits.values()
        ),
    }


def groups_across_splits(images: Sequence[CaptionedImage]) -> list[str]:
    """The values of the column `split_by` that stand in more than one split."""
    splits_of: dict[str, set[str]] = {}
    for image in images:
        if image.group and image.split in SPLITS:
            splits_of.setdefault(image.group, set()).add(image.split)
    return [group for group, splits in splits_of.items() if len(splits) > 1]
