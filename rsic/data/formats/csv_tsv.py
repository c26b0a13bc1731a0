"""CSV and TSV. The separator is detected from the header, which may come after some title rows."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.file_names import is_image
from rsic.data.formats.columns import is_column, is_text
from rsic.data.formats.embedded import IMAGE_CELL
from rsic.data.text_file import MAX_BYTES, check_size, lines_of, read_start, stream_lines
from rsic.errors import InputError, count

SEPARATORS = ",\t;|"
MAX_TITLE_ROWS = 20

Lines = Callable[[], Iterator[str]]
"""Reads the file from its start."""

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_ID = re.compile(r"\S*\d\S*")

csv.field_size_limit(MAX_BYTES)  # the default is smaller than an image


def csv_rows(file: CaptionFile) -> Iterable[Row]:
    if not IMAGE_CELL.search(start := read_start(file.files, file.name)):  # images are not kept in memory
        check_size(file.files, file.name)
    top, lines = lines_of(start), partial(stream_lines, file.files, file.name)
    if (header := find_header(top, file, least=1)) is None:
        if (at := next((at for at, line in enumerate(top) if line.strip()), None)) is None:
            return []
        separator = "\t" if "\t" in top[at] else max(SEPARATORS, key=lambda each: len(_cells(top[at], each)))
        first = _cells(top[at], separator)
        if len(first) == 2 and (is_image(first[0]) or (_ID.fullmatch(first[0]) and " " in first[1])):
            return _rows(lines, at, separator, ["image", "caption"], file)
        if any(map(is_image, first)):
            raise InputError(f'{file.address} has no header. Add a first row such as "image,caption_1,caption_2".')
        header = at, separator
    return rows_below_header(header, lines, file)


def find_header(lines: list[str], file: CaptionFile, least: int) -> tuple[int, str] | None:
    """The line and the separator with the most known column names, or None if there are fewer than `least`."""
    filled = (at for at, line in enumerate(lines) if line.strip(f'{SEPARATORS}" \n'))
    known = {}
    for at in islice(filled, MAX_TITLE_ROWS + 1):
        by_separator = {separator: _cells(lines[at], separator) for separator in SEPARATORS}
        if any(is_image(cell) for cells in by_separator.values() if len(cells) > 1 for cell in cells):
            break
        for separator, cells in by_separator.items():
            known[at, separator] = sum(is_column(cell, file.columns) for cell in cells) * (len(cells) > 1)
    best = max(known, key=known.__getitem__, default=None)
    return best if best and known[best] >= least else None


def rows_below_header(header: tuple[int, str], lines: Lines, file: CaptionFile) -> Iterator[Row]:
    at, separator = header
    *above, line = islice(lines(), at + 1)
    if titles := sum(bool(title.strip(f'{SEPARATORS}" \n')) for title in above):
        file.note(f"left out {count(titles, 'row')} above the header.")
    names: list[str] = []
    for name in _cells(line, separator):
        while name in names:  # each caption's column may be headed "caption"
            name += " "
        names.append(name)
    return _rows(lines, at + 1, separator, names, file)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])]


def _rows(lines: Lines, start: int, separator: str, names: list[str], file: CaptionFile) -> Iterator[Row]:
    header, number = [name.strip() for name in names], start
    width = max((at for at, name in enumerate(header, 1) if name), default=0)
    given = [name for each in ("caption", "prediction") for name in file.columns.get(each, ())]
    needed = next((at for at, name in enumerate(header, 1) if is_text(name) or name in given), 0)
    rows = _parsed(islice(lines(), start, None), separator)
    if separator in "\t|" and _has_bare_quotes(islice(lines(), start, None), separator, width):
        rows = (_split(line, separator) for line in islice(lines(), start, None))
    try:
        for number, row in enumerate(rows, start + 1):
            cells = list(map(str.strip, row))
            # pandas writes a column of row numbers with no name.
            if any(cells[len(header) :]) or not all(cell.isdecimal() for cell in cells[width:] if cell):
                advice = "Name each column, and put a caption that contains the separator in quotes."
                file.problems.add(f"row {number}", f"more cells than the header's {width}. {advice}")
            elif any("\n" in cell and _holds_rows(cell, separator) for cell in cells):
                file.problems.add(f"row {number}", "a quote is not closed, so a cell holds later rows. Close it.")
            elif any(cells) and len(cells) < needed and not (len(cells) == 1 and is_image(cells[0])):
                advice = f"It ends before {header[needed - 1]}. Add the missing separator, or remove the row."
                file.problems.add(f"row {number}", f"fewer cells than the header's {width}. {advice}")
            elif any(cells) and cells != header:  # concatenated files repeat their header
                yield f"row {number}", dict(zip(names, cells + [""] * len(names), strict=False))
    except csv.Error as error:
        raise InputError(
            f"{file.address}, row {number + 1}: a quote is not closed, or text follows it ({error}). "
            'Put the whole cell in quotes, and write a quote within it as "".'
        ) from None


def _parsed(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _holds_rows(cell: str, separator: str) -> bool:
    return any(is_image(part.strip()) for line in cell.splitlines()[1:] for part in line.split(separator))


def _has_bare_quotes(lines: Iterable[str], separator: str, width: int) -> bool:
    """Captions hold no tab or bar, so many tools join cells with one and quote nothing, as in Flickr30k."""
    try:
        later_lines = (line for row in _parsed(lines, separator) for cell in row for line in cell.split("\n")[1:])
        return any(line.count(separator) >= max(width - 1, 1) for line in later_lines)
    except csv.Error:
        return True


def _split(line: str, separator: str) -> list[str]:
    cells = (cell.strip() for cell in line.split(separator))
    return [quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(cell)) else cell for cell in cells]
