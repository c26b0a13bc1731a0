"""Images that are missing or unreadable, and held-out images that have a copy in another split."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import SPLITS, CaptionedImage
from rsic.store import Store
from rsic.vision.images import MISSING, decode, inspect_files, unusable_images
from rsic.vision.likeness import NEAR, closest, groups_of_near, sketch
from rsic.vision.rendering import BadImage, Rendering


@dataclass(frozen=True)
class _Look:
    pixels: str
    """Their hash, which a lossless copy in another format shares."""
    sketch: NDArray[np.float32]


def audit_images(files: Store, images: Sequence[CaptionedImage], rendering: Rendering) -> dict[str, Any]:
    names = [image.file for image in images]
    looks = dict(zip(names, inspect_files(files, names, partial(_look, rendering)), strict=True))
    problems = {name: str(look) for name, look in looks.items() if isinstance(look, BadImage)}
    readable = {name: look for name, look in looks.items() if isinstance(look, _Look)}
    split_of = {name: image.split for name, image in zip(names, images, strict=True)}
    splits = {split: {name: look for name, look in readable.items() if split_of[name] == split} for split in SPLITS}
    copies = [
        {"image": name, "split": later, "twin": twin, "twin_split": earlier, "likeness": likeness}
        for earlier, later in combinations(SPLITS, 2)
        for name, twin, likeness in _copies(splits[later], splits[earlier])
    ]
    times = Counter((split_of[name], look.pixels) for name, look in readable.items())
    return {
        "missing_images": [name for name, problem in problems.items() if problem == MISSING],
        "unreadable_images": {name: problem for name, problem in problems.items() if problem != MISSING},
        "identical_images": [copy for copy in copies if copy["likeness"] == 1],
        "near_identical_images": [copy for copy in copies if copy["likeness"] != 1],
        "identical_within_a_split": sum(n - 1 for n in times.values()),
    }


def groups_of_copies(files: Store, names: Sequence[str], rendering: Rendering) -> list[int]:
    """A number for each image, which it shares with all that the audit would call its copies, and with theirs."""
    found = dict(zip(names, inspect_files(files, names, partial(_look, rendering)), strict=True))
    if problems := {name: str(look) for name, look in found.items() if isinstance(look, BadImage)}:
        raise unusable_images(files, problems)
    looks = [look for look in found.values() if isinstance(look, _Look)]
    distinct = {look.pixels: look.sketch for look in looks}
    group_of = dict(zip(distinct, groups_of_near(np.stack(list(distinct.values()))).tolist(), strict=True))
    return [group_of[look.pixels] for look in looks]


def _look(rendering: Rendering, data: bytes) -> _Look:
    image = decode(data, rendering)
    return _Look(f"{image.size}{hashlib.sha256(image.tobytes()).hexdigest()}", sketch(image))


def _copies(ours: dict[str, _Look], theirs: dict[str, _Look]) -> list[tuple[str, str, float]]:
    """One twin at most for each of our images, so a thousand blank tiles make no million pairs. Identical is 1."""
    if not (ours and theirs):
        return []
    by_pixels, names = {look.pixels: name for name, look in theirs.items()}, list(theirs)
    rows, likeness = closest(*(np.stack([look.sketch for look in looks.values()]) for looks in (ours, theirs)))
    return [
        (name, by_pixels[look.pixels], 1.0)
        if look.pixels in by_pixels
        else (name, names[row], min(round(near, 3), 0.999))
        for (name, look), row, near in zip(ours.items(), rows, likeness.tolist(), strict=True)
        if look.pixels in by_pixels or near >= NEAR
    ]
