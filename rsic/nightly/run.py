"""Starting a nightly run, accepting it as the baseline, and checking that the schedule still works."""

import os
from contextlib import ExitStack, suppress
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from rsic.admin.doctor import commit, versions
from rsic.data.loading import read_dataset
from rsic.data.splits import with_splits_of_run
from rsic.errors import InputError, RsicError, explain, suggestion
from rsic.evaluation.comparisons import ONE_SEED
from rsic.evaluation.rerun import command_line, more_seeds
from rsic.evaluation.results_file import to_json
from rsic.nightly import webhook
from rsic.nightly.records import FORMAT, NightlyRecords, captions_of, groups_of, measures_of
from rsic.nightly.regressions import (
    FEWEST_SEEDS,
    ONE_BASELINE_SEED,
    Findings,
    find_regressions,
    verdict_of,
    why_one_seed,
)
from rsic.nightly.trend import read_bench
from rsic.pipeline.cluster import is_ray_job, refuse_a_store_in_the_job
from rsic.pipeline.resources import declared_workers
from rsic.pipeline.run import run_one
from rsic.progress import Progress
from rsic.spec.loading import Overrides, SpecLike, load_spec
from rsic.spec.schema import Spec
from rsic.store import DEFAULT_STORE, Json, StrPath
from rsic.store.runs import RunFolder, open_run_store

RECENT_HOURS = 26.0
ADVISED_SEEDS = 5


def run_night(
    spec: SpecLike,
    store: StrPath = DEFAULT_STORE,
    overrides: Overrides = None,
    *,
    bench: StrPath | None = None,
    verbose: bool = False,
    progress: Progress | None = None,
) -> Json:
    """Retrain the spec, compare it with the baseline, and return the nightly run's record.

    An error is recorded as `incomplete`, and then raised. `bench` is a file from `make bench` to store in the record.
    """
    progress = progress or Progress()
    checked = _load_benchmark(spec, overrides, progress)
    if is_ray_job() and not os.environ.get(webhook.VARIABLE):
        progress.note(f"no verdict will be posted, because {webhook.VARIABLE} is not set on the head node.")
    started = datetime.now(UTC)
    dated = f"{checked.name}-{started:%Y%m%d-%H%M%S}"
    record = {"format": FORMAT, "name": checked.name, "run": dated, "started": started.isoformat(timespec="seconds")}
    record |= {"verdict": "incomplete", "baseline": None, **asdict(Findings()), "measures": None, "hardware": None}
    record |= {"commit": commit(), "versions": versions(), "bench": None, "add_seeds": None}
    records = None
    with ExitStack() as stack:
        try:
            refuse_a_store_in_the_job(opened := open_run_store(store))
            opened.check_writable()
            records = NightlyRecords(opened, checked.name)
            while dated in records.runs():  # the last run began in the same second
                started += timedelta(seconds=1)
                record["run"] = dated = f"{checked.name}-{started:%Y%m%d-%H%M%S}"
            stack.enter_context(records.lease(dated))
            record["trend"] = opened.address(records.file("trend.html"))
            if killed := records.killed():  # it could not post its own verdict
                webhook.post(killed | {"reasons": [_never_ended(killed)]}, progress.note)
            records.begin(record)
            baseline = records.baseline()
            record["bench"] = None if bench is None else read_bench(bench)
            if checked.early_stopping != "none" and "early_stopping" in checked.model_fields_set:
                progress.note("a nightly run turns early stopping off, because a stopped trial cannot be tested.")
            # The default number of cores varies between runs, which would change both speed and floating-point sums.
            changes = {"name": dated, "early_stopping": "none", "cpus_per_trial": checked.cpus_per_trial or 1}
            declared_workers()  # refuses a bad RSIC_WORKERS before any work
            # It keeps the stored weights, so that a verdict is about the code and not about a new upload to the hub.
            results = to_json(
                run_one(load_spec(checked, changes), opened, progress, True, verbose, fetches_again=False)
            )
            record |= _verdict(record, checked, results, records, baseline)
        except BaseException as error:
            record["reasons"] = ["the run was interrupted." if isinstance(error, KeyboardInterrupt) else explain(error)]
            with suppress(RsicError):
                _store_and_post(record, records, progress)
            raise
        _store_and_post(record, records, progress)
    return record


def accept_night(
    spec: SpecLike,
    store: StrPath = DEFAULT_STORE,
    overrides: Overrides = None,
    *,
    run: str | None = None,
) -> Json:
    """Make a nightly run the baseline, and return its record. The default is the latest that is no longer running."""
    records = NightlyRecords(open_run_store(store), load_spec(spec, overrides).name)
    if run is not None and run not in records.runs():
        hint = suggestion(run, records.runs())
        raise InputError(f"{records.name} has no nightly run {run}. `rsic runs` lists them.{hint}")
    if (record := (records.killed() or records.latest()) if run is None else records.read(run)) is None:
        where = records.store.address()
        raise InputError(f"{records.name} has no finished nightly run in {where}. Run it without --accept first.")
    folder = RunFolder(records.store, record["run"])
    if not (record["measures"] and (results := folder.read_results())):
        raise InputError(f"the nightly run {record['run']} is unfinished or deleted. Accept another with --night RUN.")
    records.accept(record | {"captions": captions_of(folder, results)})
    return record


