"""Data for vision-language models: LLaVA's conversations, chat messages, and rows with a prompt.

Such a file often mixes captions with other tasks, such as questions and boxes. Only its captions are read.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

from rsic.data.caption_file import CaptionFile, Row, plain_name
from rsic.data.formats.columns import CONVERSATIONS, names_an_image
from rsic.errors import InputError, count, some

PROMPTS = ("prompt", "prefix", "question", "instruction", "textinput", "query")
_TASKS = ("type", "task")

_USERS, _MODELS = ("human", "user"), ("gpt", "assistant", "model")
_IMAGE = re.compile(r"<image>|(?:Picture \d+: )?<img>([^<]{1,1000})</img>")
_TAG = re.compile(r"\[([a-z_ ]{1,30})\]")  # VRSBench and GeoChat begin each prompt with its task
_CAPTIONING = re.compile(r"caption|descri|^cap\b")
_ASKS_FOR_A_CAPTION = re.compile(
    rf"{_CAPTIONING.pattern}|summar|overview|interpret|\bexplain|explanation|narrat|depict|account of|tell me about"
    r"|\u63cf\u8ff0|\u6982\u8ff0"
    r"|\bwhat(?:'s| is| do you see| can you see| is shown| is happening)"
    r"(?: this| here| in (?:this|the) (?:\w+ ){0,2}(?:image|photo|picture|scene|tile))?\W*$"
    r"|\bwhat does (?:this|the) (?:\w+ ){1,3}show\W*$"
)
# PaliGemma's other tasks, a box, or a question that a word answers.
_OTHER_TASK = re.compile(
    r"^(?:detect|segment|ocr|answer|question|how many|is|are|does|which|where|locate|classify)\b|<\w{0,3}\d+>|\[[\d.]+,"
    r"|bounding box|\bbbox|(?:one|single) word|option's letter|yes or no"
)
_MIN_WORDS = 3


def conversation_in(names: Iterable[str]) -> str | None:
    return next((name for name in names if plain_name(name) in CONVERSATIONS), None)


def with_turns(rows: Iterable[Row], column: str, file: CaptionFile) -> list[Row]:
    """A row for each reply, which replaces the conversation in its column, with its `prompt`."""
    found = [(place, turn) for place, cells in rows for turn in _read(file, place, cells, column)]
    named = [row for row in found if names_an_image({key: None for key in row[1] if key != "id"})]
    if named and (unnamed := len(found) - len(named)):
        file.note(f"left out {count(unnamed, 'row')} with no image.")
    return named or found


def only_captions(rows: Iterable[Row], names: Sequence[str], captions: Sequence[str], file: CaptionFile) -> list[Row]:
    """The rows whose task or prompt asks for a caption. If no prompt is known, rows of sentences are taken."""
    every = list(rows)
    labels, is_caption = _tasks(every, names)
    if not any(is_caption):
        lengths = [len(str(cells.get(captions[0], "")).split()) for _, cells in every if isinstance(cells, dict)]
        are_sentences = sum(lengths) >= _MIN_WORDS * len(every) or not "".join(labels[:9]).isascii()
        is_caption = [asks is None and are_sentences for asks in is_caption]
    if every and not any(is_caption):
        raise InputError(
            f"{file.address} holds answers to other tasks than captioning: {_counted(labels)}. Pass a file of captions "
            f"or, to read these as captions, name their column: columns: {{caption: {captions[0]}}}."
        )
    return _kept(every, labels, is_caption, file)


def without_other_tasks(rows: list[Row], names: Sequence[str], file: CaptionFile) -> list[Row]:
    """For predictions, where only a row that clearly has another task than the captions beside it is left out."""
    labels, is_caption = _tasks(rows, names)
    return _kept(rows, labels, [asks is not False for asks in is_caption], file) if any(is_caption) else rows


def is_a_request(text: str) -> bool:
    return bool(_ASKS_FOR_A_CAPTION.search(text[:1000]))


def _tasks(rows: list[Row], names: Sequence[str]) -> tuple[list[str], list[bool | None]]:
    """Each row's task or prompt, and whether it is captioning."""
    task, prompt = (next((name for name in names if plain_name(name) in kind), None) for kind in (_TASKS, PROMPTS))
    cells = [each if isinstance(each, dict) else {} for _, each in rows]
    labels = [str(each.get(task) or "").strip().lower() for each in cells]
    if any(map(_CAPTIONING.search, set(labels))):
        return labels, [bool(_CAPTIONING.search(label)) for label in labels]
    labels = [" ".join(_IMAGE.sub("", str(each.get(prompt) or "")).lower().split()) for each in cells]
    return labels, list(map(_asks_for_a_caption, labels))


def _kept(rows: list[Row], labels: list[str], is_kept: Sequence[bool | None], file: CaptionFile) -> list[Row]:
    if others := [label for label, kept in zip(labels, is_kept, strict=True) if not kept]:
        file.note(f"left out {count(len(others), 'row')} of other tasks than captioning: {_counted(others)}.")
    return list(compress(rows, is_kept))


def _counted(labels: list[str]) -> str:
    times = Counter(tag[0] if (tag := _TAG.match(label)) else f'"{label[:60]}"' for label in labels)
    return some([f"{number:,} {label}" for label, number in times.most_common()], 3)


def has_prompts(names: Iterable[str]) -> bool:
    return any(plain_name(name) in (*PROMPTS, *_TASKS) for name in names)


@lru_cache(maxsize=4096)
def _asks_for_a_caption(prompt: str) -> bool | None:
    """None if the prompt does not say."""
    if tag := _TAG.match(prompt):
        return bool(_CAPTIONING.search(tag[1]))
    if _OTHER_TASK.search(prompt[:1000]):
        return False
    return True if not prompt or is_a_request(prompt) else None


def _read(file: CaptionFile, place: str, cells: Any, column: str) -> list[dict[str, Any]]:
    return next(iter(file.problems.read(place, lambda: list(_turns(cells, column)))), [])


def _turns(cells: Any, column: str) -> Iterator[dict[str, Any]]:
    turns = cells.get(column) if isinstance(cells, dict) else None
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise ValueError(f'"{column}" is not a list of turns. Write [{{"from": "gpt", "value": "A road."}}].')
    prompt, shown = "", dict[str, Any]()
    for turn in turns:
        role, content = plain_name(str(turn.get("from", turn.get("role")))), turn.get("value", turn.get("content"))
        if isinstance(content, list):
            parts = [part for part in content if isinstance(part, dict)]
            shown = next(({"image": part["image"]} for part in parts if part.get("image")), shown)
            content = " ".join(str(part["text"]) for part in parts if part.get("text"))
        if role in _USERS:
            prompt = str(content)
            shown = next(({"image": path} for path in _IMAGE.findall(prompt) if path), shown)
        elif role in _MODELS:
            yield shown | {key: value for key, value in cells.items() if value} | {"prompt": prompt, column: content}
        elif role != "system":
            raise ValueError(f'a turn is from "{role[:50]}". Write human or user, and gpt or assistant.')
