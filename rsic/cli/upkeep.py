"""What `rsic status`, `runs`, `prune` and `doctor` print."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from rich.filesize import decimal

from rsic.cli.console import add_row, new_table, out, say
from rsic.cli.tables import live_table
from rsic.errors import count
from rsic.reporting.wording import number
from rsic.store import Json, open_store


def print_status(run: Json) -> None:
    holder = f", as {run['holder']}" if run["holder"] else ""
    say(f"{run['name']}: {run['status']}{holder}")
    if run["stage"]:
        say(f"{'Now' if run['holder'] else 'Last'}: {run['stage']}")
    if run["started"]:
        spent = ", ".join(f"{stage} {seconds:,.0f} s" for stage, seconds in run["seconds"].items())
        say(f"Started {_moment(run['started'])}, last heard of {_moment(run['updated'])} (UTC); {spent}")
    if run["trials"]:
        say(f"Trials: {_counts(run)}\n")
        out.print(live_table(run["trials"]), "")
    for trial in run["trials"]:
        if trial["error"]:
            say(f"{trial['label']} failed: {trial['error']}")
    if run["best"]:
        say(f"Best: {run['best']['label']}, val CIDEr {run['best']['val_cider']:.3f}")
    if run["status"] == "failed to start":
        say("--log shows why.")
    elif run["status"] not in ("running", "complete"):
        say("--log shows how it ended. The same rsic run command resumes it.")
    say(f"Folder: {run['folder']}")


def print_runs(runs: Sequence[Json], store: str) -> None:
    if not runs:
        say(f"{open_store(store).address()} has no runs. --store or RSIC_STORE names another store.")
        return
    table = new_table("run", "status", "last heard of (UTC)", "trials", "best val CIDEr")
    for run in runs:
        total, best = sum(run["counts"].values()), run["best"] and run["best"]["val_cider"]
        ended = total - run["counts"].get("waiting", 0) - run["counts"].get("running", 0)
        add_row(table, run["name"], run["status"], _moment(run["updated"]), f"{ended:,}/{total:,}", number(best))
    out.print(table)
    for run in runs:
        if "error" in run:
            say(run["error"])


def print_freed(freed: Mapping[str, Mapping[str, int]], dry_run: bool) -> None:
    for folder, amount in freed.items():
        say(f"{folder}: {count(amount['files'], 'file')}, {decimal(amount['bytes'])}")
    total = decimal(sum(amount["bytes"] for amount in freed.values()))
    say(
        f"{'Would free' if dry_run else 'Freed'} {total}."
        if freed
        else "Nothing to free: a run names all that is stored."
    )


def print_findings(findings: Json) -> None:
    failures = 0
    for node in findings["nodes"]:
        say(node["node"])
        for check in node["checks"]:
            lines = [*check["detail"].splitlines(), *([f"Cure: {check['cure']}"] if check["cure"] else [])]
            say(f"  {check['result']:<8}{check['check']:<10}" + f"\n{'':20}".join(lines))
            failures += check["result"] == "failed"
    say(f"\n{count(failures, 'check')} failed." if failures else "\nNo check failed.")


def _counts(run: Json) -> str:
    return ", ".join(f"{times:,} {status}" for status, times in run["counts"].items())


def _moment(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}" if seconds else "-"