def check_nights(
    spec: SpecLike,
    store: StrPath = DEFAULT_STORE,
    overrides: Overrides = None,
    *,
    hours: float = RECENT_HOURS,
    progress: Progress | None = None,
) -> Json:
    """Check that a nightly run has ended in the last `hours`, and that none was killed since. A failure is posted."""
    progress = progress or Progress()
    name, note = _load_benchmark(spec, overrides, progress).name, progress.note
    if not 0 < hours < 1e6:
        raise InputError("--hours must be a number above 0.")
    try:
        records = NightlyRecords(open_run_store(store), name)
        killed, latest = records.killed(), records.latest()
    except RsicError as error:
        webhook.post({"name": name, "verdict": "incomplete", "reasons": [str(error)]}, note)
        raise
    if killed:
        reason = _never_ended(killed)
    elif latest and datetime.now(UTC) - datetime.fromisoformat(latest["ended"]) <= timedelta(hours=hours):
        return latest | {"is_recent": True}
    else:
        reason = f"no nightly run has ended in the last {hours:g} hours. " + (
            f"The latest ended at {latest['ended']}." if latest else "This store has no finished nightly run."
        )
    webhook.post(missed := {"name": name, "verdict": "incomplete", "reasons": [reason], "is_recent": False}, note)
    return missed


def _never_ended(record: Json) -> str:
    return (
        f"the nightly run {record['run']} started at {record['started']} and never ended: "
        "its process was killed, or could not reach the store."
    )


def _load_benchmark(spec: SpecLike, overrides: Overrides, progress: Progress) -> Spec:
    """An invalid spec is posted too. Otherwise one bad commit would stop the nightly runs unnoticed."""
    webhook.check_address()
    try:
        if ranged := ", ".join((checked := load_spec(spec, overrides)).ranges):
            raise InputError(f"a nightly run must repeat the same trials, but {ranged} is a range. Use a list.")
    except InputError as error:
        name = str(spec) if isinstance(spec, str | os.PathLike) else "spec"
        webhook.post({"name": name, "verdict": "incomplete", "reasons": [str(error)]}, progress.note)
        raise
    return checked


def _verdict(record: Json, spec: Spec, results: Json, records: NightlyRecords, baseline: Json | None) -> Json:
    if results["status"] != "complete":
        errors = {f"a trial failed: {trial['error']}" for trial in results["trials"] if trial["error"]}
        return {"reasons": sorted(errors)}
    hardware = {"processors": results["work"]["hardware"], "cpus_per_trial": results["spec"]["cpus_per_trial"]}
    found: Json = {"measures": measures_of(results), "hardware": hardware}
    folder = RunFolder(records.store, record["run"])
    current: Json = record | found | {"captions": captions_of(folder, results)}
    if baseline is None:
        records.accept(current)
        findings = Findings(notes=["there was no baseline, so this run is now the baseline."])
    elif baseline["measures"]["signature"] != current["measures"]["signature"]:
        reason = "the validation references differ from the baseline's. If you changed them on purpose, use --accept."
        return found | {"reasons": [reason]}
    else:
        dataset = read_dataset(results["spec"]["dataset"], spec.text, columns=spec.columns)
        findings = find_regressions(current, baseline, with_splits_of_run(dataset, folder), groups_of(folder, results))
    seeds = {label: len(runs) for label, runs in current["captions"].items()}
    if 1 < max(seeds.values()) < FEWEST_SEEDS:
        findings.notes.append(f"with fewer than {FEWEST_SEEDS} seeds, the significance test is unreliable.")
    doubts = {row["reason"] for row in findings.quality}
    if baseline is None:
        doubts = set(map(why_one_seed, seeds, seeds.values()))
        findings.notes += [f"quality will get no verdict: {doubt}." for doubt in sorted(filter(None, doubts))]
    if command := _seeds_command(current, results["spec"], records, doubts, baseline or current):
        findings.notes.append(f"to test quality, give the scheduled spec and the baseline several seeds: {command}")
    found |= {"verdict": verdict_of(findings.reasons, doubts), "baseline": baseline and baseline["run"]}
    return found | asdict(findings) | {"add_seeds": command}


def _seeds_command(
    record: Json, spec: Json, records: NightlyRecords, doubts: set[str | None], baseline: Json
) -> str | None:
    """A command that trains more seeds if this run has one, and accepts a new baseline if the baseline has one."""
    named = {"name": records.name}
    accept = f"{command_line('nightly', record['run'], records.store, named)} --accept"
    if ONE_SEED not in doubts:
        return f"{accept} --night {record['run']}" if ONE_BASELINE_SEED in doubts else None
    train = command_line("nightly", record["run"], records.store, named | {"seed": more_seeds(spec, ADVISED_SEEDS)})
    return train if any(len(runs) > 1 for runs in baseline["captions"].values()) else f"{train} && {accept}"


def _store_and_post(record: Json, records: NightlyRecords | None, progress: Progress) -> None:
    record["ended"] = datetime.now(UTC).isoformat(timespec="seconds")
    try:
        if records:
            records.add(record)
    finally:
        webhook.post(record, progress.note)
