"""`rsic status` and `rsic runs`: the progress of runs, read from the store alone."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from rsic.errors import InputError, explain, suggestion
from rsic.evaluation.results import CombinedResults, Results, Trial, without_partial_bests
from rsic.evaluation.results_file import read_results
from rsic.spec.expansion import Labels
from rsic.spec.settings import TrialConfig
from rsic.store import DEFAULT_STORE, Json, Store, StrPath
from rsic.store.base import DAMAGE
from rsic.store.lease import Record, holder_of, live_runs
from rsic.store.runs import RunFolder, locate_run, open_run_store
from rsic.sweep.schedule import trial_row
from rsic.training.records import TrialRecord

_SEED = re.compile(r" seed=\d+(?= |$)")
# A configuration has the first of these statuses that one of its seeds has.
_PRECEDENCE = ("stopped", "failed", "running", "waiting", "complete")


def status(run: StrPath, store: StrPath = DEFAULT_STORE) -> Json:
    """A running or finished run, by its name in `store` or by its folder."""
    folder = locate_run(run, store)
    leases = live_runs(folder.store)
    if not (folder.name in leases or folder.name in (names := folder.store.folders("runs"))):
        raise InputError(
            f"{folder.store.address()} has no run {folder.name}{', nor any other' * (not names)}. "
            f"`rsic runs` lists them; check --store.{suggestion(folder.name, names)}"
        )
    with folder.store.checking(folder.file("results.json")):
        return _status_of(folder, leases)


def runs(store: StrPath = DEFAULT_STORE) -> list[Json]:
    """The `status` of each run, without its trials, and with its size. The most recent run comes last."""
    opened, sizes = open_run_store(store), Counter[str]()
    for top in ("runs", "trials"):
        for name, entry in opened.entries(top).items():
            sizes[f"{top}/{name.partition('/')[0]}"] += entry.size
    found = statuses(opened)
    for run in found:
        trials = {f"trials/{trial['id']}" for trial in run.pop("trials")}
        run |= {"bytes": sizes[f"runs/{run['name']}"], "trial_bytes": sum(sizes[trial] for trial in trials)}
    return found


def statuses(opened: Store) -> list[Json]:
    """The most recent run comes last."""
    leases = live_runs(opened)

    def brief(name: str) -> Json:
        try:
            return _status_of(RunFolder(opened, name), leases)
        except (InputError, *DAMAGE) as error:  # one damaged run must not hide the others
            nothing: Json = {"dataset": None, "signatures": {}, "updated": None, "counts": {}, "best": None}
            return {"name": name, "status": "unreadable", **nothing, "error": explain(error), "trials": []}

    with ThreadPoolExecutor(8) as pool:
        found = pool.map(brief, run_names(opened))
        return sorted(found, key=lambda run: run["updated"] or 0)


def run_names(store: Store) -> list[str]:
    return sorted({*store.folders("runs"), *live_runs(store)})


def read_log(run: StrPath, store: StrPath = DEFAULT_STORE) -> str:
    """A run on several datasets has the logs of their runs."""
    folder, parts = locate_run(run, store), {}
    with suppress(InputError, *DAMAGE):  # the log may explain damaged results
        parts = folder.parts(folder.read_results() or {})
    return _log_of(folder) + "".join(f"== {part.name}\n{_log_of(part)}" for part in parts.values())


def _log_of(folder: RunFolder) -> str:
    files = (folder.file(f"logs/{name}") for name in folder.store.names(folder.file("logs")))
    return "".join(folder.store.read(file).decode(errors="replace") for file in files)


@dataclass(frozen=True)
class Standing:
    """A configuration while its run is in progress. Its score is the mean of its seeds' best epochs so far."""

    label: str
    status: str
    trials: list[Json]
    merit: float | None


def standings(trials: Sequence[Json]) -> list[Standing]:
    """From the rows of `status.json`, with the leader first. Once one is complete, only complete ones have a score."""
    groups: dict[str, list[Json]] = {}
    for trial in trials:
        if trial["status"] != "skipped":
            groups.setdefault(_SEED.sub("", trial["label"], count=1), []).append(trial)
    status_of = {
        label: min((trial["status"] for trial in seeds), key=_PRECEDENCE.index) for label, seeds in groups.items()
    }
    found, has_complete = [], "complete" in status_of.values()
    for label, seeds in groups.items():
        bests = [trial["best"] for trial in seeds if trial["best"] is not None]
        is_scored = bests and (status_of[label] == "complete" or not has_complete)
        found.append(Standing(label, status_of[label], seeds, statistics.fmean(bests) if is_scored else None))
    return sorted(found, key=lambda each: (each.merit is None, -(each.merit or 0)))


