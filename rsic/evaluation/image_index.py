"""Finding the image of a dataset that a prediction names, by its id or its file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import PurePosixPath

from rsic.data.dataset import CaptionedImage
from rsic.data.file_names import NameIndex, image_file, is_image
from rsic.errors import InputError


class ImageIndex:
    """An id goes before a file name. The order matters: in UCM, image 1 is 2.tif."""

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
        ids = next(filter(None, map(self._names.find, (str(path), path.name, _stem(name)))), [])
        return [self._by_id[identity] for identity in ids]

    def check_ids_are_not_stems(self, ids: Sequence[int | str], where: str, references: str) -> None:
        """In UCM and Sydney, the number in a file's name is the next image's id. That error would still score well."""
        numbers = list(map(str, ids))
        by_id = {found[0].split if len(found := self.find(number)) == 1 else None for number in numbers}
        if (len(by_id) == 1 and None not in by_id) or not all(map(str.isdecimal, numbers)):
            return
        by_stem = [self.by_file_name(number) for number in numbers]
        if all(len(found) == 1 for found in by_stem) and len({found[0].split for found in by_stem}) == 1:
            image = by_stem[0][0]
            name = PurePosixPath(image.file).name
            raise InputError(
                f"{where}: its ids look like file names without their extension. In {references}, "
                f'{name} has the id {image.id}. Write "{name}" or {image.id} for it, and likewise for the rest.'
            )

    @cached_property
    def _names(self) -> NameIndex[str]:
        names = [(image.file.removeprefix("images/"), key) for key, image in self._by_id.items() if image.file]
        names += [(key, key) for key in self._by_id if not key.isdecimal()]  # pycocoevalcap's ids are often file names
        # References may name files that rsic cannot read, such as JPEG 2000.
        return NameIndex(names + [(_stem(name), key) for name, key in names if not is_image(name)])


def _stem(name: str) -> str:
    """The window in a tile's name is not a suffix."""
    path = PurePosixPath(image_file(name))
    return path.name if "#xywh=" in name else path.stem
