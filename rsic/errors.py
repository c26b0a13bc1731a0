"""Failures that a user can mend, and the wording that they share."""

import difflib
import errno
import logging
import traceback
from collections.abc import Iterable, Sequence
from pathlib import PurePath

MOST_LISTED = 200
NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


class RsicError(Exception):
    """The work could not go on. The message stands alone, with no traceback."""


class InputError(RsicError):
    """Bad input. The message says what, where, and what to do next."""


def log_note(text: str) -> None:
    """Where notes go outside the command line."""
    logging.getLogger("rsic").warning(text)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""


def listing(lines: Sequence[str]) -> str:
    """Indented lines to follow a message's first line, and a count that is still on screen after a long list."""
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
    """Any exception on one line: ours as it stands, another with the place that raised it."""
    if isinstance(error, RsicError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    return describe(error) + (f" ({PurePath(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else "")
