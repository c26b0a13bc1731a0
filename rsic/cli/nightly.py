"""`rsic nightly`."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import rsic
from rsic.cli import JsonOption, SetOption, SpecArgument, StoreOption, VerboseOption, overrides_of
from rsic.cli.console import Display, add_row, new_table, out, print_json, reported, say
from rsic.errors import InputError, RsicError
from rsic.reporting.formatting import difference, number, p_value
from rsic.store import DEFAULT_STORE, Json


@reported("Interrupted. The nightly run is incomplete.")
def nightly(
    spec: SpecArgument,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    accept: Annotated[bool, Option("--accept", help="Make the latest run the baseline. Train nothing.")] = False,
    run: Annotated[str | None, Option("--night", metavar="RUN", help="With --accept, accept this run.")] = None,
    check: Annotated[
        bool, Option("--check", help="Fail if no nightly run has ended recently, or if the last one was killed.")
    ] = False,
    hours: Annotated[float | None, Option(help="With --check, allow this many hours. The default is 26.")] = None,
    bench: Annotated[Path | None, Option(metavar="FILE", help="Store this JSON file from `make bench`.")] = None,
    as_json: JsonOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Retrain a spec, and test for quality and speed regressions.

    The run is compared with an accepted baseline run. If RSIC_WEBHOOK holds a URL, the verdict is posted there.
    """
    from rsic.evaluation.rerun import spec_or_stored
    from rsic.nightly.run import RECENT_HOURS

    if (accept and check) or (hours is not None and not check) or (run is not None and not accept):
        raise InputError("--night needs --accept, --hours needs --check, and --accept and --check cannot be combined.")
    if bench and (accept or check):
        raise InputError("--bench is only for a nightly run that trains. Remove --accept and --check, or --bench.")
    overrides = overrides_of(assignments)
    if check:
        hours = RECENT_HOURS if hours is None else hours
        found = rsic.check_nights(spec, store, overrides, hours=hours, progress=Display())
        (print_json if as_json else _print_check)(found)
        raise Exit(0 if found["is_recent"] else 1)
    try:
        given = spec_or_stored(spec, store)
    except RsicError:
        given = spec  # the nightly run reports a missing spec itself, so that the webhook receives the error
    if accept:
        (print_json if as_json else _print_accepted)(rsic.accept_night(given, store, overrides, run=run))
        return
    with Display() as display:
        record = rsic.run_night(given, store, overrides, bench=bench, verbose=verbose, progress=display)
    (print_json if as_json else _print_verdict)(record)
    raise Exit(0 if record["verdict"] in ("passed", "inconclusive") else 1)


def _print_check(found: Json) -> None:
    if found["is_recent"]:
        say(f"{found['run']} ended at {found['ended']}: {found['verdict']}")
    else:
        say(f"{found['name']}: {found['reasons'][0]}")


def _print_accepted(record: Json) -> None:
    say(f"{record['run']} is now the baseline of {record['name']}.")
    if record["reasons"]:
        say(f"Its verdict was {record['verdict']}. To accept another run, use --accept --night RUN.")
        say("\n".join(f"  {reason}" for reason in record["reasons"]))


def _print_verdict(record: Json) -> None:
    if record["quality"]:
        table = new_table("validation CIDEr", "baseline", "this run", "difference", "95% interval", "p", "verdict")
        for row in record["quality"]:
            scores = number(row["baseline"]), number(row["val_cider"])
            test = (p_value(row["corrected_p_value"]), row["verdict"]) if row["verdict"] else ("-", "no verdict")
            add_row(table, row["label"], *scores, *difference(row), *test)
        out.print("", table)
    if record["speed"]:
        table = new_table("seconds for", "baseline", "this run", "ratio", "verdict")
        for row in record["speed"]:
            seconds = number(row["baseline"], ".3g"), number(row["seconds"], ".3g")
            add_row(table, row["what"], *seconds, number(row["ratio"], ".2f"), row["verdict"])
        out.print("", table)
    say(f"\n{record['run']}: {record['verdict']}" + (f", against {record['baseline']}" if record["baseline"] else ""))
    for line in [*record["reasons"], *(f"note: {note}" for note in record["notes"])]:
        say(f"  {line}")
    say(f"Trend: {record['trend']}")
