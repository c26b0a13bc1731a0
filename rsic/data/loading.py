"""From an address to a dataset: any that can be scored against, or one that is fit for models."""

import gc
import posixpath
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from rsic.data.caption_file import CaptionFile, Problems
from rsic.data.dataset import SPLITS, UNSPLIT, CaptionedImage, Dataset
from rsic.data.formats import READERS
from rsic.data.formats.json_jsonl import images_in, read_document
from rsic.data.formats.parquet import ParquetImages
from rsic.data.layout import caption_files, find_images, split_in, with_listed_splits
from rsic.errors import InputError
from rsic.store import Folder, open_store

TEXTS = ("tokens", "raw")

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


def read_dataset(
    address: str,
    text: str = "tokens",
    if_absent: str = "Give a caption file, or its folder.",
    columns: Mapping[str, list[str]] = {},
    split_by: str | None = None,
) -> Dataset:
    """The captions alone, from a file or from those of a folder. No image is looked for."""
    _check_text(text)
    files, splits = caption_files(address, if_absent)
    parts, embedded = [], dict[str, str]()
    with _no_garbage_collection():
        for name, split in splits.items():
            file = CaptionFile(files, name, text, columns, split, split_by, is_table=bool(columns), embedded=embedded)
            parts.append(_dataset(file, _read(file)))
    dataset = parts[0] if len(splits) == 1 and "/" not in name else _joined(dict(zip(splits, parts, strict=True)))
    dataset = with_listed_splits(dataset, name) if len(splits) == 1 else dataset
    return replace(dataset, files=ParquetImages(Path(), files, tuple(splits), embedded)) if embedded else dataset


def table_columns(address: str) -> list[str]:
    """The names of a caption table's columns, even if the table cannot be used as it is. Other files have none."""
    files, splits = caption_files(address, "Check the path.")
    file = CaptionFile(files, next(iter(splits)), is_table=True)
    with suppress(InputError):
        _read(file)
    return file.column_names


def dataset_of(document: Any, name: str, text: str) -> Dataset:
    """From what a JSON file would hold."""
    _check_text(text)
    file = CaptionFile(Folder(Path()), name, text)
    return _dataset(file, images_in(document, file))


def load_dataset(
    address: str,
    text: str = "tokens",
    columns: Mapping[str, list[str]] = {},
    images: str | None = None,
    split_by: str | None = None,
) -> Dataset:
    """A dataset to train on: a file and a caption for each image, and all but the splits that rsic can make."""
    absent = "Put a caption file and the images there, or pass --set dataset=FOLDER."
    dataset = read_dataset(address, text, absent, columns, split_by)
    check_splits(dataset, [name for name in (*SPLITS, UNSPLIT) if name not in splits_to_make(dataset)])
    for name in ("val", "test"):
        if len(dataset.split(name)) == 1:
            raise InputError(
                f"{dataset.address}: the {name} split has one image, and CIDEr is always 0 on one. Give it two or more."
            )
    return find_images(dataset, open_store(images) if images else None)


def splits_to_make(dataset: Dataset) -> list[str]:
    """A Karpathy file always has three, so there an absent one is a mistake."""
    named = {image.split for image in dataset.images}
    if dataset.is_karpathy or not named & {"train", UNSPLIT}:
        return []
    return [name for name in SPLITS if name not in named]


def check_splits(dataset: Dataset, names: Collection[str]) -> None:
    """Refuse a split among these that is empty, or has an image with no caption or no file name."""
    problems = Problems()
    for image in dataset.images:
        if image.split in names and not image.captions:
            problems.add(
                f"{image.place} ({image.file or image.id})", "the image has no caption. Add one, or remove it."
            )
        elif image.split in names and not image.file:
            problems.add(image.place, 'the image has no "file_name". Add it to "images".')
    empty = (name for name in names if name != UNSPLIT and not dataset.split(name))
    problems += [f'the {name} split is empty. Give some images "split": "{name}".' for name in empty]
    problems.raise_if_any(dataset.address)


def _check_text(text: str) -> None:
    if text not in TEXTS:
        raise InputError(f'the text is "{text}". Choose tokens or raw.')


def _read(file: CaptionFile) -> list[CaptionedImage]:
    if (suffix := PurePosixPath(file.name).suffix.lower()) in _SPREADSHEETS:
        raise InputError(f"{file.address} is a spreadsheet. Save it as CSV, in UTF-8.")
    return READERS.get(suffix, read_document)(file)


def _dataset(file: CaptionFile, images: list[CaptionedImage]) -> Dataset:
    file.problems.raise_if_any(file.address)
    if file.split_by and images and not any(image.group for image in images):
        raise InputError(f'split_by: no image of {file.address} has a "{file.split_by}". Name a column or field of it.')
    for image in (image for image in images if file.split_by and not image.group):
        file.problems.add(image.place, f'"{file.split_by}" is empty, and split_by needs it. Give each image a value.')
    file.problems.raise_if_any(file.address)
    if not any(image.captions for image in images):
        raise InputError(f"{file.address} holds no captions. Give a file that names each image beside its captions.")
    return Dataset(file.files, file.address, tuple(images), file.tokeniser, file.is_karpathy, tuple(file.notes))


def _joined(parts: dict[str, Dataset]) -> Dataset:
    """A file that lies in its split's folder names the images beside it."""
    first, *others = parts.values()
    if any(part.tokeniser != first.tokeniser for part in others):
        raise InputError(f'{first.files.address()}: only some caption files have "tokens". Choose the raw text.')
    images: dict[tuple[str, str], CaptionedImage] = {}
    for name, part in parts.items():
        folder = posixpath.dirname(name)
        is_beside = not name.lower().endswith(".parquet") and (split_in(folder) != UNSPLIT or "metadata" in name)
        for image in part.images:
            file = posixpath.join(folder, image.file) if is_beside and image.file else image.file
            image = replace(image, file=file, place=f"{image.place} of {name}")
            if earlier := images.get(key := (image.split, file or str(image.id))):  # its rows lie in two shards
                wordless = earlier.wordless_captions + image.wordless_captions
                image = replace(earlier, captions=earlier.captions + image.captions, wordless_captions=wordless)
            images[key] = image
    joined, notes = list(images.values()), [note for part in parts.values() for note in part.notes]
    if len({str(image.id) for image in joined}) < len(joined):
        are_distinct = len({image.file for image in joined if image.file}) == len(joined)
        joined = [replace(i, id=i.file if are_distinct else f"{i.split}/{i.file or i.id}") for i in joined]
        notes.append(f'the splits share ids, so an image\'s id is its name, as "{joined[0].id}".')
    return replace(first, address=first.files.address(), images=tuple(joined), notes=tuple(notes))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycle, and the collector would look through them again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
