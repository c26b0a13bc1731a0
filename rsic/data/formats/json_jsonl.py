"""JSON and JSON lines. The structure shows whether a file is Karpathy JSON, COCO or a table, and where its rows are."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from rsic.data.caption_file import CaptionFile, Row, plain_name
from rsic.data.dataset import SPLIT_NAMES, CaptionedImage
from rsic.data.formats.coco import is_coco_list, read_coco
from rsic.data.formats.columns import FILES, IDS, is_column, is_reference, is_text, names_an_image
from rsic.data.formats.embedded import with_embedded
from rsic.data.formats.karpathy import has_tokens, read_karpathy
from rsic.data.formats.table import read_rows
from rsic.data.json_file import JsonLines

_WRAPPERS = {"results", "annotations", "data", "samples", "outputs", "captions", "items", "records", "rows", "examples"}
_WRAPPERS |= {"logs", "imgtoeval"}
_MAX_WRAPPERS = 4
_MAX_KEYS = 100


def images_in(document: Any, file: CaptionFile) -> list[CaptionedImage]:
    entries = document.get("images") if isinstance(document, dict) else None
    if isinstance(entries, list) and not _is_by_columns(document, file):
        if has_tokens(entries) or (document.get("annotations") is None and _has_sentences(entries, file)):
            return read_karpathy(entries, file)
        if isinstance(document.get("annotations"), list):
            return read_coco(document, file)
    document, label = unwrapped(document, file, is_reference)
    if not file.is_table and (is_coco_list(document) or _is_by_id(document, file)):
        return read_coco(document, file)
    return read_rows(with_embedded(rows_in(document, file, label), file), file)


def unwrapped(document: Any, file: CaptionFile, is_wanted: Callable[[str], bool]) -> tuple[Any, str]:
    """What an object such as `{"bleu": 0.4, "results": [...]}` holds, and its place. `is_wanted` judges the keys."""
    label = ""
    for _ in range(_MAX_WRAPPERS):
        if not isinstance(document, dict) or len(document) > _MAX_KEYS or _is_table(document, file):
            break
        parts = {key: value for key, value in document.items() if isinstance(value, list | dict) and value}
        given = [plain_name(name) for names in file.columns.values() for name in names]
        choices = (
            [key for key in parts if plain_name(key) in given and is_wanted(key)],
            [key for key in parts if is_wanted(key)],
            [key for key in parts if key in _WRAPPERS and not _is_numbers(parts[key])],
            [key for key, part in parts.items() if isinstance(part, dict) and _wraps(part, is_wanted)],
            [key for key in parts if _are_records(parts[key]) and len(parts[key]) > 1 and key not in SPLIT_NAMES],
        )
        if len(keys := next(filter(None, choices), [])) != 1:
            break
        if others := [key for key in parts if key != keys[0] and _are_records(parts[key]) and key != "images"]:
            file.note(f'read "{keys[0]}", and not "{others[0]}".')
        document, label = parts[keys[0]], f"{label}.{keys[0]}".lstrip(".")
    return document, label


def rows_in(document: Any, file: CaptionFile, label: str = "") -> list[Row]:
    """The records of any layout. A caption that stands alone becomes a record with only a `caption`."""
    if isinstance(document, list):
        lines = document.lines if isinstance(document, JsonLines) else None
        items = [(f"line {lines[at]}" if lines else f"{label}[{at}]", item) for at, item in enumerate(document)]
        return [row for place, item in items for row in _item_rows(place, item, file)]
    if not isinstance(document, dict):
        return []
    if _is_record(document):
        return [("line 1", document)]
    if _is_table(document, file):
        return _table_rows(document)
    if any(map(_are_records, document.values())):
        return list(_grouped_rows(document, file))
    return [row for key, value in document.items() for row in _rows_of_id(f'"{key}"', key, value)]


def _item_rows(place: str, item: Any, file: CaptionFile) -> list[Row]:
    if isinstance(item, dict) and len(item) == 1:
        ((key, value),) = item.items()
        if not is_column(key, file.columns) and any(c.isdecimal() or c == "." for c in key):  # {"7.jpg": "a road"}
            return _rows_of_id(place, key, value)
    if isinstance(item, list) and item and all(isinstance(each, dict) and names_an_image(each) for each in item):
        return [(place, each) for each in item]  # a batch
    return [(place, {"caption": item} if isinstance(item, str | list) else item)]


def _rows_of_id(place: str, key: str, value: Any) -> list[Row]:
    records = value if isinstance(value, list) and value and all(isinstance(each, dict) for each in value) else [value]
    cells = (record if isinstance(record, dict) else {"caption": record} for record in records)
    return [(place, each if _names_its_image(each) else {"image_id": key} | each) for each in cells]


def _grouped_rows(document: dict[str, Any], file: CaptionFile) -> Iterator[Row]:
    """Records in a list for each class, as NWPU-Captions has them, or for each split. The rest is metadata."""
    for key, group in document.items():
        named = {"split": key} if key in SPLIT_NAMES else {"class": key} if file.group_by else {}
        for at, record in enumerate(group if isinstance(group, list) and not _is_numbers(group) else ()):
            yield f'"{key}"[{at}]', named | record if named and isinstance(record, dict) else record


def _table_rows(document: dict[str, Any]) -> list[Row]:
    if (features := document.get("features")) is not None:
        return [(f"features[{at}]", isinstance(f, dict) and f.get("properties")) for at, f in enumerate(features)]
    if isinstance(data := document.get("data"), list) and ("columns" in document or "schema" in document):
        names = list(map(str, document.get("columns", ())))
        rows = (dict(zip(names, row, strict=False)) if isinstance(row, list) else row for row in data)
        return [(f"data[{at}]", row) for at, row in enumerate(rows)]
    columns = {k: dict(enumerate(v)) if isinstance(v, list) else v for k, v in document.items()}
    columns = {name: cells for name, cells in columns.items() if isinstance(cells, dict)}
    keys = dict.fromkeys(key for name, column in columns.items() if is_column(name, {}) for key in column)
    keys = keys or dict.fromkeys(key for column in columns.values() for key in column)
    return [(f'"{key}"', {name: column.get(key) for name, column in columns.items()}) for key in keys]


def _is_table(document: dict[str, Any], file: CaptionFile) -> bool:
    """One record, GeoJSON, or a table as `DataFrame.to_json` writes it."""
    has_header = isinstance(document.get("columns"), list) or "schema" in document
    is_map = document.get("type") == "FeatureCollection" and isinstance(document.get("features"), list)
    is_split = has_header and isinstance(document.get("data"), list)
    return is_map or is_split or _is_record(document) or _is_by_columns(document, file)


def _is_by_columns(document: dict[str, Any], file: CaptionFile) -> bool:
    """A list or an object for each column, of which one names the images."""
    given = [plain_name(name) for name in file.columns.get("image", ())]
    for name, column in islice(document.items(), _MAX_KEYS):
        if plain_name(name) in (*FILES, *IDS, "id", *given) and isinstance(column, list | dict) and column:
            first = next(iter(column.values() if isinstance(column, dict) else column))
            others = (each for key, each in document.items() if key != name and isinstance(each, type(column)))
            return isinstance(first, str | int) and any(len(each) == len(column) for each in others)
    return False


def _is_record(document: dict[str, Any]) -> bool:
    """A file of JSON lines that has only one line."""
    names = {key: value for key, value in islice(document.items(), _MAX_KEYS) if isinstance(value, str | int)}
    return names_an_image(names) and any(is_text(key) and not _are_records(document[key]) for key in document)


def _is_by_id(document: Any, file: CaptionFile) -> bool:
    """pycocoevalcap's `{"7": ["a road", "a street"]}`."""
    if not isinstance(document, dict) or _is_table(document, file):
        return False
    items = (each for value in document.values() for each in (value if isinstance(value, list) else [value]))
    return all(not isinstance(each, dict) or is_coco_list([{"image_id": 0} | each]) for each in items)


def _has_sentences(entries: list[Any], file: CaptionFile) -> bool:
    """Whether the entries are Karpathy's, rather than records that have their captions under another name."""
    records = [entry for entry in entries[:_MAX_KEYS] if isinstance(entry, dict)]
    keys = {key for record in records for key in record}
    return "sentences" in keys or not ("caption" in file.columns or any(map(is_text, keys)))


def _names_its_image(record: dict[str, Any]) -> bool:
    return any(plain_name(key) in (*FILES, *IDS) for key in record)


def _are_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and _names_its_image(value[0])


def _wraps(part: dict[str, Any], is_wanted: Callable[[str], bool]) -> bool:
    """An object by id is no record's field, so `{"7": {"predictions": ["a road"]}}` is not taken for a wrapper."""
    fields = islice(part.items(), _MAX_KEYS)
    return any((is_wanted(k) or k in _WRAPPERS) and (isinstance(v, dict) or _are_records(v)) for k, v in fields)


def _is_numbers(value: Any) -> bool:
    """Such as the scores beside the results."""
    return all(isinstance(each, int | float) for each in (value.values() if isinstance(value, dict) else value))
