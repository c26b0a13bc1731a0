"""The captions in one cell: text, a list, or a Python value that a table writer has printed."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rsic.data.caption_file import MAX_CHARACTERS, CaptionFile, Problems, Row, caption_text, plain_name
from rsic.data.cleaning import is_unspaced
from rsic.data.formats.columns import is_reference, values_in

Reader = Callable[[Any], list[str]]

_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""")
# JSON, Python, or NumPy, which prints no commas.
_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})[\s,]*+)*+\]")
_LIST_START = re.compile(r"""\[\s*["'“‘\]]""")  # noqa: RUF001
_PRINTED = re.compile(r"""(?:\[\s*[\[{]\s*|\[?b|[({]\s*)["']""")
_SEPARATORS = ("|||", "&&", " | ")
_MAX_PRINTED = 20 * MAX_CHARACTERS
_LONGEST_UNSPACED_WORD = 4


def reader_of(column: str, sample: Sequence[Row], file: CaptionFile, holds_several: bool) -> Reader:
    """One cell cannot show whether it has one caption or several, so the column's first rows decide."""
    cells = [texts for cell in values_in(sample, column) for texts in Problems().read("", texts_in, cell) if texts]
    if 2 * sum(len(texts) > 2 and all(map(_is_a_word, texts)) for texts in cells) > len(cells):
        file.note(f'each list in "{column}" is read as the words of one caption.')
        return lambda cell: [caption_text(" ".join(texts_in(cell)))]
    if holds_several and (separator := _separator(column, [texts[0] for texts in cells if len(texts) == 1])):
        file.note(f'each cell of "{column}" is split into several captions at {separator!r}.')
        return lambda cell: [part for text in texts_in(cell) for part in text.split(separator)]
    return texts_in


def texts_in(cell: Any) -> list[str]:
    if isinstance(cell, str) and _PRINTED.match(cell) and len(cell) <= _MAX_PRINTED:
        cell = _parsed(cell)
    if isinstance(cell, str):
        if not _LIST_START.match(cell):
            return [caption_text(cell)] if cell else []
        if not _LIST.fullmatch(cell):
            raise ValueError('the list of captions is broken. Write ["a road", "a wide road"].')
        cell = [_unquoted(text) for text in _QUOTED.findall(cell)]
    items = cell if isinstance(cell, list | tuple) else [] if cell is None else [cell]
    return [caption_text(_text_of(item)) for item in items]


def _is_a_word(text: str) -> bool:
    return " " not in text.strip() and (len(text) <= _LONGEST_UNSPACED_WORD or not is_unspaced(text))


def _separator(column: str, texts: list[str]) -> str | None:
    """A long caption has line breaks too. So they count only among references that all have as many lines."""
    lines = {len(each) if all(each := text.splitlines()) else 0 for text in texts}
    are_lines = len(lines) == 1 and min(lines) > 2 and (is_reference(column) or plain_name(column).endswith("s"))
    common = (each for each in _SEPARATORS if 2 * sum(_joins_sentences(each, text) for text in texts) > len(texts))
    return next(common, "\n" if are_lines else None) if len(texts) > 2 else None


def _joins_sentences(separator: str, text: str) -> bool:
    return sum(not _is_a_word(part) for part in text.split(separator)) > 1


def _parsed(cell: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if not isinstance(value := parse(cell), str):
                return value
    return cell


def _text_of(item: Any) -> Any:
    if isinstance(item, dict):  # Florence-2 puts the caption under the name of its task
        keys = (*("raw", "caption", "text", "generated_text"), *(key for key in item if "<" in str(key)))
        item = next((item[key] for key in keys if key in item), item)
    if isinstance(item, list | tuple) and all(isinstance(word, str) for word in item):
        return " ".join(item) if len(item) == 1 or all(map(_is_a_word, item)) else list(item)
    return item.decode() if isinstance(item, bytes) else item


def _unquoted(text: str) -> str:
    if "\\" not in text:
        return text[1:-1]
    try:
        return json.loads(text, strict=False) if text[0] == '"' else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise ValueError("a caption in the list has a stray backslash. Remove it.") from None
