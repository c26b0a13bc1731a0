"""`rsic runs`, `status`, `report` and `dashboard`, which show what the store holds."""

import os
import sys
from contextlib import suppress
from typing import Annotated

from typer import Option

import rsic
from rsic.cli import JsonOption, RunArgument, StoreOption
from rsic.cli.console import add_row, new_table, out, print_json, reported, say, trials_table
from rsic.errors import InputError, some
from rsic.reporting.formatting import number, tally, utc_time
from rsic.store import DEFAULT_STORE, Json, open_store
from rsic.store.runs import locate_run


@reported()
def runs(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the runs in the store."""
    found = rsic.runs(store)
    if as_json:
        print_json(found)
    elif found:
        _print_runs(found)
    else:
        say(f"{open_store(store).address()} has no runs. To list another store, use --store or RSIC_STORE.")


@reported()
def status(
    run: RunArgument,
    store: StoreOption = DEFAULT_STORE,
    log: Annotated[bool, Option("--log", help="Print the stored log of every attempt.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the progress or the outcome of one run.

    It reads only the store, so it needs no connection to the cluster.
    """
    from rsic.sweep.status import read_log

    found = rsic.status(run, store)
    if as_json:
        print_json(found | ({"log": read_log(run, store)} if log else {}))
    elif log:
        say(read_log(run, store).rstrip() or "This run has no log.")
    else:
        _print_status(found)


def _print_status(run: Json) -> None:
    holder = f", as {run['holder']}" if run["holder"] else ""
    say(f"{run['name']}: {run['status']}{holder}")
    if run["stage"]:
        say(f"{'Now' if run['holder'] else 'Last'}: {run['stage']}")
    if run["started"]:
        spent = ", ".join(f"{stage} {seconds:,.0f} s" for stage, seconds in run["seconds"].items())
        say(f"Started {utc_time(run['started'])}, last update {utc_time(run['updated'])} (UTC); {spent}")
    if run["trials"]:
        say(f"Trials: {tally(run['counts'])}\n")
        out.print(trials_table(run["trials"]), "")
    for trial in run["trials"]:
        if trial["error"]:
            say(f"{trial['label']} failed: {trial['error']}")
    if run["best"]:
        say(f"Best: {run['best']['label']}, val CIDEr {run['best']['val_cider']:.3f}")
    if run["status"] == "failed to start":
        say("Add --log to see why.")
    elif run["status"] not in ("running", "complete"):
        say("Add --log to see how it ended. The same rsic run command resumes it.")
    say(f"Folder: {run['folder']}")


def _print_runs(runs: list[Json]) -> None:
    table = new_table("run", "status", "last update (UTC)", "trials", "best val CIDEr")
    for run in runs:
        total, best = sum(run["counts"].values()), run["best"] and run["best"]["val_cider"]
        ended = total - run["counts"].get("waiting", 0) - run["counts"].get("running", 0)
        add_row(table, run["name"], run["status"], utc_time(run["updated"]), f"{ended:,}/{total:,}", number(best))
    out.print(table)
    for run in runs:
        if "error" in run:
            say(run["error"])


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
    if form and not output:
        sys.stdout.write(rsic.report(run, store, form))
        return
    target = open_store(output or locate_run(run, store).address())
    texts = {f"report.{each}": rsic.report(run, store, each) for each in forms}
    taken = [name for name in texts if target.exists(name) or os.path.lexists(target.address(name))]
    if taken and output and not overwrite:
        raise InputError(
            f"{target.address()} already has {some(taken)}, so nothing was written. "
            "Add --overwrite to replace existing files, or choose another --output folder."
        )
    target.check_writable("--output")
    for name, text in texts.items():
        target.write(name, text.encode())
        say(target.address(name))


@reported()
def dashboard(
    store: StoreOption = DEFAULT_STORE,
    port: Annotated[
        int, Option(min=0, max=65_535, help="Listen on this port of 127.0.0.1. 0 picks a free one.")
    ] = 8350,
) -> None:
    """Serve a live, read-only web page for each run.

    It listens only on this machine. The address that it prints contains an access token.
    """
    from rsic.reporting.dashboard import Dashboard

    empty = "" if rsic.runs(store) else ", which has no runs yet"
    with Dashboard(open_store(store), port) as server, suppress(KeyboardInterrupt):
        say(f"{server.url} shows {server.store.address()}{empty}. Press Ctrl-C to stop it.")
        server.serve_forever()
