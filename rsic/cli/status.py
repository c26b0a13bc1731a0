"""`rsic runs`, `status` and `dashboard`, which show what the store holds."""

from contextlib import suppress
from typing import Annotated

from rich.filesize import decimal
from typer import Option

import rsic
from rsic.cli import JsonOption, RunArgument, StoreOption
from rsic.cli.console import add_row, new_table, out, print_json, reported, say, trials_table
from rsic.reporting.formatting import number, tally, time_left, utc_time
from rsic.store import DEFAULT_STORE, Json, open_store
from rsic.store.runs import open_run_store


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
    if run["progress"]:
        say(f"Progress: {time_left(run['progress'])}")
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
        seeds = f", as the mean of {run['best']['seeds']} seeds" * (run["best"]["seeds"] > 1)
        say(f"Best: {run['best']['label']}, val CIDEr {run['best']['val_cider']:.3f}{seeds}")
    if run["status"] == "failed to start":
        say("Add --log to see why.")
    elif run["status"] not in ("running", "complete"):
        say("Add --log to see how it ended. The same rsic run command resumes it.")
    say(f"Folder: {run['folder']}")


def _print_runs(runs: list[Json]) -> None:
    headers = "dataset", "size", "status", "updated (UTC)", "trials", "best val\nCIDEr", "its test\nCIDEr"
    table = new_table("run", *headers)
    name, dataset, _, _, updated, *_ = table.columns
    name.min_width = min(max(len(run["name"]) for run in runs), 30)  # people copy it, so the dataset folds first
    dataset.no_wrap, dataset.overflow = False, "fold"
    updated.width = len("2026-12-31") if out.width < 100 else None
    updated.no_wrap = False
    for run in runs:
        total, best = sum(run["counts"].values()), run["best"] or {}
        scores = (number(best.get(key)) for key in ("val_cider", "test_cider"))
        ended = total - run["counts"].get("waiting", 0) - run["counts"].get("running", 0)
        about = (
            run["name"],
            _shortened(run["dataset"] or "-"),
            decimal(run["bytes"] + run["trial_bytes"]),
            run["status"],
        )
        add_row(table, *about, utc_time(run["updated"])[:16], f"{ended:,}/{total:,}", *scores)
    out.print(table)
    for run in runs:
        if "error" in run:
            say(run["error"])


def _shortened(dataset: str) -> str:
    return dataset if len(dataset) <= 40 or ", " in dataset else f"...{dataset[-37:]}"


@reported()
def dashboard(
    store: StoreOption = DEFAULT_STORE,
    port: Annotated[
        int, Option(min=0, max=65_535, help="Listen on this port of 127.0.0.1. 0 picks a free one.")
    ] = 8350,
) -> None:
    """Serve live, read-only web pages of the runs.

    It listens only on this machine. The address that it prints contains an access token.
    """
    from rsic.dashboard.server import Dashboard
    from rsic.sweep.status import run_names

    empty = "" if run_names(open_run_store(store)) else ", which has no runs yet"
    with Dashboard(open_store(store), port) as server, suppress(KeyboardInterrupt):
        say(f"{server.url} shows {server.store.address()}{empty}. Press Ctrl-C to stop it.")
        server.serve_forever()
