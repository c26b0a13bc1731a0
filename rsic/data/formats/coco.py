"""Captions that name their images by id: COCO annotations and results, and pycocoevalcap's `{id: [captions]}`."""

from collections import defaultdict
from contextlib import suppress
from typing import Any

from rsic.data.caption_file import CaptionFile, Problems, caption_text, captioned, group_in, image_id, split_name
from rsic.data.dataset import CaptionedImage
from rsic.data.file_names import image_file, is_image
from rsic.data.ptb import tokenize

_ID_KEYS = ("image_id", "imgid", "image", "file_name", "filename", "id")
_TEXT_KEYS = ("caption", "prediction", "text")


def read_pairs(document: list[Any] | dict[str, Any], problems: Problems) -> list[tuple[int | str, str]]:
    """Each caption with its image's id, in the file's order."""
    if isinstance(document, list) or isinstance(document.get("annotations"), list):
        label, rows = ("", document) if isinstance(document, list) else ("annotations", document["annotations"])
        return [pair for at, row in enumerate(rows) for pair in problems.read(f"{label}[{at}]", _pair, row)]
    pairs = []
    for key, value in document.items():
        for one in value if isinstance(value, list) else [value]:
            row = {"image_id": key} | (one if isinstance(one, dict) else {"caption": one})
            pairs += problems.read(f'"{key}"', _pair, row)
    return pairs


def read_coco(document: list[Any] | dict[str, Any], file: CaptionFile) -> list[CaptionedImage]:
    listed = document.get("images") if isinstance(document, dict) and "annotations" in document else None
    entries, problems = listed if isinstance(listed, list) else [], file.problems
    split = None if any(isinstance(entry, dict) and "split" in entry for entry in entries) else file.split
    places = ((f"images[{at}]", entry) for at, entry in enumerate(entries))
    named = [(*image, place) for place, entry in places for image in problems.read(place, _image_entry, entry, split)]
    problems.add_repeats("id", (str(image[0]) for image in named))
    images = {str(image[0]): image for image in named}
    captions = defaultdict(list)
    for identity, text in read_pairs(document, problems):
        if (key := str(identity)) not in images:
            images[key] = identity, image_file(key) if is_image(key) else "", file.split, f'the id "{key}"'
        captions[key].append(tokenize(text))
    groups = _groups(entries, ("id",), file.split_by) or _groups(document, _ID_KEYS, file.split_by)
    return [
        captioned(one, name, split, captions[key], place=place, group=groups.get(key, ""))
        for key, (one, name, split, place) in images.items()
    ]


def _groups(records: Any, id_keys: tuple[str, ...], split_by: str | None) -> dict[str, str]:
    """Each image's value of `split_by` by its id, from COCO's `images` or from a list of captions."""
    found: dict[str, str] = {}
    for record in records if split_by else ():
        if isinstance(record, dict) and (group := group_in(record, split_by)):
            with suppress(ValueError):  # a bad id is reported where the captions are read
                found[str(image_id(next((record[key] for key in id_keys if key in record), None)))] = group
    return found


def _pair(row: Any) -> tuple[int | str, str]:
    fields = row if isinstance(row, dict) else {}
    if "image_id" in fields and "caption" in fields:
        return image_id(fields["image_id"]), caption_text(fields["caption"])
    identity, text = (next((key for key in keys if key in fields), None) for keys in (_ID_KEYS, _TEXT_KEYS))
    if identity is None or text is None:
        raise ValueError(f'no "{"caption" if identity else "image_id"}". Write {{"image_id": 7, "caption": "a road"}}.')
    return image_id(fields[identity]), caption_text(fields[text])


def _image_entry(entry: Any, split: str | None) -> tuple[int | str, str, str]:
    if not isinstance(entry, dict) or "id" not in entry:
        raise ValueError('no "id". Write {"id": 7, "file_name": "7.jpg"}.')
    name = image_file(str(entry.get("file_name") or entry.get("filename") or ""))
    return image_id(entry["id"]), name, split or split_name(entry.get("split"))
