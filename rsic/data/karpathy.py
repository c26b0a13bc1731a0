"""Karpathy-style `dataset.json`, as UCM-captions, Sydney-captions and RSICD ship."""

import json
import reprlib
import sys
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

from rsic.data.dataset import SPLITS, CaptionedImage, Dataset, Words
from rsic.errors import InputError, count, listing
from rsic.store import Store, StoreError, open_store

MOST_BYTES = 1024**3

_SPLIT_NAMES = {name: name for name in SPLITS} | {"restval": "train", "valid": "val", "dev": "val", "validation": "val"}


def load_dataset(address: str) -> Dataset:
    """Read a caption file, or the `dataset.json` of a folder. Its images lie in `images/` beside it."""
    if address.lower().endswith(".json"):
        folder, slash, caption_file = address.rpartition("/")
        files = open_store(folder + slash)
    else:
        files, caption_file = open_store(address), "dataset.json"
        if Path(files.address()).is_file():
            raise InputError(f"{address} is not a .json file. rsic reads Karpathy-style JSON: convert it to that.")
    where = files.address(caption_file)

    images, problems, wordless = [], [], 0
    for position, entry in enumerate(_read_entries(files, caption_file)):
        try:
            image, dropped = _read_image(entry, position)
        except ValueError as error:
            problems.append(f"images[{position}]{error}")
        else:
            images.append(image)
            wordless += dropped
    problems += _repeats("filename", [image.file.removeprefix("images/") for image in images])
    problems += _repeats("imgid", [str(image.id) for image in images])
    problems = problems or _empty_splits(images)
    if problems:
        raise InputError(f"{where} has {count(len(problems), 'problem')}:{listing(problems)}")
    return Dataset(files, caption_file, tuple(images), wordless)


def _read_entries(files: Store, name: str) -> list[Any]:
    where = files.address(name)
    try:
        size = files.size(name)
        if size == 0:
            raise InputError(f"{where} is empty. Copy it again.")
        if size and size > MOST_BYTES:
            raise InputError(f"{where} is larger than 1 GiB, the limit for a caption file. Split the dataset.")
        document = json.loads(files.read(name), object_pairs_hook=_object)
    except FileNotFoundError:
        raise InputError(
            f"{where} does not exist. Put dataset.json and images/ there, or pass --set dataset=FOLDER."
        ) from None
    except StoreError as error:
        raise InputError(f"{error}\nCheck the dataset's address and your right to read it.") from error
    except json.JSONDecodeError as error:
        near = " ".join(error.doc[max(error.pos - 30, 0) : error.pos + 20].split())
        raise InputError(
            f"{where}, line {error.lineno}, column {error.colno}: not JSON near {near!r} ({error.msg}). "
            "Mend it, or copy it again."
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{where}, byte {error.start}: not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{where} is nested hundreds of levels deep. Is it the right file?") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    entries = document.get("images") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise InputError(f'{where} has no "images" list. Give a Karpathy-style file: {{"images": [{{"filename": ...')
    if "annotations" in document and not any(isinstance(entry, dict) and "sentences" in entry for entry in entries):
        raise InputError(f"{where} holds COCO annotations. rsic reads Karpathy-style JSON: convert it to that.")
    return entries


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys ignore case. A repeated key would lose a value in silence."""
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) < len(pairs):
        key, _ = Counter(key.strip().lower() for key, _ in pairs).most_common(1)[0]
        raise ValueError(f'"{key}" stands twice in the object {reprlib.repr(fields)}. Remove one.')
    return fields


def _read_image(entry: Any, position: int) -> tuple[CaptionedImage, int]:
    if not isinstance(entry, dict) or not isinstance(entry.get("filename"), str) or not entry["filename"].strip():
        raise ValueError(': no "filename". Each image needs "filename", "split" and "sentences".')
    name = entry["filename"].strip()
    path = PurePosixPath(str(entry.get("filepath") or "").replace("\\", "/"), name.replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts or "\0" in str(path):
        raise ValueError(f" ({name}): the path leaves images/. Give one that is relative to that folder.")
    split = _SPLIT_NAMES.get(str(entry.get("split")).strip().lower())
    if split is None:
        raise ValueError(f' ({name}): "split" is {reprlib.repr(entry.get("split"))}. Write train, val or test.')
    identity = entry.get("cocoid", entry.get("imgid", position))
    if isinstance(identity, float) and identity.is_integer():
        identity = int(identity)
    if not isinstance(identity, int | str):
        raise ValueError(f' ({name}): "imgid" is {reprlib.repr(identity)}. Write a whole number or a text.')
    sentences = entry.get("sentences") or []
    if not isinstance(sentences, list):
        raise ValueError(f' ({name}): "sentences" is not a list. Write [{{"tokens": ["a", "road"]}}, ...].')
    captions = [_read_words(sentence, f" ({name}), sentences[{i}]") for i, sentence in enumerate(sentences)]
    worded = tuple(filter(None, captions))
    if not worded:
        raise ValueError(f" ({name}): the image has no caption. Add one, or remove the image.")
    return CaptionedImage(identity, f"images/{path}", split, worded), len(captions) - len(worded)


def _read_words(sentence: Any, place: str) -> Words:
    tokens = sentence.get("tokens") if isinstance(sentence, dict) else None
    if not isinstance(tokens, list) or not all(type(token) in (str, int) for token in tokens):
        raise ValueError(
            f'{place}: "tokens" is not a list of words, and "raw" is not read. Write "tokens": ["a", "road"].'
        )
    # UCM and Sydney hold empty tokens. Scoring splits at spaces, so training does too.
    return tuple(map(sys.intern, " ".join(map(str, tokens)).lower().split()))


def _repeats(field: str, values: list[str]) -> list[str]:
    return [
        f'{n} images have the {field} "{value}". Each needs its own.' for value, n in Counter(values).items() if n > 1
    ]


def _empty_splits(images: list[CaptionedImage]) -> list[str]:
    sizes = Counter(image.split for image in images)
    problems = []
    for name in SPLITS:
        if not sizes[name]:
            problems.append(f'the {name} split is empty. Give some images "split": "{name}".')
        elif sizes[name] == 1 and name != "train":
            problems.append(f"the {name} split has one image, and CIDEr is always 0 on one. Give it two or more.")
    return problems
