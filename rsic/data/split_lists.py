"""Splits that stand beside a caption file as lists of names, as `Flickr_8k.trainImages.txt` does."""

import posixpath
import re
from dataclasses import replace

from rsic.data.dataset import UNSPLIT, Dataset
from rsic.data.fields import SPLIT_NAMES, image_file, is_hidden, without_image_suffix
from rsic.data.json_file import lines_of, read_text
from rsic.data.problems import Problems
from rsic.errors import count, some

_LIST = re.compile(rf"(?:.*[^a-z])?({'|'.join(SPLIT_NAMES)})[\W_]?(?:images|list|files|names|ids)?\.txt")


def with_listed_splits(dataset: Dataset, caption_file: str) -> Dataset:
    """If it names no splits itself. A file that names none of its images is no list."""
    if any(image.split != UNSPLIT for image in dataset.images):
        return dataset
    files, folder = dataset.files, posixpath.dirname(caption_file)
    splits = {
        path: SPLIT_NAMES[found[1]]
        for name in files.files(folder)
        if (found := _LIST.fullmatch(name.lower())) and (path := posixpath.join(folder, name)) != caption_file
        if not is_hidden(name) and files.size(path)
    }
    if not splits:
        return dataset
    rows_of: dict[str, list[int]] = {}
    for row, image in enumerate(dataset.images):
        for key in {image.file, _stem(image.file)}:
            rows_of.setdefault(key, []).append(row)
    lists, split_of, problems = [], dict[int, str](), Problems()
    for path, split in splits.items():
        lines = {at: image_file(line) for at, line in enumerate(lines_of(read_text(files, path)), 1) if line.strip()}
        fits = {at: rows_of.get(line) or rows_of.get(_stem(line), []) for at, line in lines.items()}
        if not any(fits.values()):
            continue
        lists.append(path)
        for at, rows in fits.items():
            if len(rows) != 1:
                problems.add(f"{path}, line {at} ({lines[at]})", "no one image of the caption file has this name.")
            elif split_of.setdefault(rows[0], split) != split:
                problems.add(f"{path}, line {at} ({lines[at]})", "another list has it too. Keep an image in one split.")
    problems.refuse(files.address(folder))
    if not lists:
        return dataset
    rest = UNSPLIT if "train" in split_of.values() else "train"
    images = [replace(image, split=split_of.get(row, rest)) for row, image in enumerate(dataset.images)]
    notes = [f"the splits are read from {some(lists)}."]
    if unlisted := [image.file for image in images if image.split == UNSPLIT]:
        notes.append(f"left out {count(len(unlisted), 'image')} that no list names: {some(unlisted, 3)}.")
        images = [image for image in images if image.split != UNSPLIT]
    return replace(dataset, images=tuple(images), notes=(*dataset.notes, *notes))


def _stem(path: str) -> str:
    return without_image_suffix(posixpath.basename(path).casefold())
