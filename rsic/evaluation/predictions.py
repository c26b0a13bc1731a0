"""Reading predictions, and finding the image that each one describes."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from rsic.data.caption_file import Problems
from rsic.data.dataset import CaptionedImage, Dataset
from rsic.data.file_names import NameIndex, image_file, is_image
from rsic.data.formats.coco import read_pairs
from rsic.data.json_file import locate, parse_json, read_json
from rsic.errors import InputError, count, some
from rsic.store import StrPath

Source = StrPath | Sequence[Mapping[str, Any]] | Mapping[Any, Any]
"""A file's address, or the parsed contents of such a file."""

GROUP = "image_group"
"""The field of a run's predictions that holds each image's group. The images of one group are resampled together."""

_EXPECTED = (
    'Pass JSON such as [{"image_id": 7, "caption": "a road"}, ...], or a run\'s trials/ID/test.json. '
    "The references are the last argument."
)


@dataclass(frozen=True)
class Predictions:
    where: str
    pairs: list[tuple[int | str, str]]
    groups: list[Any]
    """Each pair's `GROUP` or None, if the file is a list of records."""

    @classmethod
    def read(cls, source: Source) -> "Predictions":
        if isinstance(source, str | os.PathLike):
            if Path(source).is_dir():
                raise InputError(f"{source} is a folder. {_EXPECTED}")
            if str(source).lower().endswith((".csv", ".tsv")):
                raise InputError(f"{source} is a table. {_EXPECTED}")
            files, name = locate(str(source))
            where, document = files.address(name), read_json(files, name, _EXPECTED)
        else:
            where, document = "the prediction list", as_read(source, "the prediction list")
        if isinstance(document, dict) and "images" in document and "annotations" not in document:
            kind = "references" if isinstance(document["images"], list) else "a report"
            raise InputError(f"{where} holds {kind}, not predictions. {_EXPECTED}")
        problems = Problems()
        pairs = read_pairs(document, problems) if isinstance(document, list | dict) else []
        problems.raise_if_any(where)
        if not pairs:
            raise InputError(f"{where} holds no predictions. {_EXPECTED}")
        return cls(where, pairs, [row.get(GROUP) for row in document] if isinstance(document, list) else [])

    def groups_by_image(self, dataset: Dataset) -> dict[int | str, str]:
        """Each image's group. Call it after `by_image` has checked the ids."""
        index, rows = _ImageIndex(dataset.images), zip(self.pairs, self.groups, strict=False)
        return {index.find(str(name))[0].id: str(group) for (name, _), group in rows if group is not None}

    def by_image(self, dataset: Dataset) -> dict[int | str, str]:
        """Each caption under its image's id in the dataset. One error lists the unknown, ambiguous and repeated ids."""
        index, given = _ImageIndex(dataset.images), defaultdict(list)
        unknown, ambiguous, uncaptioned = list[int | str](), list[int | str](), list[int | str]()
        for identity, caption in self.pairs:
            found = index.find(str(identity))
            if len(found) != 1:
                (ambiguous if found else unknown).append(identity)
            elif not found[0].captions:
                uncaptioned.append(identity)
            else:
                given[found[0].id].append((identity, caption))
        self._check_ids_are_not_stems(index, dataset)
        repeated: list[int | str] = [
            " = ".join(dict.fromkeys(str(name) for name, _ in rows)) for rows in given.values() if len(rows) > 1
        ]
        first = dataset.images[0]
        example = f"{first.id}{first.file and ' or ' + PurePosixPath(first.file).name}"
        faults = [
            (unknown, "unknown id", f"that {dataset.address} lacks", f"An id there looks like {example}."),
            (ambiguous, "ambiguous id", "that could name several images", "Write the exact id or the full file name."),
            (uncaptioned, "image", "with no reference", "Add references, or remove these predictions."),
            (repeated, "image", "with duplicate predictions", "Keep one for each image, and pass the references last."),
        ]
        lines = (f"{count(len(ids), noun)} {what}: {some(ids)}. {advice}" for ids, noun, what, advice in faults if ids)
        Problems(lines).raise_if_any(self.where)
        return {identity: caption for identity, ((_, caption),) in given.items()}

    def _check_ids_are_not_stems(self, index: "_ImageIndex", dataset: Dataset) -> None:
        """In UCM and Sydney, the number in a file's name is the next image's id. That error would still score well."""
        numbers = [str(identity) for identity, _ in self.pairs]
        by_id = {found[0].split if len(found := index.find(number)) == 1 else None for number in numbers}
        if (len(by_id) == 1 and None not in by_id) or not all(map(str.isdecimal, numbers)):
            return
        by_stem = [index.by_file_name(number) for number in numbers]
        if all(len(found) == 1 for found in by_stem) and len({found[0].split for found in by_stem}) == 1:
            image = by_stem[0][0]
            name = PurePosixPath(image.file).name
            raise InputError(
                f"{self.where}: its ids look like file names without their extension. In {dataset.address}, "
                f'{name} has the id {image.id}. Write "{name}" or {image.id} for it, and likewise for the rest.'
            )


def as_read(contents: object, where: str) -> Any:
    """Python values as if they had been saved as JSON and read back. NumPy numbers and paths become strings."""
    rows = {str(key): value for key, value in contents.items()} if isinstance(contents, Mapping) else contents
    if isinstance(contents, Mapping) and isinstance(rows, dict) and len(rows) < len(contents):
        raise InputError(f"{where} holds one id both as a number and as a string. Remove one.")
    return parse_json(json.dumps(rows, default=str), where)


class _ImageIndex:
    """Finds an image by its id or, failing that, by its file name. The order matters: in UCM, image 1 is 2.tif."""

    def __init__(self, images: Sequence[CaptionedImage]) -> None:
        self._by_id = {str(image.id): image for image in images}

    def find(self, name: str) -> list[CaptionedImage]:
        if name in self._by_id:
            return [self._by_id[name]]
        if not name.isdecimal():
            return self.by_file_name(name)
        # With leading zeros, a number is a padded id or a file's stem. Without them, it is an unknown id.
        found = [self._by_id.get(name.lstrip("0") or "0"), *self.by_file_name(name)] if name[0] == "0" else []
        return list({image.id: image for image in found if image}.values())

    def by_file_name(self, name: str) -> list[CaptionedImage]:
        path = PurePosixPath(image_file(name))
        ids = next(filter(None, map(self._names.find, (str(path), path.name, path.stem))), [])
        return [self._by_id[identity] for identity in ids]

    @cached_property
    def _names(self) -> NameIndex[str]:
        names = [(image.file.removeprefix("images/"), key) for key, image in self._by_id.items() if image.file]
        names += [(key, key) for key in self._by_id if not key.isdecimal()]  # pycocoevalcap's ids are often file names
        # References may name files that rsic cannot read, such as JPEG 2000.
        return NameIndex(names + [(PurePosixPath(name).stem, key) for name, key in names if not is_image(name)])
