"""Checking a dataset's image files and, with `skip_bad_images`, going on without the missing and unreadable ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rsic.data.dataset import CaptionedImage, Dataset
from rsic.errors import InputError, Note, count, some
from rsic.vision.groups import Grouping
from rsic.vision.images import UnusableImages
from rsic.vision.readers import MISSING


@dataclass(frozen=True)
class Skipped:
    images: list[CaptionedImage] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """By file."""

    @property
    def by_split(self) -> dict[str, int]:
        return dict(Counter(image.split for image in self.images))


def usable_images(
    dataset: Dataset,
    images: Sequence[CaptionedImage],
    check: Callable[[Sequence[CaptionedImage]], Grouping],
    may_skip: bool,
    note: Note,
) -> tuple[Grouping, Skipped]:
    """`check` hashes the files. Damage in the middle of a file shows only later, when it is decoded."""
    if not may_skip:
        return check(images), Skipped()
    problems: dict[str, str] = {}
    error = UnusableImages(
        dataset.files, {i.file: dataset.unfound[i.file] for i in images if i.file in dataset.unfound}
    )
    while True:
        problems |= {name: MISSING if why.startswith(MISSING) else why for name, why in error.problems.items()}
        kept = [image for image in images if image.file not in problems]
        if 2 * len(kept) < len(images):
            raise InputError(
                f"skip_bad_images would leave out {len(images) - len(kept):,} of {len(images):,} images, which is more "
                f"than half. Is a setting such as images or bands wrong?{error.listing}"
            )
        try:
            if (grouping := check(kept)).files.has_pixels:
                _ = grouping.pictures
            break
        except UnusableImages as found:
            error = found
    if problems:
        note(skipped_note(problems, len(images)))
    return grouping, Skipped([image for image in images if image.file in problems], problems)


def skipped_note(problems: dict[str, str], images: int) -> str:
    shown = some([f"{name} {why}" for name, why in problems.items()], 3)
    return f"skipped {len(problems):,} of {count(images, 'image')}: {shown}."
