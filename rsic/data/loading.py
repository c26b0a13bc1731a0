"""Loading a dataset: `read_dataset` reads captions to score against, and `load_dataset` checks one for training."""

import posixpath
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rsic.data.caption_file import CaptionFile, Embedded, Problems
from rsic.data.cleaning import typed_without_bare_marks, without_bare_marks
from rsic.data.dataset import SPLITS, UNSPLIT, CaptionedImage, Dataset, split_in
from rsic.data.formats import read_images, read_table
from rsic.data.formats.embedded import EmbeddedImages
from rsic.data.layout import caption_files, find_images, with_listed_splits
from rsic.device import no_garbage_collection
from rsic.errors import InputError
from rsic.store import open_store

TEXTS = ("tokens", "raw")


def read_dataset(
    address: str,
    text: str = "tokens",
    if_absent: str = "Pass a caption file, or its folder.",
    columns: Mapping[str, list[str]] = {},
    split_by: str | None = None,
    optional: Collection[str] = (),
    group_by: str | None = None,
) -> Dataset:
    """Read the captions from a caption file or a dataset's folder. The image files are not looked for."""
    check_text(text)
    files, splits = caption_files(address, if_absent)
    parts, embedded = [], Embedded()
    with no_garbage_collection():  # it would scan the millions of new objects again and again
        for name, split in splits.items():
            file = CaptionFile(
                files, name, text, columns, split, split_by, group_by, optional=optional, embedded=embedded
            )
            file.is_table = any(each not in optional for names in columns.values() for each in names)
            parts.append(dataset_of(file, read_images(file)))
    is_packed = bool(embedded.digests) or name.lower().endswith(".parquet")
    is_alone = len(splits) == 1 and "/" not in name
    dataset = parts[0] if is_alone else _joined(dict(zip(splits, parts, strict=True)), is_packed)
    dataset = with_listed_splits(dataset, name) if len(splits) == 1 else dataset
    if not embedded.digests:
        return dataset
    return replace(dataset, files=EmbeddedImages(Path(), files, tuple(splits), embedded.digests, read_table))


def table_columns(address: str) -> list[str]:
    """The names of a caption table's columns, even if the table cannot be used as it is."""
    files, splits = caption_files(address, "Check the path.")
    file = CaptionFile(files, next(iter(splits)), is_table=True)
    with suppress(InputError):
        read_images(file)
    return file.column_names


def load_dataset(
    address: str,
    text: str = "tokens",
    columns: Mapping[str, list[str]] = {},
    images: str | None = None,
    split_by: str | None = None,
    group_by: str | None = None,
) -> Dataset:
    """A dataset for training. Each image needs a file and a caption, and each split must exist unless rsic makes it."""
    absent = "Put a caption file and the images there, or pass --set dataset=FOLDER."
    dataset = read_dataset(address, text, absent, columns, split_by, group_by=group_by)
    check_splits(dataset, [name for name in (*SPLITS, UNSPLIT) if name not in splits_to_make(dataset)])
    check_held_out(dataset)
    return find_images(dataset, open_store(images) if images else None)


def check_held_out(dataset: Dataset, thinned: Collection[str] = ()) -> None:
    """`thinned` are the splits that have lost images. An empty one must not pass for one that rsic should draw."""
    for name in SPLITS:
        if (size := len(dataset.split(name))) == 1 and name != "train":
            raise InputError(
                f"{dataset.address}: the {name} split has only one image, on which CIDEr is always 0. Add more images."
            )
        if not size and name in thinned:
            raise InputError(f"{dataset.address}: no image of the {name} split can be read. `rsic audit` lists them.")


def splits_to_make(dataset: Dataset) -> list[str]:
    """The absent splits that rsic makes at random."""
    named = {image.split for image in dataset.images}
    if not named & {"train", UNSPLIT}:
        return []
    return [name for name in SPLITS if name not in named]


