"""Reading predictions, and finding the image that each one describes."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from rsic.data.coco import read_pairs
from rsic.data.dataset import CaptionedImage, Dataset
from rsic.data.fields import Problems
from rsic.data.json_file import locate, parse_json, read_json
from rsic.errors import InputError, count, some

Source = str | os.PathLike[str] | Sequence[Mapping[str, Any]] | Mapping[Any, Any]
"""A file's address, or what the file would hold."""


@dataclass(frozen=True)
class Predictions:
    where: str
    pairs: list[tuple[int | str, str]]

    @classmethod
    def read(cls, source: Source) -> "Predictions":
        if isinstance(source, str | os.PathLike):
            files, name = locate(str(source))
            where, document = files.address(name), read_json(files, name, "Give a JSON file of predictions.")
        else:
            where, document = "the predictions", as_read(source, "the predictions")
        if isinstance(document, dict) and "images" in document and "annotations" not in document:
            raise InputError(f"{where} holds references, not predictions. The references come last.")
        problems = Problems()
        pairs = read_pairs(document, problems) if isinstance(document, list | dict) else []
        problems.refuse(where)
        if not pairs:
            raise InputError(f'{where} holds no predictions. Write [{{"image_id": 7, "caption": "a road"}}, ...].')
        return cls(where, pairs)

    def by_image(self, dataset: Dataset) -> dict[int | str, str]:
        """Each caption under its image's own id. Ids that are unknown, ambiguous or repeated are named."""
        finder, given = _Finder(dataset.images), defaultdict(list)
        unknown: list[int | str] = []
        ambiguous: list[int | str] = []
        uncaptioned: list[int | str] = []
        for identity, caption in self.pairs:
            found = finder.find(str(identity))
            if len(found) != 1:
                (ambiguous if found else unknown).append(identity)
            elif not found[0].captions:
                uncaptioned.append(identity)
            else:
                given[found[0].id].append((identity, caption))
        repeated: list[int | str] = [
            " = ".join(dict.fromkeys(str(name) for name, _ in rows)) for rows in given.values() if len(rows) > 1
        ]
        first = dataset.images[0]
        example = f"{first.id}{first.file and ' or ' + PurePosixPath(first.file).name}"
        Problems(
            f"{count(len(names), noun)} {what}: {some(names)}. {advice}"
            for names, noun, what, advice in [
                (unknown, "unknown id", f"that {dataset.address} lacks", f"An id there looks like {example}."),
                (ambiguous, "ambiguous id", "that could name several images", "Give the image's id or its whole path."),
                (uncaptioned, "image", "with no reference", "Add references, or remove these predictions."),
                (repeated, "image", "with duplicate predictions", "Keep one for each image; references come last."),
            ]
            if names
        ).refuse(self.where)
        return {identity: caption for identity, ((_, caption),) in given.items()}


def as_read(contents: object, where: str) -> Any:
    """Python values, as if they had been saved and read back. NumPy's numbers and paths become text."""
    rows = {str(key): value for key, value in contents.items()} if isinstance(contents, Mapping) else contents
    if isinstance(contents, Mapping) and isinstance(rows, dict) and len(rows) < len(contents):
        raise InputError(f"{where} hold one id both as a number and as a text. Remove one.")
    return parse_json(json.dumps(rows, default=str), where)


class _Finder:
    """An id goes before a file's name: in UCM, image 1 is 2.tif."""

    def __init__(self, images: Sequence[CaptionedImage]) -> None:
        self._by_id = {str(image.id): image for image in images}
        self._by_name: dict[str, list[CaptionedImage]] = {}

    def find(self, name: str) -> list[CaptionedImage]:
        if name in self._by_id:
            return [self._by_id[name]]
        index = self._index()
        whole = name.lower().replace("\\", "/")
        if whole.isdecimal():
            # With zeros in front, it is a file's stem or a padded id. Without, it is an id, and an unknown one.
            twins = [self._by_id.get(whole.lstrip("0") or "0"), *index.get(whole, [])] if whole[0] == "0" else []
            return list({image.id: image for image in twins if image}.values())
        path = PurePosixPath(whole)
        endings = ["/".join(path.parts[start:]) for start in range(max(len(path.parts) - 16, 0), len(path.parts))]
        return next((index[key] for key in [*endings, path.stem] if key in index), [])

    def _index(self) -> dict[str, list[CaptionedImage]]:
        if not self._by_name:
            for identity, image in self._by_id.items():
                # pycocoevalcap's tables are often keyed by file name.
                names = [image.file.removeprefix("images/"), *([] if identity.isdecimal() else [identity])]
                paths = [PurePosixPath(name.lower()) for name in names if name]
                for key in {key for path in paths for key in (str(path), path.name, path.stem)}:
                    self._by_name.setdefault(key, []).append(image)
        return self._by_name
