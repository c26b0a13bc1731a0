"""CSV and TSV. The separator is detected from the header, which may come after some title rows."""

import csv
from collections.abc import Iterator
from itertools import islice

from rsic.data.caption_file import CaptionFile
from rsic.data.dataset import CaptionedImage
from rsic.data.file_names import is_image
from rsic.data.formats.table import Row, columns_of, is_column, read_rows
from rsic.data.json_file import lines_of, read_text
from rsic.errors import InputError, count

SEPARATORS = ",\t;|"
MAX_TITLE_ROWS = 20


def read_csv(file: CaptionFile) -> list[CaptionedImage]:
    lines = lines_of(read_text(file.files, file.name))
    header = find_header(lines, file, least=1)
    if header is None:
        at = next((at for at, line in enumerate(lines) if line.strip()), None)
        if at is None:
            return []
        separator = max(SEPARATORS, key=lambda separator: len(_cells(lines[at], separator)))
        first = _cells(lines[at], separator)
        if len(first) == 2 and is_image(first[0]):
            return read_rows(_rows(lines, at, separator, ["image", "caption"], file), file)
        if any(map(is_image, first)):
            raise InputError(f'{file.address} has no header. Add a first row such as "image,caption_1,caption_2".')
        header = at, separator
    return read_below_header(header, lines, file)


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


def read_below_header(header: tuple[int, str], lines: list[str], file: CaptionFile) -> list[CaptionedImage]:
    at, separator = header
    if titles := sum(bool(line.strip(f'{SEPARATORS}" \n')) for line in lines[:at]):
        file.notes.append(f"{file.address}: left out {count(titles, 'row')} above the header.")
    names: list[str] = []
    for name in _cells(lines[at], separator):
        while name in names:  # each caption's column may be headed "caption"
            name += " "
        names.append(name)
    return read_rows(_rows(lines, at + 1, separator, names, file), file, columns_of(file, names))


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])]


def _holds_rows(cell: str, separator: str) -> bool:
    return any(is_image(part.strip()) for line in cell.splitlines()[1:] for part in line.split(separator))


def _rows(lines: list[str], start: int, separator: str, names: list[str], file: CaptionFile) -> Iterator[Row]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    header, number, lines_before = [name.strip() for name in names], start, 0
    width = max(at for at, name in enumerate(header, 1) if name)
    try:
        for number, row in enumerate(reader, start + 1):
            cells = list(map(str.strip, row))
            # pandas writes a column of row numbers with no name.
            if any(cells[len(header) :]) or not all(cell.isdecimal() for cell in cells[width:] if cell):
                advice = "Name each column, and put a caption that contains the separator in quotes."
                file.problems.add(f"row {number}", f"more cells than the header's {width}. {advice}")
            elif reader.line_num > lines_before + 1 and any(_holds_rows(cell, separator) for cell in cells):
                file.problems.add(f"row {number}", "a quote is not closed, so a cell holds later rows. Close it.")
            elif any(cells) and cells != header:  # concatenated files repeat their header
                yield f"row {number}", dict(zip(names, cells, strict=False))
            lines_before = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{file.address}, row {number + 1}: a quote is not closed, or text follows it ({error}). "
            'Put the whole cell in quotes, and write a quote within it as "".'
        ) from None
