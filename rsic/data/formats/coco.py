"""Captions that name their images by id: COCO annotations and results, and pycocoevalcap's `{id: [captions]}`."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from rsic.data.caption_file import CaptionFile, caption_text, captioned, image_id, split_name, value_in
from rsic.data.dataset import CaptionedImage
from rsic.data.file_names import image_file, is_image
from rsic.data.formats.columns import SAMPLE_ROWS, caption_columns, is_text, names_a_file, names_in

_ID_KEYS = ("image_id", "imgid", "id")


def is_coco_list(document: Any) -> bool:
    """Whether these are records with an id and one `caption`, and nothing else that could be the image or the text."""
    if not isinstance(document, list) or not all(isinstance(record, dict) for record in document):
        return False
    keys = dict.fromkeys(key for record in document for key in record)
    is_plain = list(filter(is_text, keys)) == ["caption"] and not names_a_file(keys)
    return is_plain and any(key in keys for key in _ID_KEYS) and not isinstance(document[0].get("caption"), list)


def read_coco(document: list[Any] | dict[str, Any], file: CaptionFile) -> list[CaptionedImage]:
    listed = document.get("images") if isinstance(document, dict) and "annotations" in document else None
    entries, problems = listed if isinstance(listed, list) else [], file.problems
    split = None if any(isinstance(entry, dict) and "split" in entry for entry in entries) else file.split
    places = ((f"images[{at}]", entry) for at, entry in enumerate(entries))
    named = [(*image, place) for place, entry in places for image in problems.read(place, _image_entry, entry, split)]
    problems.add_repeats("id", (str(image[0]) for image in named))
    images = {str(image[0]): image for image in named}
    captions = defaultdict(list)
    for identity, text in _pairs(document, file):
        if (key := str(identity)) not in images:
            images[key] = identity, image_file(key) if is_image(key) else "", file.split, f'the id "{key}"'
        captions[key].append(file.caption(text))
    groups, categories = (
        _values(entries, ("id",), column) or _values(document, _ID_KEYS, column)
        for column in (file.split_by, file.group_by)
    )
    return [
        captioned(
            one,
            name,
            split,
            captions[key],
            place=place,
            group=groups.get(key, "").casefold(),
            category=categories.get(key, ""),
        )
        for key, (one, name, split, place) in images.items()
    ]


def _values(records: Any, id_keys: tuple[str, ...], column: str | None) -> dict[str, str]:
    """Each image's value in this column by its id, from COCO's `images`, its `annotations` or a list of captions."""
    found: dict[str, str] = {}
    records = records.get("annotations") if isinstance(records, dict) else records
    for record in records if column and isinstance(records, list) else ():
        if isinstance(record, dict) and (value := value_in(record, column)):
            with suppress(ValueError):  # a bad id is reported where the captions are read
                found[str(image_id(next((record[key] for key in id_keys if key in record), None)))] = value
    return found


def _pairs(document: list[Any] | dict[str, Any], file: CaptionFile) -> list[tuple[int | str, str]]:
    """Each caption with its image's id, in the file's order."""
    read = file.problems.read
    if isinstance(document, dict) and not isinstance(document.get("annotations"), list):
        listed = (
            (key, one) for key, value in document.items() for one in (value if isinstance(value, list) else [value])
        )
        records = ((key, one if isinstance(one, dict) else {"caption": one}) for key, one in listed)
        return [pair for key, one in records for pair in read(f'"{key}"', _pair, {"image_id": key} | one, "caption")]
    label, rows = ("", document) if isinstance(document, list) else ("annotations", document["annotations"])
    sample = [("", row) for row in rows[:SAMPLE_ROWS]]
    file.column_names = names_in(sample)
    fields = caption_columns(file, file.column_names, sample) if sample else []
    places = ((f"{label}[{at}]", row, field) for at, row in enumerate(rows) for field in fields or ["caption"])
    return [pair for place, row, field in places for pair in read(place, _pair, row, field)]


def _pair(row: Any, field: str) -> tuple[int | str, str]:
    fields = row if isinstance(row, dict) else {}
    identity = "image_id" if "image_id" in fields else next((key for key in _ID_KEYS if key in fields), None)
    if identity is None or field not in fields:
        raise ValueError(f'no "{field if identity else "image_id"}". Write {{"image_id": 7, "caption": "a road"}}.')
    return image_id(fields[identity]), caption_text(fields[field])


def _image_entry(entry: Any, split: str | None) -> tuple[int | str, str, str]:
    if not isinstance(entry, dict) or "id" not in entry:
        raise ValueError('no "id". Write {"id": 7, "file_name": "7.jpg"}.')
    name = image_file(str(entry.get("file_name") or entry.get("filename") or ""))
    return image_id(entry["id"]), name, split or split_name(entry.get("split"))
