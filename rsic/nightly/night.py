"""Starting a nightly run, accepting one as the baseline, and checking that one has ended."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

from rsic.admin.doctor import commit, versions
from rsic.data.loading import read_dataset
from rsic.data.splits import with_splits_of_run
from rsic.errors import InputError, RsicError, explain, suggestion
from rsic.evaluation.comparisons import ONE_SEED
from rsic.evaluation.rerun import command_line, more_seeds
from rsic.nightly import webhook
from rsic.nightly.bench import read_bench
from rsic.nightly.judging import FEWEST_SEEDS, ONE_BASELINE_SEED, Judgement, judge, verdict_of, why_luck
from rsic.nightly.ledger import FORMAT, Ledger
from rsic.nightly.measures import captions_of, groups_of, measures_of
from rsic.pipeline.cluster import is_ray_job, refuse_a_store_in_the_job
from rsic.pipeline.run import run
from rsic.progress import Progress
from rsic.spec.loading import SpecLike, load_spec
from rsic.spec.schema import Spec
from rsic.store import DEFAULT_STORE, Json
from rsic.store.runs import RunFolder, open_run_store

RECENT_HOURS = 26.0
ADVISED_SEEDS = 5


def run_night(
    spec: SpecLike,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    bench: str | os.PathLike[str] | None = None,
    verbose: bool = False,
    progress: Progress | None = None,
) -> Json:
    """Train afresh, and give the nightly run's record. An error is recorded as `incomplete`, and then raised.

    The record keeps `bench`, a file that `make bench` wrote.
    """
    progress = progress or Progress()
    checked = _benchmark(spec, overrides, progress)
    if is_ray_job() and not os.environ.get(webhook.VARIABLE):
        progress.note(f"no webhook is told: a job has {webhook.VARIABLE} only if the head has it.")
    started = datetime.now(UTC)
    dated = f"{checked.name}-{started:%Y%m%d-%H%M%S}"
    night = {"format": FORMAT, "name": checked.name, "run": dated, "started": started.isoformat(timespec="seconds")}
    night |= {"verdict": "incomplete", "baseline": None, **asdict(Judgement()), "measures": None, "hardware": None}
    night |= {"commit": commit(), "versions": versions(), "bench": None, "add_seeds": None}
    ledger = None
    with ExitStack() as stack:
        try:
            refuse_a_store_in_the_job(opened := open_run_store(store))
            opened.check_writable()
            stack.enter_context((ledger := Ledger(opened, checked.name)).holding(dated))
            night["trend"] = opened.address(ledger.file("trend.html"))
            if killed := ledger.killed():  # it could not post its own verdict
                webhook.post(killed | {"reasons": [_never_ended(killed)]}, progress.note)
            ledger.begin(night)
            baseline = ledger.baseline()
            night["bench"] = None if bench is None else read_bench(bench)
            if checked.early_stopping != "none" and "early_stopping" in checked.model_fields_set:
                progress.note(
                    "early stopping is off in a benchmark: a trial that has regressed would be stopped, untested."
                )
            changes = {"name": dated, "early_stopping": "none", "cpus_per_trial": _cpus_per_trial(checked)}
            results = run(checked, store, changes, fresh=True, verbose=verbose, progress=progress)
            night |= _verdict(night, checked, results, ledger, baseline)
        except BaseException as error:
            night["reasons"] = ["it was interrupted." if isinstance(error, KeyboardInterrupt) else explain(error)]
            with suppress(RsicError):
                _announce(night, ledger, progress)
            raise
        _announce(night, ledger, progress)
    return night


def accept_night(
    spec: SpecLike,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    run: str | None = None,
) -> Json:
    """Make this `run`, or else the latest that is not still running, the baseline. Gives its record."""
    ledger = Ledger(open_run_store(store), load_spec(spec, overrides).name)
    if run is not None and run not in ledger.runs():
        hint = suggestion(run, ledger.runs())
        raise InputError(f"{ledger.name} has no nightly run {run}. `rsic runs` lists them.{hint}")
    if (night := (ledger.killed() or ledger.latest()) if run is None else ledger.night(run)) is None:
        where = ledger.store.address()
        raise InputError(f"{ledger.name} has no finished nightly run in {where}. Run it without --accept first.")
    folder = RunFolder(ledger.store, night["run"])
    if not (night["measures"] and (results := folder.read_results())):
        raise InputError(f"the nightly run {night['run']} is unfinished or deleted. Accept another with --night RUN.")
    ledger.accept(night | {"captions": captions_of(folder, results)})
    return night


def check_nights(
    spec: SpecLike,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    hours: float = RECENT_HOURS,
    progress: Progress | None = None,
) -> Json:
    """Whether a nightly run has ended in the last `hours`, and none was killed since. A failure is posted."""
    progress = progress or Progress()
    name, note = _benchmark(spec, overrides, progress).name, progress.note
    if not 0 < hours < 1e6:
        raise InputError("--hours must be a number above 0.")
    try:
        ledger = Ledger(open_run_store(store), name)
        killed, latest = ledger.killed(), ledger.latest()
    except RsicError as error:
        webhook.post({"name": name, "verdict": "incomplete", "reasons": [str(error)]}, note)
        raise
    if killed:
        reason = _never_ended(killed)
    elif latest and datetime.now(UTC) - datetime.fromisoformat(latest["ended"]) <= timedelta(hours=hours):
        return latest | {"is_recent": True}
    else:
        reason = f"no nightly run has ended in the last {hours:g} hours. " + (
            f"The latest ended at {latest['ended']}." if latest else "None has ever ended in this store."
        )
    webhook.post(missed := {"name": name, "verdict": "incomplete", "reasons": [reason], "is_recent": False}, note)
    return missed


def _never_ended(night: Json) -> str:
    return (
        f"the nightly run {night['run']} started at {night['started']} and never ended: "
        "its process was killed, or lost the store."
    )


def _cpus_per_trial(spec: Spec) -> int:
    """A share of the spare cores would vary with the machine and the trials, and change both speed and float sums."""
    return spec.cpus_per_trial or 1


def _benchmark(spec: SpecLike, overrides: Mapping[str, Any] | None, progress: Progress) -> Spec:
    """A broken spec is posted too, or one bad commit would end the nightly runs in silence."""
    webhook.check_address()
    try:
        if ranged := ", ".join((checked := load_spec(spec, overrides)).ranges):
            raise InputError(f"a benchmark runs the same trials each time, and {ranged} is a range. Give a list.")
    except InputError as error:
        name = str(spec) if isinstance(spec, str | os.PathLike) else "spec"
        webhook.post({"name": name, "verdict": "incomplete", "reasons": [str(error)]}, progress.note)
        raise
    return checked


def _verdict(night: Json, spec: Spec, results: Json, ledger: Ledger, baseline: Json | None) -> Json:
    if results["status"] != "complete":
        return {
            "reasons": sorted({f"a trial failed: {trial['error']}" for trial in results["trials"] if trial["error"]})
        }
    hardware = {"processors": results["work"]["hardware"], "cpus_per_trial": _cpus_per_trial(spec)}
    found: Json = {"measures": measures_of(results), "hardware": hardware}
    whole: Json = night | found | {"captions": captions_of(RunFolder(ledger.store, night["run"]), results)}
    if baseline is None:
        ledger.accept(whole)
        judgement = Judgement(notes=["there was no baseline, so this run is now the baseline."])
    elif baseline["measures"]["signature"] != whole["measures"]["signature"]:
        return found | {"reasons": ["the validation captions are not the baseline's. If that is meant, pass --accept."]}
    else:
        dataset = read_dataset(results["spec"]["dataset"], spec.text, columns=spec.columns)
        folder = RunFolder(ledger.store, night["run"])
        judgement = judge(whole, baseline, with_splits_of_run(dataset, folder), groups_of(folder, results))
    seeds = {label: len(runs) for label, runs in whole["captions"].items()}
    if 1 < max(seeds.values()) < FEWEST_SEEDS:
        judgement.notes.append(
            f"with fewer than {FEWEST_SEEDS} seeds, the test cannot tell a regression from luck well."
        )
    doubts = {row["reason"] for row in judgement.quality}
    if baseline is None:
        doubts = set(map(why_luck, seeds, seeds.values()))
        judgement.notes += [f"quality will get no verdict: {doubt}." for doubt in sorted(filter(None, doubts))]
    if command := _seeds_command(whole, results["spec"], ledger, doubts, baseline or whole):
        judgement.notes.append(f"to judge quality, give the schedule and the baseline several seeds: {command}")
    verdict = verdict_of(judgement.reasons, doubts)
    return (
        found | asdict(judgement) | {"verdict": verdict, "baseline": baseline and baseline["run"], "add_seeds": command}
    )


def _seeds_command(night: Json, spec: Json, ledger: Ledger, doubts: set[str | None], baseline: Json) -> str | None:
    """It trains with more seeds if tonight's run lacks them, and makes a new baseline if that does."""
    named = {"name": ledger.name}
    accept = f"{command_line('nightly', night['run'], ledger.store, named)} --accept"
    if ONE_SEED not in doubts:
        return f"{accept} --night {night['run']}" if ONE_BASELINE_SEED in doubts else None
    train = command_line("nightly", night["run"], ledger.store, named | {"seed": more_seeds(spec, ADVISED_SEEDS)})
    return train if any(len(runs) > 1 for runs in baseline["captions"].values()) else f"{train} && {accept}"


def _announce(night: Json, ledger: Ledger | None, progress: Progress) -> None:
    night["ended"] = datetime.now(UTC).isoformat(timespec="seconds")
    try:
        if ledger:
            ledger.add(night)
    finally:
        webhook.post(night, progress.note)
