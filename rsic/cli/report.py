"""`rsic report` and `rsic dashboard`."""

import os
import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

import rsic
from rsic.cli.console import reported, say
from rsic.cli.options import RunArgument, StoreOption
from rsic.errors import InputError, some
from rsic.store import DEFAULT_STORE, Store, open_store
from rsic.store.runs import locate_run

DEFAULT_PORT = 8350


@reported()
def report(
    run: RunArgument,
    store: StoreOption = DEFAULT_STORE,
    form: Annotated[
        str | None,
        Option("--format", metavar="html|md|csv|tex", help="Print only this format, or write it into --output."),
    ] = None,
    output: Annotated[str | None, Option("--output", "-o", metavar="DIR", help="Write into this folder.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files in --output.")] = False,
) -> None:
    """Write a run's report as HTML, Markdown, CSV and LaTeX.

    It reads only the store, so it needs neither the dataset nor Ray.
    """
    from rsic.reporting.reports import FORMATS, format_named

    if output and output.rpartition(".")[2].lower() in FORMATS:
        raise InputError(f"--output {output} must be a folder. For one file, use --format and redirect the output.")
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
            "Add --overwrite to replace existing files, or choose another --output folder."
        )


@reported()
def dashboard(
    store: StoreOption = DEFAULT_STORE,
    port: Annotated[
        int, Option(min=0, max=65_535, help="Listen on this port of 127.0.0.1. 0 picks a free port.")
    ] = DEFAULT_PORT,
) -> None:
    """Serve a live, read-only web page for each run.

    It listens only on this machine. The address that it prints contains an access token.
    """
    from rsic.reporting.dashboard import Dashboard

    empty = "" if rsic.runs(store) else ", which has no runs yet"
    with Dashboard(open_store(store), port) as server, suppress(KeyboardInterrupt):
        say(f"{server.url} shows {server.store.address()}{empty}. Press Ctrl-C to stop it.")
        server.serve_forever()
