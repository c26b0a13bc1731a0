"""Rows with named columns: a row for each caption, a column for each caption, or a list in one cell."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from rsic.data.caption_file import Caption, CaptionFile, Row, captioned, group_in, image_id, split_name, value_in
from rsic.data.dataset import SPLIT_NAMES, UNSPLIT, CaptionedImage
from rsic.data.file_names import TILE_COLUMNS, image_file, tile_name
from rsic.data.formats.cells import Reader, reader_of
from rsic.data.formats.columns import SAMPLE_ROWS, Columns, columns_of, find, is_usual, names_in
from rsic.data.formats.conversations import conversation_in, has_prompts, only_captions, with_turns


@dataclass
class _Image:
    id: int | str
    split: str
    place: str
    group: str
    category: str = ""
    captions: list[Caption] = field(default_factory=list)


def read_rows(rows: Iterable[Row], file: CaptionFile) -> list[CaptionedImage]:
    sample = list(islice(rest := iter(rows), SAMPLE_ROWS))
    names = names_in(rows if isinstance(rows, list) else sample)
    rows, given = chain(sample, rest), find(file, names, "caption")
    if (
        turns := conversation_in(given or names)
        if given or not (file.prediction or any(map(is_usual, names)))
        else None
    ):
        names = names_in(rows := with_turns(rows, turns, file))
        sample = rows[:SAMPLE_ROWS]
    if not names:
        file.problems.raise_if_any(file.address)
    columns = columns_of(file, names, sample) if sample else Columns("", [], None, None)
    if has_prompts(names) and not (given or file.prediction or any(map(is_usual, columns.captions))):
        rows = only_captions(rows, names, columns.captions, file)
    if columns.split is None and file.split == UNSPLIT:
        rows, columns = _detect_split_column(iter(rows), columns, file)
    images: dict[str, _Image] = {}
    readers = {column: reader_of(column, sample, file, len(columns.captions) == 1) for column in columns.captions}
    for place, cells in rows:
        file.problems.read(place, _add, images, place, cells, columns, readers, file)
    file.problems.add_repeats(columns.id or "name", (str(image.id) for image in images.values()))
    return [
        captioned(i.id, name, i.split, i.captions, place=i.place, group=i.group, category=i.category)
        for name, i in images.items()
    ]


def _detect_split_column(rows: Iterator[Row], columns: Columns, file: CaptionFile) -> tuple[Iterable[Row], Columns]:
    """A column that holds only names of splits is the split column, whatever it is called."""

    def is_split(cells: Any, column: str) -> bool:
        return isinstance(cells, dict) and str(cells.get(column)).strip().lower() in SPLIT_NAMES

    if (first := next(rows, None)) is None:
        return [], columns
    rows, (_, top) = chain([first], rows), first
    others = set(top) - {columns.image, *columns.captions} if isinstance(top, dict) else set()
    if not (likely := sorted(name for name in others if is_split(top, name))):
        return rows, columns
    every = list(rows)
    found = [name for name in likely if all(is_split(cells, name) for _, cells in every)]
    if len(found) != 1:
        file.note(f"no column is used for the splits. To use one, set columns: {{split: {likely[0]}}}.")
        return every, columns
    file.note(f'the splits are read from the column "{found[0]}".')
    return every, replace(columns, split=found[0])


def _add(
    images: dict[str, _Image], place: str, cells: Any, columns: Columns, readers: dict[str, Reader], file: CaptionFile
) -> None:
    if not isinstance(cells, dict):
        raise ValueError('this is not a record. Write {"file_name": "7.jpg", "caption": "a road"}.')
    name = image_file(str(image_named(cells, columns.image)))
    split = split_name(cells.get(columns.split)) if columns.split else file.split
    group = group_in(cells, columns.group)
    if (image := images.get(name)) is None:
        identity = image_named(cells, columns.id) if columns.id == columns.image else cells.get(columns.id)
        image = images[name] = _Image(_id(identity) if columns.id else name, split, place, group)
    elif group and image.group not in ("", group):
        raise ValueError(f'{name} has another "{columns.group}" at {image.place}. Give each image one value.')
    elif image.split != split:
        raise ValueError(f"{name} is in {split}, and in {image.split} at {image.place}. Keep each image in one split.")
    if (category := value_in(cells, file.group_by)) and image.category.casefold() not in ("", category.casefold()):
        raise ValueError(f'{name} has another "{file.group_by}" at {image.place}. Give each image one value.')
    image.group, image.category = image.group or group, image.category or category
    texts = [text for column, read in readers.items() for text in read(cells.get(column))]
    image.captions += map(file.caption, texts or [""])


def image_named(cells: dict[str, Any], column: str) -> int | str:
    """The id or the path in a row. The tile of a scene is named as `rsic caption` names it."""
    cell = cells.get(column)
    if isinstance(cell, list) and cell[1:]:
        raise ValueError(f'"{column}" lists several images. rsic captions one image at a time, so keep one.')
    cell = cell[0] if isinstance(cell, list) and cell else cell
    if (cell := cell.get("path") if isinstance(cell, dict) else cell) in (None, "", []):
        raise ValueError(f'"{column}" is empty. Name the image in each row, or remove the row.')
    if column == "scene" and cells.keys() >= TILE_COLUMNS:
        return tile_name(cells | {"scene": cell})
    return image_id(cell)


def _id(cell: Any) -> int | str:
    integer = isinstance(cell, str) and re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:\.0)?", cell)
    return int(integer[1]) if integer else image_id(cell)
