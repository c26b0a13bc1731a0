"""Each image's value of `group_by`, such as its scene class. It serves only to report scores by group."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import PurePosixPath

from rsic.data.dataset import CaptionedImage, Dataset
from rsic.data.layout import IMAGE_FOLDER
from rsic.errors import InputError, Note, count, some, suggestion

MOST_CATEGORIES = 1_000
NO_VALUE = "(no value)"

_FOLDER = re.compile(r"folder(?:\s*:\s*([1-9]\d?))?")
_PATHS = "To use the images' paths, write folder, folder:N for the Nth folder from the top, or prefix."


def categories_by_split(
    dataset: Dataset, splits: Mapping[str, Sequence[CaptionedImage]], group_by: str | None, note: Note
) -> dict[str, list[str]]:
    if not group_by:
        return {}
    values = iter(categories_of(dataset, [image for split in splits.values() for image in split], group_by, note))
    return {name: list(islice(values, len(split))) for name, split in splits.items()}


def categories_of(dataset: Dataset, images: Sequence[CaptionedImage], group_by: str, note: Note) -> list[str]:
    """A column of this name goes before the path. Values that differ only in letter case are one group."""
    is_column = any(image.category for image in dataset.images)
    values = [image.category if is_column else _in_path(image.file, group_by, dataset) for image in images]
    if not any(values):
        lacking = f'a "{group_by}"' if is_column else f"a {group_by} in its path, such as {images[0].file or 'none'}"
        raise InputError(f"group_by: no scored image of {dataset.address} has {lacking}. Name a column that they have.")
    if empty := [image.file or image.id for image, value in zip(images, values, strict=True) if not value]:
        note(f'group_by: the group "{NO_VALUE}" has {count(len(empty), "image")} with no {group_by}: {some(empty, 3)}.')
    spelling = {value.casefold(): value for value in reversed(values)} | {"": NO_VALUE}
    if (groups := len(spelling) - 1) > MOST_CATEGORIES:
        raise InputError(
            f'group_by: "{group_by}" has {groups:,} values, and the limit is {MOST_CATEGORIES:,}. '
            "Name a column that many images share, such as their class."
        )
    return [spelling[value.casefold()] for value in values]


def _in_path(file: str, group_by: str, dataset: Dataset) -> str:
    path, wanted = PurePosixPath(file.removeprefix(f"{IMAGE_FOLDER}/")), group_by.strip().lower()
    if wanted == "prefix":
        return path.stem.rstrip("0123456789_- ()")
    if not (found := _FOLDER.fullmatch(wanted)):
        columns = f" Its columns are: {some(dataset.columns)}." if dataset.columns else ""
        raise InputError(
            f'group_by: no image of {dataset.address} has a "{group_by}".{columns} {_PATHS}'
            + suggestion(group_by, [*dataset.columns, "folder", "prefix"])
        )
    folders = path.parts[:-1]
    return "".join(folders[int(found[1]) - 1 : int(found[1])] if found[1] else folders[-1:])
