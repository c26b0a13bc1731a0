"""Numbers as text, and users' text escaped for a terminal, CSV, Markdown and LaTeX. It is quick to import."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from rsic.store import Json

# A caption file must not be able to send control sequences to a terminal.
_CONTROLS = {
    code: repr(chr(code))[1:-1] for code in [*range(32), *range(127, 160), *range(0xD800, 0xE000)] if code != 10
}
# A spreadsheet would run a cell that starts with one of these.
_FORMULA_MARKS = ("=", "+", "-", "@")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': "''", "`": r"\`{}"}
_LATEX |= {"“": "``", "”": "''", "±": r"$\pm$", "†": r"$\dagger$"}
# pdfLaTeX has Greek letters only in mathematics. It spells lambda with a b, and has no omicron or final sigma.
_LATEX |= {
    letter: f"$\\{unicodedata.name(letter).split()[-1].lower().replace('lamda', 'lambda')}$"
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def inert(cell: object) -> object:
    """A CSV cell that a spreadsheet cannot run as a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(_FORMULA_MARKS) + printable(cell)


def csv_text(rows: Sequence[Json], keeps_empty: bool = False) -> str:
    """By default, a column that is empty in every row is left out."""
    titles = dict.fromkeys(title for row in rows for title in row)
    filled = [title for title in titles if keeps_empty or any(row.get(title) is not None for row in rows)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows([map(inert, filled)] * bool(rows or not keeps_empty))
    writer.writerows([inert(row.get(title)) for title in filled] for row in rows)
    return text.getvalue()


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def as_md(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", one_line(text)).replace("&", "&amp;").replace("<", "&lt;")


def as_tex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))


def number(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def interval(bounds: list[float] | None, style: str = ".3f") -> str:
    return " to ".join(number(bound, style) for bound in bounds) if bounds else "-"


def p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def difference(test: Json) -> tuple[str, str]:
    return number(test["difference"], "+z.3f"), interval(test["interval"], "+z.3f")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6_000 else f"{seconds / 3_600:.1f} h"


def time_left(progress: Json) -> str:
    """From the `progress` of `rsic status`."""
    done, seconds = f"{math.floor(100 * progress['share'])}% of the training is done", progress["seconds_left"]
    if not seconds:
        return done
    rounded = f"{math.ceil(seconds / 60)} min" if seconds < 6_000 else duration(seconds)
    return f"{done}, and about {rounded} is left"


def utc_time(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}" if seconds else "-"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{times:,} {name}" for name, times in counts.items())


AUDIT_ROWS = {
    "images": lambda part: f"{part['images']:,}",
    "captions": lambda part: f"{part['captions']:,}",
    "distinct captions": lambda part: f"{part['distinct_captions']:,}",
    "repeated within an image": lambda part: f"{part['repeated_within_an_image']:,}",
    "captions seen in training": lambda part: number(part.get("share_seen_in_training"), ".0%"),
    "vocabulary": lambda part: f"{part['vocabulary']:,}",
    "words used once": lambda part: f"{part['words_used_once']:,}",
    "words not in training": lambda part: number(part.get("words_not_in_training"), ","),
    "words per caption": lambda part: "{mean:.1f} ({min}-{max})".format(**part["lengths"]),
}