def _status_of(folder: RunFolder, leases: dict[str, Record]) -> Json:
    lease, results, live = leases.get(folder.name), read_results(folder), folder.read_status() or {}
    if not (results or lease):
        folder.check_results_exist()
    folders = results.folders(folder) if isinstance(results, CombinedResults) else {}
    parts = {name: (read_results(part), part.read_status() or {}) for name, part in folders.items()}
    stored = results.status if results else "failed to start"
    if stored == "complete":  # a dataset's run may have started again since
        stored = next((part.status for part, _ in parts.values() if part and part.status != "complete"), stored)
    state = "running" if lease else "interrupted" if stored == "running" else stored
    trials = _trials(results, live)
    trials += [row | {"label": f"{name}: {row['label']}"} for name, part in parts.items() for row in _trials(*part)]
    if not lease:
        trials = [trial | {"status": "waiting"} if trial["status"] == "running" else trial for trial in trials]
    trials = without_partial_bests(trials)
    own = results if isinstance(results, Results) else None
    best = own and _best(own)
    leading = (each for each in standings(trials)[:1] if each.merit is not None and own and stored == "running")
    # The run, or the run of one of its datasets, may announce in its lease what it is waiting for.
    waiting = (leases[each.name].get("waiting") for each in (folder, *folders.values()) if each.name in leases)
    stage = next(filter(None, waiting), None) or live.get("stage") or ("Running each dataset" if parts else "Starting")
    updates = (each.get("updated") for each in (live, *(part for _, part in parts.values())))
    return {
        "name": folder.name,
        "folder": folder.address(),
        "dataset": own.spec["dataset"] if own else ", ".join(parts) or None,
        "signatures": own.signatures if own else {},
        "status": state,
        "was_interrupted": state == "interrupted" or bool(own and own.was_interrupted and not lease),
        "holder": lease and holder_of(lease),
        "stage": stage if state in ("running", "interrupted") else None,
        "progress": _progress([*parts.values()] or [(results, live)]) if lease else None,
        "started": live.get("started"),
        "updated": lease["renewed"] if lease else max(filter(None, updates), default=None),
        "seconds": live["seconds"] if stored == "running" and live else results.seconds if results else {},
        "counts": dict(Counter(trial["status"] for trial in trials)),
        "best": best,
        "leader": best or next(({"label": each.label, "val_cider": each.merit} for each in leading), None),
        "trials": trials,
    }


def _progress(runs: Sequence[tuple[Results | CombinedResults | None, Json]]) -> Json | None:
    """Runs that train together each count a share of the wall time, so their times add up."""
    found = []
    for results, live in runs:
        if not (results and live.get("fingerprint") == results.fingerprint and live.get("progress")):
            return None
        found.append(live["progress"] if results.status == "running" else {"share": 1.0, "seconds_left": 0.0})
    times = [each["seconds_left"] for each in found]
    return {"share": statistics.fmean(e["share"] for e in found), "seconds_left": None if None in times else sum(times)}


def _best(results: Results) -> Json | None:
    if not (results.best and (first := results.ranking[0]).val and results.best.trial in first.trials):
        return None
    scores = {"val_cider": first.score("val"), "test_cider": first.score("test")}
    return {"label": results.labels(first.config), "seeds": first.seeds, **scores}


def _trials(results: Results | CombinedResults | None, live: Json) -> list[Json]:
    """The rows of `status.json`. If that file is absent or belongs to another run, they come from the results."""
    if not isinstance(results, Results):
        return []
    if live.get("fingerprint") == results.fingerprint:
        return list(live["trials"])
    labels = Labels(trial.config for trial in results.trials)

    def row(trial: Trial) -> Json:
        record, shown = TrialRecord(trial.id, trial.history), "waiting" if trial.status == "pending" else trial.status
        return trial_row(record, TrialConfig.from_dict(trial.config), labels(trial.config), shown, trial.error)

    return list(map(row, results.trials))
