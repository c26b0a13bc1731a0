"""JSON and JSONL. The structure of the file shows whether it is Karpathy JSON, COCO or a table."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from rsic.data.caption_file import CaptionFile
from rsic.data.dataset import SPLIT_NAMES, CaptionedImage
from rsic.data.formats.coco import read_coco
from rsic.data.formats.karpathy import has_tokens, read_karpathy
from rsic.data.formats.table import Row, is_column, names_a_file, read_rows
from rsic.data.json_file import is_json_lines, read_json, read_json_lines


def read_document(file: CaptionFile) -> list[CaptionedImage]:
    if not is_json_lines(file.name):
        return images_in(read_json(file.files, file.name), file)
    lines = read_json_lines(file.files, file.name)
    if not file.is_table and all(isinstance(row, dict) and not names_a_file(row) for row in lines.values()):
        return read_coco(list(lines.values()), file)
    return read_rows(((f"line {number}", record) for number, record in lines.items()), file)


def images_in(document: Any, file: CaptionFile) -> list[CaptionedImage]:
    if isinstance(document, list):
        if not file.is_table and not any(map(names_a_file, document)):
            return read_coco(document, file)
        return read_rows(((f"[{at}]", record) for at, record in enumerate(document)), file)
    if not isinstance(document, dict):
        return []
    if records := _pandas_rows(document, file):
        return read_rows(records, file)
    entries, annotations = document.get("images"), document.get("annotations")
    if isinstance(entries, list) and (annotations is None or has_tokens(entries)):
        return read_karpathy(entries, file)
    groups = (group for group in document.values() if isinstance(group, list))
    if annotations is None and (file.is_table or any(names_a_file(record) for group in groups for record in group)):
        return read_rows(_grouped_rows(document), file)
    return read_coco(document, file)


def _pandas_rows(document: dict[str, Any], file: CaptionFile) -> list[Row]:
    """A table as `DataFrame.to_json` writes it: by columns, by index, or with a separate `data` list."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(data, list) and (isinstance(names, list) or "schema" in document):
        rows = (
            dict(zip(map(str, names), row, strict=False)) if names and isinstance(row, list) else row for row in data
        )
        return [(f"data[{at}]", row) for at, row in enumerate(rows)]
    if not all(isinstance(value, dict) for value in document.values()):
        return []
    if any(is_column(name, file.columns) for name in islice(document, 100)):
        keys = dict.fromkeys(key for column in document.values() for key in column)
        return [(f'"{key}"', {name: column.get(key) for name, column in document.items()}) for key in keys]
    return [(f'"{key}"', row) for key, row in document.items()] if any(map(names_a_file, document.values())) else []


def _grouped_rows(document: dict[str, Any]) -> Iterator[Row]:
    """Records in a list for each class, as NWPU-Captions has them, or for each split."""
    for key, group in document.items():
        for at, record in enumerate(group if isinstance(group, list) else [group]):
            is_split = key in SPLIT_NAMES and isinstance(record, dict)
            yield f'"{key}"[{at}]', {"split": key} | record if is_split else record
