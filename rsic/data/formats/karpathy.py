"""Karpathy-style `dataset.json`, the format of UCM-captions, Sydney-captions and RSICD."""

import sys
from functools import lru_cache
from typing import Any

from rsic.data.caption_file import CaptionFile, caption_text, captioned, group_in, image_id, split_name, value_in
from rsic.data.cleaning import Cleaner, as_typed
from rsic.data.dataset import CaptionedImage, Words
from rsic.data.file_names import image_file


def has_tokens(entries: list[Any]) -> bool:
    lists = (entry.get("sentences") for entry in entries if isinstance(entry, dict))
    return any(isinstance(one, dict) and "tokens" in one for each in lists if isinstance(each, list) for one in each)


def read_karpathy(entries: list[Any], file: CaptionFile) -> list[CaptionedImage]:
    """This empties `entries`, so that the images take their memory."""
    file.tokenizer = "tokens" if file.text == "tokens" and has_tokens(entries) else "ptb"
    file.is_karpathy = any(isinstance(entry, dict) and "split" in entry for entry in entries)
    images, problems, known = [], file.problems, dict[Words, Words]()
    for position, entry in enumerate(entries):
        entries[position] = None
        name = entry.get("filename") if isinstance(entry, dict) else None
        if isinstance(name, str) and name.strip():
            images += problems.read(f"images[{position}] ({name.strip()})", _image, entry, position, file, known)
        else:
            problems.append(f'images[{position}]: no "filename". Each image needs "filename", "split" and "sentences".')
    problems.add_repeats("filename", (image.file for image in images))
    problems.add_repeats("imgid", (str(image.id) for image in images))
    return images


def _image(entry: dict[str, Any], position: int, file: CaptionFile, known: dict[Words, Words]) -> CaptionedImage:
    name, tokenizer = image_file(entry["filename"], entry.get("filepath")), file.tokenizer
    split = split_name(entry.get("split")) if file.is_karpathy else file.split
    identity = image_id(entry.get("cocoid", entry.get("imgid", position)))
    sentences = entry.get("sentences") or []
    if not isinstance(sentences, list):
        raise ValueError('"sentences" is not a list. Write [{"tokens": ["a", "road"]}, ...].')
    captions, both = [], []
    for number, sentence in enumerate(sentences):
        fields = sentence if isinstance(sentence, dict) else {}
        try:
            raw = None if fields.get("raw") is None else caption_text(fields["raw"])
            tokens = (
                None if fields.get("tokens") is None and tokenizer == "ptb" else _tokens(fields.get("tokens"), file)
            )
            if raw is None and tokenizer == "ptb":
                raise ValueError('there is no "raw" text. Write {"raw": "A road."}.')
        except ValueError as error:
            raise ValueError(f"sentences[{number}]: {error}") from None
        tokens = tokens and known.setdefault(tokens, tokens)  # equal captions share their memory
        if tokenizer == "ptb":
            captions.append(file.caption(raw or ""))
        else:
            captions.append((tokens or (), as_typed(raw or "") or as_typed(_joined(tuple(fields["tokens"])))))
        if raw is not None and tokens is not None:
            both.append((raw, tokens))
    values = {"group": group_in(entry, file.split_by), "category": value_in(entry, file.group_by)}
    return captioned(identity, name, split, captions, raw_and_tokens=tuple(both), place=f"images[{position}]", **values)


def _tokens(tokens: Any, file: CaptionFile) -> Words:
    if not isinstance(tokens, list) or not {str, int}.issuperset(map(type, tokens)):
        raise ValueError('"tokens" is not a list of words. Write "tokens": ["a", "road"], or set text: raw.')
    cleaner = file.cleaner if file.tokenizer == "tokens" else Cleaner()  # only the text in use is counted
    return cleaner.words(_joined(tuple(tokens)), _words)


@lru_cache(maxsize=4096)  # captions repeat a great deal in this field
def _joined(tokens: tuple[str | int, ...]) -> str:
    return caption_text(" ".join(map(str, tokens)))


@lru_cache(maxsize=4096)
def _words(text: str) -> Words:
    # UCM and Sydney hold empty tokens. Scoring splits at spaces, so training does too.
    return tuple(map(sys.intern, text.lower().split()))
