"""The commands that watch, feed and tidy a store, and check its machines."""

from pathlib import Path
from typing import Annotated

import typer

import rsic
from rsic.cli.console import err, note, print_json, reported, say
from rsic.cli.options import JsonOption, RunArgument, SetOption, SpecArgument, StoreOption, VerboseOption
from rsic.errors import InputError, count
from rsic.store import DEFAULT_STORE

app = typer.Typer()


@app.command()
def status(
    run: RunArgument,
    store: StoreOption = DEFAULT_STORE,
    log: Annotated[bool, typer.Option("--log", help="Print the stored log of every attempt.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a running or finished run, from the store alone."""
    with reported():
        from rsic.cli.upkeep import print_status
        from rsic.sweep.status import read_log

        standing = rsic.status(run, store)
        if as_json:
            print_json(standing | ({"log": read_log(run, store)} if log else {}))
        elif log:
            say(read_log(run, store).rstrip() or "This run has no log.")
        else:
            print_status(standing)


@app.command()
def runs(store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False) -> None:
    """List the store's runs."""
    with reported():
        from rsic.cli.upkeep import print_runs

        if as_json:
            print_json(rsic.runs(store))
        else:
            print_runs(rsic.runs(store), store)


@app.command()
def upload(
    folder: Annotated[str, typer.Argument(help="A dataset on this machine.")],
    destination: Annotated[
        str | None, typer.Argument(help="By default, STORE/datasets/ and the folder's name.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite files that differ there.")] = False,
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Also send this file, or this subfolder's images and regions."),
    ] = None,
) -> None:
    """Put the files that a dataset uses where a cluster can read them. The same command resumes it."""

    def show(done: int, total: int) -> None:
        if 10 * done // total > 10 * (done - 1) // total and total > 10:
            err.print(f"Uploading: {done:,}/{total:,} files")

    with reported("Interrupted. The same command sends the rest."):
        if not destination and store == DEFAULT_STORE:
            raise InputError("give a destination, such as s3://BUCKET/ucm, or the --store that the cluster will use.")
        done = rsic.upload(folder, destination, store, replace=replace, include=include or (), note=note, progress=show)
        say(f"Sent {count(done['sent'], 'file')} to {done['address']}; {done['unchanged']:,} were there already.")
        if destination:
            say(f"Use it with --set dataset={done['address']}")


@app.command()
def fetch(spec: SpecArgument, store: StoreOption = DEFAULT_STORE, assignments: SetOption = None) -> None:
    """Put a spec's weights in the store, for nodes with no internet."""
    with reported():
        from rsic.cli.display import Display
        from rsic.spec.loading import parse_overrides

        stored = rsic.fetch(spec, store, parse_overrides(assignments or []), progress=Display(err))
        say("\n".join(f"{name}: {address}" for name, address in stored.items()) or "This spec needs no weights.")


@app.command()
def prune(
    store: StoreOption = DEFAULT_STORE,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be freed; delete nothing.")] = False,
    unrecorded: Annotated[
        bool, typer.Option("--unrecorded", help="Also the trials of rsic 0.1.0 that no run names.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete the trials and features that no run and no rsic.train names."""
    with reported():
        from rsic.cli.upkeep import print_freed

        freed = rsic.prune(store, dry_run=dry_run, unrecorded=unrecorded, note=note)
        if as_json:
            print_json(freed)
        else:
            print_freed(freed, dry_run)


@app.command()
def doctor(
    spec: Annotated[Path | None, typer.Argument(help="With one, its weights and dataset are checked too.")] = None,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check every node: versions, GPU, weights, Java, the dataset and the store."""
    with reported():
        from rsic.cli.display import Display
        from rsic.cli.upkeep import print_findings
        from rsic.spec.loading import parse_overrides

        findings = rsic.doctor(spec, store, parse_overrides(assignments or []), progress=Display(err))
        (print_json if as_json else print_findings)(findings)
        raise typer.Exit(0 if findings["ok"] else 1)


@app.command()
def nightly(
    spec: SpecArgument,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    accept: Annotated[
        bool, typer.Option("--accept", help="Make the latest nightly run the baseline; train nothing.")
    ] = False,
    night: Annotated[str | None, typer.Option(metavar="RUN", help="An earlier run, for --accept.")] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Fail if no nightly run has ended lately, or the last was killed.")
    ] = False,
    hours: Annotated[float | None, typer.Option(help="How lately, for --check. By default, 26.")] = None,
    bench: Annotated[Path | None, typer.Option(metavar="FILE", help="Keep this JSON of `make bench`.")] = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Train afresh, and judge quality and speed against the baseline. $RSIC_WEBHOOK gets the verdict."""
    with reported("Interrupted. The nightly run is incomplete."):
        from rsic.cli import nights
        from rsic.spec.loading import parse_overrides

        if (accept and check) or (hours is not None and not check) or (night is not None and not accept):
            raise InputError("give --accept with any --night, or --check with any --hours, or none of them.")
        if bench and (accept or check):
            raise InputError("--bench belongs to a nightly run that trains. Leave out --accept and --check.")
        overrides = parse_overrides(assignments or [])
        if accept:
            nights.accept(spec, store, overrides, night, as_json)
        elif check:
            nights.check(spec, store, overrides, hours, as_json)
        else:
            nights.run(spec, store, overrides, bench, verbose, as_json)
