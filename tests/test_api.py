"""docs/api.md agrees with the code."""

import ast
import inspect
import re
from pathlib import Path

import typer.main

import rsic
from rsic.cli.main import app
from rsic.inference.captioner import Captioner
from rsic.models import base
from tests.helpers import ROOT

PAGE = (ROOT / "docs/api.md").read_text()


def signature_of(function):
    """As the page writes it: without types, and without the internal `progress`."""
    shown = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name not in ("self", "progress")
    ]
    return re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(shown)))


def rows_of(owner):
    return dict(re.findall(rf"^\| `{owner}\.(\w+)(\(.*?\))?` \|", PAGE, re.MULTILINE))


def test_the_page_lists_every_command():
    assert set(re.findall(r"\[`rsic (\w+)`\]", PAGE)) == set(typer.main.get_command(app).commands)


def test_the_page_has_every_python_name_with_its_signature():
    public = {name: getattr(rsic, name) for name in rsic.__all__}
    assert rows_of("rsic") == {name: "" if inspect.isclass(it) else signature_of(it) for name, it in public.items()}
    assert rows_of("captioner") == {
        name: signature_of(getattr(Captioner, name)) for name in ("caption", "describe", "tiles")
    }


def test_type_checkers_see_the_same_names_from_the_same_modules():
    imports = [node for node in ast.walk(ast.parse(Path(rsic.__file__).read_text())) if type(node) is ast.ImportFrom]
    exported = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert exported == {name: getattr(rsic, name).__module__ for name in rsic.__all__}


def test_the_names_for_a_users_model_exist():
    section = PAGE.partition("## Your own code")[2].partition("\n## ")[0]
    names = set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE))
    assert {"Model", "ModelSizes", "State", "Cells"} <= names <= set(vars(base))


def test_the_page_lists_every_variable_of_rsic():
    source = "".join(file.read_text() for file in (ROOT / "rsic").rglob("*.py"))
    assert set(re.findall(r'"(RSIC_[A-Z_]+)"', source)) == set(re.findall(r"`(RSIC_[A-Z_]+)`", PAGE))
