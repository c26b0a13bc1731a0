"""The commands that show a run: as files, or live."""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

import rsic
from rsic.cli.console import reported, say
from rsic.cli.options import RunArgument, StoreOption
from rsic.errors import InputError, some
from rsic.store import DEFAULT_STORE, Store, open_store

DEFAULT_PORT = 8350

app = typer.Typer()


@app.command()
def report(
    run: RunArgument,
    store: StoreOption = DEFAULT_STORE,
    form: Annotated[
        str | None, typer.Option("--format", metavar="html|md|csv|tex", help="This one alone, to standard output.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="DIR", help="Write there, and not into the run's folder.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the files that --output has.")] = False,
) -> None:
    """Write a run's report as HTML, Markdown, CSV and a LaTeX table, from the store alone."""
    with reported():
        from rsic.reporting.reports import FORMATS, format_named
        from rsic.store.runs import locate_run

        if output and output.rpartition(".")[2].lower() in FORMATS:
            raise InputError(f"--output {output}: give a folder. For one file, use --format and redirect the output.")
        forms = [format_named(form)] if form else list(FORMATS)
        if output and not overwrite:
            _refuse_to_replace(open_store(output), [f"report.{each}" for each in forms])
        texts = {each: rsic.report(run, store, each) for each in forms}
        if form and not output:
            sys.stdout.writelines(texts.values())
            return
        folder = locate_run(run, store)
        target = open_store(output or folder.address())
        target.check_writable("--output")
        for suffix, text in texts.items():
            target.write(f"report.{suffix}", text.encode())
            say(target.address(f"report.{suffix}"))


def _refuse_to_replace(target: Store, names: list[str]) -> None:
    if taken := [name for name in names if target.exists(name) or os.path.lexists(target.address(name))]:
        raise InputError(
            f"{target.address()} already has {some(taken)}, so nothing was written. "
            "Pass --overwrite to replace, or give --output another folder."
        )


@app.command()
def dashboard(
    store: StoreOption = DEFAULT_STORE,
    port: Annotated[int, typer.Option(min=0, max=65_535, help="On 127.0.0.1. 0 takes any free one.")] = DEFAULT_PORT,
) -> None:
    """Serve each run's page, live and read-only, on this machine, to whoever has the address that it prints."""
    with reported():
        from rsic.reporting.dashboard import Dashboard

        empty = "" if rsic.runs(store) else ", which has no runs yet"
        with Dashboard(open_store(store), port) as server, suppress(KeyboardInterrupt):
            say(f"{server.url} shows {server.store.address()}{empty}. Ctrl-C ends it.")
            server.serve_forever()
