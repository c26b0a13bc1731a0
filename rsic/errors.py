"""Errors that a user can fix, and helpers for writing their messages."""

import difflib
import errno
import logging
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath

MOST_LISTED = 200
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
Note = Callable[[str], None]
"""Receives each note: a message about something that was left out, changed or moved."""


class RsicError(Exception):
    """An expected failure. Its message is shown without a traceback."""


class InputError(RsicError):
    """Bad input. The message says what, where, and what to do next."""


def log_note(text: str) -> None:
    logging.getLogger("rsic").warning(text)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A "Did you mean" sentence with a leading space, if the word is a misspelling or the start of a choice."""
    typed, by_letters = letters_of(word), {letters_of(choice): choice for choice in choices}
    # The similarity ratio is only a first filter: by that measure, "wandb" is close to "bands".
    similar = difflib.get_close_matches(typed, by_letters, n=10)
    edits = {each: _edits(typed, each) for each in similar}
    typos = [each for each in similar if edits[each] <= min(max(len(typed) // 4, len(each) // 4, 1), 3)]
    longer = [each for each in by_letters if len(typed) >= 4 and each.startswith(typed)]
    nearest = min(typos, key=edits.__getitem__) if typos else min(longer, key=len, default=None)
    return "" if nearest is None else f' Did you mean "{by_letters[nearest]}"?'


def letters_of(name: object) -> str:
    return re.sub(r"[-_\s]", "", str(name).casefold())


def _edits(a: str, b: str) -> int:
    """How many letters of the longer word have no match in the other. Two swapped letters count once."""
    return max(len(a), len(b)) - sum(block.size for block in difflib.SequenceMatcher(a=a, b=b).get_matching_blocks())


def listing(lines: Sequence[str]) -> str:
    """Indented lines that follow a message's first line. A long list is cut short, and ends with the total."""
    rest = [f"and {len(lines) - MOST_LISTED:,} more, of {len(lines):,} in all"] if len(lines) > MOST_LISTED else []
    return "".join(f"\n  {line}" for line in [*lines[:MOST_LISTED], *rest])


def some(names: Sequence[object], most: int = 20) -> str:
    """Names within a sentence: the first few, and a count of the rest."""
    shown = ", ".join(str(name)[:200] for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(error: BaseException) -> str:
    """Another library's exception, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"


def explain(error: BaseException) -> str:
    """Any exception on one line. For an unexpected one, it adds the file and line that raised it."""
    if isinstance(error, RsicError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    return describe(error) + (f" ({PurePath(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else "")
