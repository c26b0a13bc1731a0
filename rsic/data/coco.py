"""Captions that name their images by id: COCO annotations and results, and pycocoevalcap's `{id: [captions]}`."""

from collections import defaultdict
from typing import Any

from rsic.data.dataset import UNSPLIT, CaptionedImage
from rsic.data.fields import Problems, caption_text, image_id, repeats
from rsic.data.ptb import tokenise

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


def read_coco(document: list[Any] | dict[str, Any], problems: Problems) -> list[CaptionedImage]:
    listed = document.get("images") if isinstance(document, dict) and "annotations" in document else None
    entries = enumerate(listed if isinstance(listed, list) else [])
    named = [image for at, entry in entries for image in problems.read(f"images[{at}]", _named, entry)]
    problems += repeats("id", (str(identity) for identity, _ in named))
    images = {str(identity): (identity, file) for identity, file in named}
    captions = defaultdict(list)
    for identity, text in read_pairs(document, problems):
        images.setdefault(str(identity), (identity, ""))
        captions[str(identity)].append(tokenise(text))
    return [
        CaptionedImage(identity, file, UNSPLIT, tuple(filter(None, captions[key])), captions[key].count(()))
        for key, (identity, file) in images.items()
    ]


def _pair(row: Any) -> tuple[int | str, str]:
    fields = row if isinstance(row, dict) else {}
    identity, text = (next((key for key in keys if key in fields), None) for keys in (_ID_KEYS, _TEXT_KEYS))
    if identity is None or text is None:
        raise ValueError(f'no "{"caption" if identity else "image_id"}". Write {{"image_id": 7, "caption": "a road"}}.')
    return image_id(fields[identity]), caption_text(fields[text])


def _named(entry: Any) -> tuple[int | str, str]:
    if not isinstance(entry, dict) or "id" not in entry:
        raise ValueError('no "id". Write {"id": 7, "file_name": "7.jpg"}.')
    name = str(entry.get("file_name") or entry.get("filename") or "").strip().replace("\\", "/")
    # Exports often hold the absolute paths of another machine.
    is_outside = name.startswith("/") or ":" in name or ".." in name.split("/")
    return image_id(entry["id"]), name and f"images/{name.rpartition('/')[2] if is_outside else name}"
