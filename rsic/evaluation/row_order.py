"""Matching the rows of files that name no images: by an id that all of them have, or else by their position."""

from collections.abc import Sequence
from itertools import pairwise

from rsic.data.caption_file import CaptionFile, Row, plain_name
from rsic.errors import InputError, count

Table = tuple[CaptionFile, list[Row]]
Column = tuple[str, list[str]]
"""A field as the file spells it, and its values."""

_ROW_IDS = ("questionid", "qid", "docid", "sampleid", "exampleid", "uniqid", "uid", "key")
_ROW_NUMBERS = ("idx", "index", "", "unnamed0")  # pandas leaves its index unnamed


def align(tables: Sequence[Table]) -> None:
    """Changes the lists so that all have one length, and the first one's order."""
    _trim(tables)
    ids = {name: [_column(rows, name) for _, rows in tables] for name in (*_ROW_IDS, *_ROW_NUMBERS)}
    if (shared := next((name for name, columns in ids.items() if all(columns)), None)) is not None:
        _sort_by(shared, tables, list(filter(None, ids[shared])))
        return
    for name, columns in ids.items():
        found = [(file, *column) for (file, _), column in zip(tables, columns, strict=True) if column]
        for file, field, values in found:
            if values != found[0][2] or (name in _ROW_IDS and _is_shuffled(values)):
                other = next(each for (each, _), column in zip(tables, columns, strict=True) if not column)
                raise InputError(
                    f"{file.address} is not in the order of {_shown(field)}, and {other.address} has no such field. "
                    "Sort the rows by it. If they already have the other file's order, remove that field."
                )
    if not all(file.is_lines for file, _ in tables) and len({file.address for file, _ in tables}) > 1:
        tables[0][0].note("it names no images, so its rows are matched to the references by their position.")


def _trim(tables: Sequence[Table]) -> None:
    """Empty lines at the end of a text file count only as far as another file has lines there."""
    lengths = [_without_empty_end(rows) if file.is_lines else len(rows) for file, rows in tables]
    for (file, rows), length in zip(tables, lengths, strict=True):
        if len(rows) < max(lengths):
            longest = tables[lengths.index(max(lengths))][0]
            raise InputError(
                f"{file.address} has {count(length, 'row')}, and {longest.address} has {max(lengths):,}. "
                "They name no images, so both need a row for each image, in one order. An empty line counts as a row. "
                "If a field tells the images apart, name it: --column image=NAME."
            )
        del rows[max(lengths) :]


def _sort_by(name: str, tables: Sequence[Table], ids: list[Column]) -> None:
    (first, _), *others = tables
    (field, wanted), *columns = ids
    for (file, rows), (_, values) in zip(others, columns, strict=True):
        if values == wanted or (name in _ROW_NUMBERS and set(values) != set(wanted)):  # one was numbered afresh
            continue
        by_id = dict(zip(values, rows, strict=True))
        if name in _ROW_NUMBERS or len(by_id) < len(rows) or by_id.keys() != set(wanted):
            at = next(at for at, pair in enumerate(zip(wanted, values, strict=True)) if pair[0] != pair[1])
            raise InputError(
                f"{first.address} and {file.address} differ in {_shown(field)}: at {rows[at][0]}, it is {wanted[at]} "
                f"and {values[at]}. Sort both by it. If the rows already match, remove that field."
            )
        rows[:] = [by_id[value] for value in wanted]
        first.note(f'the rows of {file.address} have another order, so they are matched by "{field}".')


def _column(rows: list[Row], name: str) -> Column | None:
    records = [cells if isinstance(cells, dict) else {} for _, cells in rows[:1]]
    if (field := next((key for cells in records for key in cells if plain_name(key) == name), None)) is None:
        return None
    return field, [str(cells.get(field) if isinstance(cells, dict) else None).removesuffix(".0") for _, cells in rows]


def _is_shuffled(values: list[str]) -> bool:
    """A gapless range of numbers in another order, as when the chunks of several GPUs are joined."""
    numbers = [int(value) for value in values if value.isdecimal() and len(value) < 20]
    is_a_range = len(set(numbers)) == len(values) and max(numbers) - min(numbers) < len(values)
    return is_a_range and any(one > other for one, other in pairwise(numbers))


def _without_empty_end(rows: list[Row]) -> int:
    return max((at for at, (_, cells) in enumerate(rows, 1) if cells["caption"]), default=0)


def _shown(field: str) -> str:
    return f'"{field}"' if field.strip() else "the unnamed index column"
