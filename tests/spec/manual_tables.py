"""Writes the tables of settings in docs/spec.md from the declarations: `python -m tests.spec.manual_tables`."""

import ast
import inspect
import itertools
import re
from pathlib import Path

from rsic.spec.declaration import REQUIRED, Trait, declared
from rsic.spec.ranges import kinds_for
from rsic.spec.registry import MODELS
from rsic.spec.run_settings import RunSettings
from rsic.spec.settings import TRIAL_SETTINGS, Decoding, TrialConfig

PAGE = Path(__file__).parent.parent.parent / "docs/spec.md"


def descriptions(settings):
    """The docstring below each field."""
    body = ast.parse(inspect.getsource(settings)).body[0].body
    return {
        field.target.id: " ".join(below.value.value.split())
        for field, below in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }


def shown(value):
    if value is REQUIRED:
        return "required"
    if value in (None, {}, []):
        return "none"
    if isinstance(value, str | bool):
        return f"`{value}`".lower() if isinstance(value, bool) else f"`{value}`"
    return f"{value:.0e}".replace("e-0", "e-") if 0 < value < 1e-3 else f"{value:,}".removesuffix(".0")


def default(setting):
    others = {"Zhao": setting.zhao, "pretrained": setting.pretrained, "small": setting.small}
    named = [f"{name}: {shown(value)}" for name, value in others.items() if value is not None]
    return "; ".join([setting.default_text or shown(setting.default), *named])


def values(setting):
    bounds = {"≥": setting.ge, ">": setting.gt, "≤": setting.le, "<": setting.lt}
    choices = [*setting.choices, *["OWNER/MODEL", "./FOLDER"] * (setting.choices is MODELS)]
    choices += [*["FILE.py:NAME"] * bool(setting.choices and Trait.COMPONENT in setting.traits)]
    return ", ".join([*map(shown, choices), *(f"{sign} {shown(v)}" for sign, v in bounds.items() if v is not None)])


def table(settings):
    described, rows = descriptions(settings), [["key", "default", "meaning", "values", "used by"]]
    for name, each in declared(settings).items():
        assert name in described, f"Describe {name} in a docstring below its field."
        is_conditional = each.used_by and Trait.STRUCTURAL not in each.traits
        rows.append(
            [f"`{name}`", default(each), described[name], values(each), each.used_by.text if is_conditional else ""]
        )
    return rows


def ranges():
    by_kinds = {}
    for name in TRIAL_SETTINGS:
        by_kinds.setdefault(kinds_for(name), []).append(name)
    rows = [[", ".join(map(shown, names)) for names in pair] for pair in by_kinds.items() if pair[0]]
    return [["range", "settings"], *rows]


def with_tables(page):
    tables = {"run": table(RunSettings), "trials": table(TrialConfig), "decoding": table(Decoding), "ranges": ranges()}
    for name, (head, *rows) in tables.items():
        lines = [f"| {' | '.join(row)} |\n" for row in (head, *rows)]
        lines.insert(1, "|---" * len(head) + "|\n")
        old = re.search(rf"<!-- {name}: generated .*-->\n\n((?:\|.*\n)*)", page)
        page = page[: old.start(1)] + "".join(lines) + page[old.end(1) :]
    return page


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
