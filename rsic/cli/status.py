"""`rsic runs` and `rsic status`."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from typer import Option

import rsic
from rsic.cli.console import add_row, new_table, out, print_json, reported, say
from rsic.cli.display import trials_table
from rsic.cli.options import JsonOption, RunArgument, StoreOption
from rsic.store import DEFAULT_STORE, Json, open_store


@reported()
def runs(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the runs in the store."""
    if as_json:
        print_json(rsic.runs(store))
    else:
        _print_runs(rsic.runs(store), store)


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
        say(f"Started {_utc_time(run['started'])}, last update {_utc_time(run['updated'])} (UTC); {spent}")
    if run["trials"]:
        counts = ", ".join(f"{times:,} {status}" for status, times in run["counts"].items())
        say(f"Trials: {counts}\n")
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


def _print_runs(runs: Sequence[Json], store: str) -> None:
    from rsic.reporting.wording import number

    if not runs:
        say(f"{open_store(store).address()} has no runs. To list another store, use --store or RSIC_STORE.")
        return
    table = new_table("run", "status", "last update (UTC)", "trials", "best val CIDEr")
    for run in runs:
        total, best = sum(run["counts"].values()), run["best"] and run["best"]["val_cider"]
        ended = total - run["counts"].get("waiting", 0) - run["counts"].get("running", 0)
        add_row(table, run["name"], run["status"], _utc_time(run["updated"]), f"{ended:,}/{total:,}", number(best))
    out.print(table)
    for run in runs:
        if "error" in run:
            say(run["error"])


def _utc_time(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}" if seconds else "-"
