"""JSON and JSONL, whose shape says which format they hold."""

from collections.abc import Iterator
from typing import Any

from rsic.data.dataset import CaptionedImage
from rsic.data.fields import SPLIT_NAMES
from rsic.data.formats.caption_file import CaptionFile
from rsic.data.formats.coco import is_pair, read_coco
from rsic.data.formats.karpathy import has_tokens, read_karpathy
from rsic.data.formats.table import Row, names_a_file, read_rows
from rsic.data.json_file import has_lines, read_json, read_json_lines


def read_document(file: CaptionFile) -> list[CaptionedImage]:
    if not has_lines(file.name):
        return images_in(read_json(file.files, file.name), file)
    lines = read_json_lines(file.files, file.name)
    if not file.columns and all(map(is_pair, lines.values())):
        return read_coco(list(lines.values()), file)
    return read_rows(((f"line {number}", record) for number, record in lines.items()), file)


def images_in(document: Any, file: CaptionFile) -> list[CaptionedImage]:
    if isinstance(document, list):
        if not file.columns and not any(map(names_a_file, document)):
            return read_coco(document, file)
        return read_rows(((f"[{at}]", record) for at, record in enumerate(document)), file)
    if not isinstance(document, dict):
        return []
    entries, annotations = document.get("images"), document.get("annotations")
    if isinstance(entries, list) and (annotations is None or has_tokens(entries)):
        return read_karpathy(entries, file)
    groups = (group for group in document.values() if isinstance(group, list))
    if annotations is None and (file.columns or any(names_a_file(record) for group in groups for record in group)):
        return read_rows(_grouped(document), file)
    return read_coco(document, file)


def _grouped(document: dict[str, Any]) -> Iterator[Row]:
    """Records in a list for each class, as NWPU-Captions has them, or for each split."""
    for key, group in document.items():
        for at, record in enumerate(group if isinstance(group, list) else [group]):
            is_split = key in SPLIT_NAMES and isinstance(record, dict)
            yield f'"{key}"[{at}]', {"split": key} | record if is_split else record
