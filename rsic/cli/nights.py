"""What `rsic nightly` does and prints."""

from pathlib import Path

import typer

from rsic.cli.console import add_row, err, new_table, out, print_json, say
from rsic.cli.display import Display
from rsic.errors import RsicError
from rsic.evaluation.rerun import spec_or_stored
from rsic.nightly.night import RECENT_HOURS, accept_night, check_nights, run_night
from rsic.reporting.wording import difference, number, p_value
from rsic.spec.loading import SpecLike
from rsic.store import Json


def run(spec: Path, store: str, overrides: Json, bench: Path | None, verbose: bool, as_json: bool) -> None:
    with Display(err) as display:
        night = run_night(_spec(spec, store), store, overrides, bench=bench, verbose=verbose, progress=display)
    (print_json if as_json else _print_night)(night)
    raise typer.Exit(0 if night["verdict"] in ("passed", "inconclusive") else 1)


def accept(spec: Path, store: str, overrides: Json, run: str | None, as_json: bool) -> None:
    night = accept_night(_spec(spec, store), store, overrides, run=run)
    if as_json:
        print_json(night)
    else:
        say(f"{night['run']} is now the baseline of {night['name']}.")
        if night["reasons"]:
            say("\n  ".join([f"It was {night['verdict']}; --accept --night RUN picks another.", *night["reasons"]]))


def check(spec: Path, store: str, overrides: Json, hours: float | None, as_json: bool) -> None:
    found = check_nights(spec, store, overrides, hours=RECENT_HOURS if hours is None else hours, progress=Display(err))
    if as_json:
        print_json(found)
    elif found["is_recent"]:
        say(f"{found['run']} ended at {found['ended']}: {found['verdict']}")
    else:
        say(f"{found['name']}: {found['reasons'][0]}")
    raise typer.Exit(0 if found["is_recent"] else 1)


def _spec(given: Path, store: str) -> SpecLike:
    """One that is not found is left for the nightly run to refuse, which tells the webhook."""
    try:
        return spec_or_stored(given, store)
    except RsicError:
        return given


def _print_night(night: Json) -> None:
    if night["quality"]:
        table = new_table("validation CIDEr", "baseline", "tonight", "gap", "95% interval", "p", "verdict")
        for row in night["quality"]:
            scores = number(row["baseline"]), number(row["val_cider"])
            test = (p_value(row["corrected_p_value"]), row["verdict"]) if row["verdict"] else ("-", "no verdict")
            add_row(table, row["label"], *scores, *difference(row), *test)
        out.print("", table)
    if night["speed"]:
        table = new_table("seconds for", "baseline", "tonight", "ratio", "verdict")
        for row in night["speed"]:
            seconds = number(row["baseline"], ".3g"), number(row["seconds"], ".3g")
            add_row(table, row["what"], *seconds, number(row["ratio"], ".2f"), row["verdict"])
        out.print("", table)
    say(f"\n{night['run']}: {night['verdict']}" + (f", against {night['baseline']}" if night["baseline"] else ""))
    for line in [*night["reasons"], *(f"note: {note}" for note in night["notes"])]:
        say(f"  {line}")
    say(f"Trend: {night['trend']}")
