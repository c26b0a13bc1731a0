"""Rows with named columns: a row for each caption, a column for each caption, or a list in one cell."""

import ast
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

from rsic.data.caption_file import CaptionFile, caption_text, captioned, group_in, image_id, plain_name, split_name
from rsic.data.dataset import SPLIT_NAMES, UNSPLIT, CaptionedImage, Words
from rsic.data.file_names import image_file
from rsic.data.ptb import tokenize
from rsic.errors import InputError, some, suggestion

Row = tuple[str, Any]
"""A row's place in the file, and its cells by column."""

# The usual column names, as `plain_name` writes them. The first that a table has is used.
_FILES = ["filename", "imagefile", "imagefilename", "imagename", "imagepath", "imgname", "imgpath", "imgfile"]
_FILES += ["filepath", "file", "path", "image", "img"]
_IDS = ("cocoid", "imageid", "imgid")
_SPLITS = ("split", "subset", "partition", "set")
_CAPTION = re.compile(r"(caption|text|raw|sentence|description|comment|reference)s?\d*")
_ROLES = {"image": "names the images", "caption": "holds the captions"}

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
# JSON, Python, or NumPy, which prints no commas.
_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})[\s,]*+)*+\]")
_LIST_START = re.compile(r"""\[\s*["'“‘\]]""")  # noqa: RUF001


@dataclass(frozen=True)
class Columns:
    image: str
    captions: list[str]
    split: str | None
    id: str | None
    group: str | None = None


def columns_of(file: CaptionFile, names: Collection[str]) -> Columns:
    """Find the column for each role, by the spec's `columns` and `split_by`, or else by the usual names."""
    file.column_names = [name for name in names if name]
    named = {**file.columns, **({"group": [file.split_by]} if file.split_by else {})}
    where, listed = file.address, f"The columns are: {some(file.column_names)}."

    def find(role: str, usual: Iterable[str]) -> list[str]:
        wanted = named.get(role)
        found = {key: [name for name in names if plain_name(name) == plain_name(key)] for key in wanted or usual}
        if absent := [key for key in wanted or () if not found[key]]:
            raise InputError(f'{where}: no column is named "{absent[0]}". {listed}{suggestion(absent[0], names)}')
        if role != "caption" and (twice := next((same for same in found.values() if len(same) > 1), None)):
            raise InputError(f'{where}: the column "{twice[0]}" appears twice. Remove one.')
        return list(dict.fromkeys(name for same in found.values() for name in same))

    kinds = {name: kind[1] for name in names if (kind := _CAPTION.fullmatch(plain_name(name)))}
    images, captions = find("image", (*_FILES, *_IDS, "name", "id")), find("caption", kinds)
    if lacking := [role for role, found in {"image": images, "caption": captions}.items() if not found]:
        raise InputError(
            f"{where}: no column {', and none '.join(_ROLES[role] for role in lacking)}. {listed} Rename them, or "
            f"name them in the spec: columns: {{{', '.join(f'{role}: NAME' for role in lacking)}}}. "
            f"For `rsic audit`: {' '.join(f'--column {role}=NAME' for role in lacking)}."
        )
    if "caption" not in named and len(set(kinds.values())) > 1:
        raise InputError(
            f"{where}: the columns {some(captions)} could each hold the captions. Rename the others, or choose in "
            f"the spec: columns: {{caption: {captions[0]}}}."
        )
    others = (("split", _SPLITS), ("id", _IDS), ("group", ()))
    return Columns(images[0], captions, *(next(iter(find(*each)), None) for each in others))


def is_column(name: str, named: Mapping[str, list[str]]) -> bool:
    usual = (*_FILES, *_IDS, *_SPLITS, *(plain_name(each) for names in named.values() for each in names))
    return plain_name(name) in usual or bool(_CAPTION.fullmatch(plain_name(name)))


def names_a_file(record: Any) -> bool:
    return isinstance(record, dict) and any(plain_name(key) in _FILES for key in record)


@dataclass
class _Image:
    id: int | str
    split: str
    place: str
    group: str
    captions: list[Words] = field(default_factory=list)


def read_rows(rows: Iterable[Row], file: CaptionFile, columns: Columns | None = None) -> list[CaptionedImage]:
    if columns is None:
        rows = list(rows)
        names = dict.fromkeys(key for _, cells in rows if isinstance(cells, dict) for key in cells)
        columns = columns_of(file, names) if rows else Columns("", [], None, None)
    if columns.split is None and file.split == UNSPLIT:
        rows, columns = _detect_split_column(iter(rows), columns, file)
    images: dict[str, _Image] = {}
    for place, cells in rows:
        file.problems.read(place, _add, images, place, cells, columns, file.split)
    file.problems.add_repeats(columns.id or "name", (str(image.id) for image in images.values()))
    return [captioned(i.id, name, i.split, i.captions, place=i.place, group=i.group) for name, i in images.items()]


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
        file.notes.append(
            f"{file.address}: no column is used for the splits. To use one, set columns: {{split: {likely[0]}}}."
        )
        return every, columns
    file.notes.append(f'{file.address}: the splits are read from the column "{found[0]}".')
    return every, replace(columns, split=found[0])


def _add(images: dict[str, _Image], place: str, cells: Any, columns: Columns, split: str) -> None:
    if not isinstance(cells, dict):
        raise ValueError('this is not a record. Write {"file_name": "7.jpg", "caption": "a road"}.')
    if cells.get(columns.image) in (None, ""):
        raise ValueError(f'"{columns.image}" is empty. Name the image in each row, or remove the row.')
    name = image_file(str(image_id(cells[columns.image])))
    split = split_name(cells.get(columns.split)) if columns.split else split
    group = group_in(cells, columns.group)
    if (image := images.get(name)) is None:
        image = images[name] = _Image(_id(cells.get(columns.id)) if columns.id else name, split, place, group)
    elif group and image.group not in ("", group):
        raise ValueError(f'{name} has another "{columns.group}" at {image.place}. Give each image one value.')
    elif image.split != split:
        raise ValueError(f"{name} is in {split}, and in {image.split} at {image.place}. Keep each image in one split.")
    image.group = image.group or group
    texts = [text for column in columns.captions for text in _texts(cells.get(column))]
    image.captions += map(tokenize, texts or [""])


def _id(cell: Any) -> int | str:
    integer = isinstance(cell, str) and re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:\.0)?", cell)
    return int(integer[1]) if integer else image_id(cell)


def _texts(cell: Any) -> list[str]:
    if isinstance(cell, str):
        if not _LIST_START.match(cell):
            return [caption_text(cell)] if cell else []
        if not _LIST.fullmatch(cell):
            raise ValueError('the list of captions is broken. Write ["a road", "a wide road"].')
        cell = [_unquoted(text) for text in _QUOTED.findall(cell)]
    items = cell if isinstance(cell, list) else [] if cell is None else [cell]
    return [caption_text(item.get("raw", item.get("caption")) if isinstance(item, dict) else item) for item in items]


def _unquoted(text: str) -> str:
    if "\\" not in text:
        return text[1:-1]
    try:
        return json.loads(text, strict=False) if text[0] == '"' else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError("a caption in the list has a stray backslash. Remove it.") from None
