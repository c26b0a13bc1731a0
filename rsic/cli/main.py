"""The entry point, and the list of commands."""

import atexit
import gc
import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated, cast

import typer

from rsic.cli import admin, caption, nightly, report, run, score, status
from rsic.cli.console import say
from rsic.device import collect_garbage_seldom

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

# `rsic --help` keeps this order, and shows the first sentence of each docstring, up to about 60 characters.
for command in (
    *(run.demo, score.audit, run.run, status.runs, status.status, report.report, status.dashboard),
    *(caption.caption, caption.export, run.evaluate, score.score, score.compare),
    *(nightly.nightly, admin.doctor, admin.upload, admin.fetch, admin.verify, admin.delete, admin.prune),
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"rsic {version('rsic')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """Train, compare and benchmark image captioners for remote sensing.

    Start with `rsic demo`. `rsic COMMAND --help` explains one command.
    """


def main() -> None:
    collect_garbage_seldom()
    atexit.register(gc.freeze)  # or Python would spend a second collecting torch's objects before it exits
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # as standard error does
    app(prog_name="rsic")