def check_splits(dataset: Dataset, names: Collection[str]) -> None:
    """Raise an error if one of these splits is empty, or has an image with no caption or no file name."""
    problems = Problems()
    for image in dataset.images:
        if image.split in names and not image.captions:
            problems.add(
                f"{image.place} ({image.file or image.id})", "the image has no caption. Add one, or remove it."
            )
        elif image.split in names and not image.file:
            problems.add(image.place, 'the image has no "file_name". Add it to "images".')
    empty = (name for name in names if name != UNSPLIT and not dataset.split(name))
    problems += [f'the {name} split is empty. Set "split": "{name}" for some images.' for name in empty]
    problems.raise_if_any(dataset.address)


def check_text(text: str) -> None:
    if text not in TEXTS:
        raise InputError(f'the text is "{text}". Choose tokens or raw.')


def dataset_of(file: CaptionFile, images: list[CaptionedImage]) -> Dataset:
    file.problems.raise_if_any(file.address)
    if file.split_by and images and not any(image.group for image in images):
        raise InputError(f'split_by: no image of {file.address} has a "{file.split_by}". Name one of its columns.')
    for image in (image for image in images if file.split_by and not image.group):
        file.problems.add(image.place, f'"{file.split_by}" is empty, and split_by needs it. Give each image a value.')
    file.problems.raise_if_any(file.address)
    if not any(image.captions for image in images):
        raise InputError(f"{file.address} holds no captions. Pass a file that lists images with their captions.")
    if file.cleaner.has_bare_marks(words for image in images for words in image.captions):
        images = list(map(_without_bare_marks, images))
    for note in file.cleaner.notes():
        file.note(note)
    return Dataset(
        file.files,
        file.address,
        tuple(images),
        file.tokenizer,
        file.is_karpathy,
        tuple(file.notes),
        changes=file.cleaner.changes,
        sources=tuple(filter(None, [file.name, *file.other_files])),
        columns=tuple(file.column_names),
    )


def _without_bare_marks(image: CaptionedImage) -> CaptionedImage:
    kept = [(words, text) for words, text in zip(image.captions, image.typed, strict=True) if without_bare_marks(words)]
    typed = tuple(typed_without_bare_marks(text, words) for words, text in kept)
    return replace(image, captions=tuple(without_bare_marks(words) for words, _ in kept), typed=typed)


def _joined(parts: dict[str, Dataset], is_packed: bool) -> Dataset:
    """One dataset from several caption files. A file in a split's folder names images relative to that folder."""
    first, *others = parts.values()
    if any(part.tokenizer != first.tokenizer for part in others):
        raise InputError(f'{first.files.address()}: only some caption files have "tokens". Set text: raw.')
    if any(part.has_shapes != first.has_shapes for part in others):
        raise InputError(f"{first.files.address()}: only some caption files have shapes. Name one of the files.")
    images: dict[tuple[str, str], CaptionedImage] = {}
    for name, part in parts.items():
        folder = posixpath.dirname(name)
        is_beside = not is_packed and (split_in(folder) != UNSPLIT or "metadata" in name)
        for image in part.images:
            file = posixpath.join(folder, image.file) if is_beside and image.file else image.file
            file = f"{image.file} of {name}" if image.shape else file
            image = replace(image, file=file, place=f"{image.place} of {name}")
            if earlier := images.get(key := (image.split, file or str(image.id))):  # its rows are in two shards
                wordless = earlier.wordless_captions + image.wordless_captions
                captions, typed = earlier.captions + image.captions, earlier.typed + image.typed
                image = replace(earlier, captions=captions, typed=typed, wordless_captions=wordless)
            images[key] = image
    joined, notes = list(images.values()), [note for part in parts.values() for note in part.notes]
    if len({str(image.id) for image in joined}) < len(joined):
        are_distinct = len({image.file for image in joined if image.file}) == len(joined)
        joined = [replace(i, id=i.file if are_distinct else f"{i.split}/{i.file or i.id}") for i in joined]
        notes.append(f'the splits share ids, so each image\'s name is its id, such as "{joined[0].id}".')
    changes = frozenset[str]().union(*(part.changes for part in parts.values()))
    sources = tuple(name for part in parts.values() for name in part.sources)
    address = first.files.address()
    return replace(first, address=address, images=tuple(joined), notes=tuple(notes), changes=changes, sources=sources)
