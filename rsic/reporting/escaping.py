"""Escaping users' text for a terminal, CSV, Markdown and LaTeX."""

import re

# A caption file must not be able to send control sequences to a terminal.
_CONTROLS = {
    code: repr(chr(code))[1:-1] for code in [*range(32), *range(127, 160), *range(0xD800, 0xE000)] if code != 10
}
# A spreadsheet would run a cell that starts with one of these.
_FORMULA_MARKS = ("=", "+", "-", "@")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': "''", "`": r"\`{}"}
_LATEX |= {"“": "``", "”": "''"}


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def inert(cell: object) -> object:
    """A CSV cell that a spreadsheet cannot run as a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(_FORMULA_MARKS) + printable(cell)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def as_md(text: str) -> str:
    return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", one_line(text)).replace("&", "&amp;").replace("<", "&lt;")


def as_tex(text: str) -> str:
    return one_line(text).translate(str.maketrans(_LATEX))
