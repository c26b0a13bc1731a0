"""The values that every caption file holds. A bad one raises ValueError, and its reader adds the place."""

import re
import reprlib
import unicodedata
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from rsic.data.dataset import SPLITS, CaptionedImage, Words

MOST_CHARACTERS = 10_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif")
SPLIT_NAMES = {name: name for name in SPLITS} | {"restval": "train", "training": "train", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("valid", "validation", "dev"), "val")

_DEEPEST = 16
_HIDDEN = re.compile(r"(?:^|/)(?:\.[^./]|__MACOSX/|@eaDir/|(?i:thumbs\.db|desktop\.ini)$)")


def image_id(value: Any) -> int | str:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if type(value) is int or (isinstance(value, str) and value.strip()):
        return value.strip() if isinstance(value, str) else value
    raise ValueError(f"the id is {reprlib.repr(value)}. Write a whole number or a text.")


def image_file(name: str, folder: Any = None) -> str:
    """With forward slashes. Whether it stays within the dataset is judged where files are looked for."""
    path = (f"{folder}/{name.strip()}" if folder else name.strip()).replace("\\", "/")
    if "/" not in path:
        return path
    return "/".join(part for at, part in enumerate(path.split("/")) if part != "." and (part or not at))


def is_image(name: str) -> bool:
    """By its name alone. macOS leaves a hidden `._1.jpg` beside each file."""
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_hidden(name)


def are_mostly_lossy(names: Sequence[str]) -> bool:
    """Then crops of one picture share no exact pixels, and the files hold no footprint."""
    return 2 * sum(name.lower().endswith((".jpg", ".jpeg", ".webp")) for name in names) > len(names)


def is_hidden(name: str) -> bool:
    return bool(_HIDDEN.search(name))


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def endings(parts: Sequence[str]) -> list[str]:
    """Of a path, longest first: `a/b/c`, `b/c` and `c`."""
    return ["/".join(parts[start:]) for start in range(len(parts))[-_DEEPEST:]]


def split_name(value: Any) -> str:
    if (split := SPLIT_NAMES.get(str(value).strip().lower())) is None:
        raise ValueError(f'"split" is {reprlib.repr(value)}. Write train, val or test.')
    return split


def captioned(
    identity: int | str,
    file: str,
    split: str,
    captions: Sequence[Words],
    place: str,
    raw_and_tokens: Sequence[tuple[str, Words]] = (),
    group: str = "",
) -> CaptionedImage:
    worded = tuple(filter(None, captions))
    wordless = len(captions) - len(worded)
    return CaptionedImage(identity, file, split, worded, wordless, tuple(raw_and_tokens), place, group)


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Of a column or field, which is compared by its letters and digits alone."""
    return re.sub(r"[\W_]+", "", name.casefold())


def group_in(record: Mapping[str, Any], split_by: str | None) -> str:
    """Empty if it has none. 7, 7.0 and "7" are one group, and letter case is ignored."""
    value = next((record[key] for key in record if plain_name(key) == plain_name(split_by)), None) if split_by else None
    text = "" if value is None or value != value else str(value).strip().casefold()
    return re.sub(r"^(\d+)\.0$", r"\1", text)


def caption_text(value: Any) -> str:
    if isinstance(value, list):
        raise ValueError("the caption is a list. Write one text; if these are its words, join them with spaces.")
    if not isinstance(value, str):
        raise ValueError(
            f'the caption is {"null" if value is None else reprlib.repr(value)}. Write a text, or "" for none.'
        )
    if len(value) > MOST_CHARACTERS:
        raise ValueError(f"the caption has {len(value):,} characters, and the limit is {MOST_CHARACTERS:,}. Cut it.")
    return unicodedata.normalize("NFC", value)  # an accent is the same whether it was saved joined or apart
