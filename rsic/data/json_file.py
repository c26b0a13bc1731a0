"""Parsing a user's JSON or JSON lines, with a clear error for each way in which they can be broken."""

import json
import re
import reprlib
import sys
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

from rsic.errors import InputError

_GAP = re.compile(r"\s*")

# The keys of an object with only these need no normalising, which saves time on COCO's 740,000 objects.
_USUAL_KEYS = {"id", "image_id", "imgid", "cocoid", "sentid", "sentids", "split", "file_name", "filename", "filepath"}
_USUAL_KEYS |= {"caption", "captions", "text", "raw", "tokens", "sentences", "width", "height", "license"}
_USUAL_KEYS |= {"coco_url", "flickr_url", "date_captured"}
_SENTENCE_KEYS = {"raw", "tokens", "imgid", "sentid"}


class JsonLines(list[Any]):
    """The values of a file that holds several, one after another."""

    def __init__(self, by_line: list[tuple[int, Any]]) -> None:
        super().__init__(value for _, value in by_line)
        self.lines = [line for line, _ in by_line]


def parse_json(text: str, where: str, keeps_case: bool = False) -> Any:
    """One value, or `JsonLines`. By default, the keys of objects are lower-cased."""
    values, line, counted, start = list[tuple[int, Any]](), 1, 0, _after_gap(text, 0)
    decoder = json.JSONDecoder(object_pairs_hook=None if keeps_case else partial(_object, {}), strict=False)
    try:
        while start < len(text) or not values:
            line, counted = line + text.count("\n", counted, start), start
            value, end = decoder.raw_decode(text, start)
            values.append((line, value))
            start = _after_gap(text, end)
    except json.JSONDecodeError as error:
        near = " ".join(text[max(error.pos - 30, 0) : error.pos + 20].split())
        raise InputError(
            f"{where}, line {error.lineno}, column {error.colno}: not JSON near {near!r} ({error.msg}). "
            "Correct the file, or save it again as JSON."
        ) from None
    except RecursionError:
        raise InputError(f"{where} is nested hundreds of levels deep. Is it the right file?") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    return JsonLines(values) if values[1:] else values[0][1]


def as_read(contents: object, where: str) -> Any:
    """Python values as if they had been saved as JSON and read back. NumPy numbers and paths become strings."""
    rows = {str(key): value for key, value in contents.items()} if isinstance(contents, Mapping) else contents
    if isinstance(contents, Mapping) and isinstance(rows, dict) and len(rows) < len(contents):
        raise InputError(f"{where} holds one id both as a number and as a string. Remove one.")
    return parse_json(json.dumps(rows, default=str), where)


def _after_gap(text: str, start: int) -> int:
    return gap.end() if (gap := _GAP.match(text, start)) else start


def _object(known: dict[str, Any], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys are lower-cased. A repeated key is an error, because one of its values would be lost silently."""
    fields = dict(pairs)
    if "filename" in fields and type(sentences := fields.get("sentences")) is list:
        fields["sentences"] = [_shared(sentence, known) for sentence in sentences]
    if len(fields) == len(pairs) and _USUAL_KEYS.issuperset(fields):
        return fields
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) < len(pairs):
        key, _ = Counter(key.strip().lower() for key, _ in pairs).most_common(1)[0]
        raise ValueError(f'"{key}" appears twice in the object {reprlib.repr(fields)}. Remove one.')
    return fields


def _shared(sentence: Any, known: dict[str, Any]) -> Any:
    """Karpathy sentences repeat, and a string for each token would take most of a large dataset's memory."""
    if not (type(sentence) is dict and _SENTENCE_KEYS.issuperset(sentence) and type(raw := sentence.get("raw")) is str):
        return sentence
    if type(tokens := sentence.get("tokens")) is not list or not {str}.issuperset(map(type, tokens)):
        return sentence
    if raw not in known or known[raw]["tokens"] != tokens:
        known[raw] = {"raw": raw, "tokens": list(map(sys.intern, tokens))}
    return known[raw]
