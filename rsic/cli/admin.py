"""`rsic doctor`, `upload`, `fetch`, `verify`, `delete` and `prune`, which prepare a cluster and maintain a store."""

from pathlib import Path
from typing import Annotated

from rich.filesize import decimal
from typer import Abort, Argument, Exit, Option, confirm

import rsic
from rsic.cli import JsonOption, RunArgument, SetOption, StoreOption, overrides_of
from rsic.cli.console import Display, note, print_json, reported, say
from rsic.errors import InputError, count, some
from rsic.reporting.formatting import printable
from rsic.store import DEFAULT_STORE, Json


@reported()
def doctor(
    spec: Annotated[Path | None, Argument(help="Name a YAML spec to check its weights and dataset too.")] = None,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check that this machine or cluster is ready to train.

    On every node, it checks the package versions, the GPUs, the weights, Java, the dataset and the store.
    """
    findings = rsic.doctor(spec, store, overrides_of(assignments), progress=Display())
    (print_json if as_json else _print_findings)(findings)
    raise Exit(0 if findings["ok"] else 1)


def _print_findings(findings: Json) -> None:
    failures = 0
    for node in findings["nodes"]:
        say(node["node"])
        for check in node["checks"]:
            lines = [*check["detail"].splitlines(), *([f"Fix: {check['cure']}"] if check["cure"] else [])]
            say(f"  {check['result']:<8}{check['check']:<10}" + f"\n{'':20}".join(lines))
            failures += check["result"] == "failed"
    say(f"\n{count(failures, 'check')} failed." if failures else "\nNo check failed.")


@reported("Interrupted. Run the same command to upload the remaining files.")
def upload(
    folder: Annotated[str, Argument(help="Name a dataset's folder on this machine.")],
    destination: Annotated[
        str | None, Argument(help="Upload to this address. The default is STORE/datasets/ and the folder's name.")
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    replace: Annotated[bool, Option("--replace", help="Overwrite files that differ at the destination.")] = False,
    include: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Also upload this file, or the images and region features in this subfolder."),
    ] = None,
) -> None:
    """Upload a dataset, so that a cluster can read it.

    It uploads only the files that the dataset uses. The same command resumes an interrupted upload.
    """
    if not destination and store == DEFAULT_STORE:
        raise InputError(
            "upload needs a destination, such as s3://BUCKET/ucm, or the --store that the cluster will use."
        )
    with Display() as bar:
        done = rsic.upload(folder, destination, store, replace=replace, include=include or (), note=note, progress=bar)
    say(f"Sent {count(done['sent'], 'file')} to {done['address']}; {done['unchanged']:,} were there already.")
    if destination:
        say(f"Use it with --set dataset={done['address']}")


@reported()
def fetch(
    spec: Annotated[Path, Argument(help="Name a YAML spec.")],
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
) -> None:
    """Download a spec's pretrained weights into the store.

    A run with this store then needs no internet access.
    """
    stored = rsic.fetch(spec, store, overrides_of(assignments), progress=Display())
    say("\n".join(f"{name}: {address}" for name, address in stored.items()) or "This spec needs no weights.")


@reported()
def verify(
    target: Annotated[str | None, Argument(help="Name a saved model or a store. The default is --store.")] = None,
    store: StoreOption = DEFAULT_STORE,
    repair: Annotated[
        bool, Option("--repair", help="Remove the damaged files that the next run can compute again.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List the damaged files of a store or a saved model.

    It reads every file and compares it with its checksum. The exit status is 1 if a file is damaged or missing.
    """
    with Display() as bar:
        found = rsic.verify(target or store, repair=repair, note=bar.note, progress=bar)
    if as_json:
        print_json(found)
    else:
        for each in found["damaged"]:
            say(f"{each['file']} {each['problem']}. {each['advice']}")
        outcome = f"{len(found['damaged']):,} damaged or missing" if found["damaged"] else "none is damaged"
        unchecked = f" {found['unchecked']:,} have no checksum, so only their form was checked." * bool(
            found["unchecked"]
        )
        say(f"Checked {count(found['files'], 'file')}: {outcome}.{unchecked}")
    raise Exit(0 if found["ok"] else 1)


@reported()
def delete(
    run: RunArgument,
    store: StoreOption = DEFAULT_STORE,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Delete a run, with its results and its saved model.

    It asks first. Afterwards, rsic prune frees the trials and features that no other run uses.
    """
    found = rsic.delete(run, store, dry_run=True)
    runs, size = some(found["runs"]), f"{count(found['files'], 'file')}, {decimal(found['bytes'])}"
    try:
        question = printable(f"Delete {runs} ({size}), with the saved model, results and history?")
        is_agreed = yes or confirm(question, err=True)
    except Abort:
        raise InputError("the question got no answer, so nothing is deleted. In a script, pass --yes.") from None
    if not is_agreed:
        say("Nothing is deleted.")
        raise Exit(1)
    rsic.delete(run, store, note=note)
    say(f"Deleted {runs} ({size}). `rsic prune` frees the trials and features that no other run uses.")


@reported()
def prune(
    store: StoreOption = DEFAULT_STORE,
    dry_run: Annotated[bool, Option("--dry-run", help="Show how much would be freed. Delete nothing.")] = False,
    unrecorded: Annotated[
        bool, Option("--unrecorded", help="Also delete the trials that rsic 0.1.0 stored and no run uses.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Delete the stored trials and features that no run uses.

    It keeps the results of rsic.train.
    """
    freed = rsic.prune(store, dry_run=dry_run, unrecorded=unrecorded, note=note)
    if as_json:
        print_json(freed)
    elif not freed:
        say("There is nothing to free: everything in the store is in use.")
    else:
        for folder, amount in freed.items():
            say(f"{folder}: {count(amount['files'], 'file')}, {decimal(amount['bytes'])}")
        say(f"{'Would free' if dry_run else 'Freed'} {decimal(sum(amount['bytes'] for amount in freed.values()))}.")
