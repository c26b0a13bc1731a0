"""How runs stand, from the store alone."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from rsic.errors import InputError, suggestion
from rsic.evaluation.ranking import as_shown, without_partial_bests
from rsic.spec.labels import Labels
from rsic.spec.settings import TrialConfig
from rsic.store import DEFAULT_STORE, Json, Store
from rsic.store.lease import Record, holder_of, live_runs
from rsic.store.runs import RunFolder, locate_run, open_run_store
from rsic.sweep.schedule import trial_row
from rsic.training.records import TrialRecord


def status(run: str | os.PathLike[str], store: str | os.PathLike[str] = DEFAULT_STORE) -> Json:
    """A running or finished run, by its name in `store` or by its folder."""
    folder = locate_run(run, store)
    leases = live_runs(folder.store)
    if not (folder.name in leases or folder.name in (names := folder.store.folders("runs"))):
        raise InputError(
            f"{folder.store.address()} has no run {folder.name}{', nor any other' * (not names)}. "
            f"`rsic runs` lists them; check --store.{suggestion(folder.name, names)}"
        )
    return _standing(folder, leases)


def runs(store: str | os.PathLike[str] = DEFAULT_STORE) -> list[Json]:
    """Each as `status` gives it, without its trials. The latest comes last."""
    opened = open_run_store(store)
    leases = live_runs(opened)

    def brief(name: str) -> Json:
        try:
            standing = _standing(RunFolder(opened, name), leases)
        except InputError as error:  # one damaged run must not hide the others
            return {
                "name": name,
                "status": "unreadable",
                "updated": None,
                "counts": {},
                "best": None,
                "error": str(error),
            }
        return {key: value for key, value in standing.items() if key != "trials"}

    with ThreadPoolExecutor(8) as pool:
        found = pool.map(brief, run_names(opened))
        return sorted(found, key=lambda run: run["updated"] or 0)


def run_names(store: Store) -> list[str]:
    return sorted({*store.folders("runs"), *live_runs(store)})


def read_log(run: str | os.PathLike[str], store: str | os.PathLike[str] = DEFAULT_STORE) -> str:
    """Of every attempt, in order."""
    folder = locate_run(run, store)
    files = (folder.file(f"logs/{name}") for name in folder.store.names(folder.file("logs")))
    return "".join(folder.store.read(file).decode(errors="replace") for file in files)


def _standing(folder: RunFolder, leases: dict[str, Record]) -> Json:
    lease = leases.get(folder.name)
    results, live = as_shown(folder.read_results() or {}), folder.read_status() or {}
    stored = results.get("status", "failed to start")
    state = "running" if lease else "interrupted" if stored == "running" else stored
    trials = _trials(folder, results, live)
    if not lease:
        trials = [trial | {"status": "waiting"} if trial["status"] == "running" else trial for trial in trials]
    trials = without_partial_bests(trials)
    best, first_stage = None, "Running each dataset" if "datasets" in results else "Starting"
    if results.get("best") and (first := results["ranking"][0])["val"] and results["best"]["trial"] in first["trials"]:
        label = next((trial["label"] for trial in trials if trial["id"] == results["best"]["trial"]), "")
        best = {"label": label, "val_cider": first["val"]["cider"]}
    scored = [trial for trial in trials if trial["best"] is not None and "datasets" not in results]
    leader = max(scored, key=lambda trial: (trial["status"] == "complete", trial["best"]), default=None)
    stage = _waiting(folder, results, leases) or live.get("stage") or first_stage
    return {
        "name": folder.name,
        "folder": folder.address(),
        "status": state,
        "holder": lease and holder_of(lease),
        "stage": stage if state in ("running", "interrupted") else None,
        "started": live.get("started"),
        "updated": lease["renewed"] if lease else live.get("updated"),
        "seconds": (live if stored == "running" and live else results).get("seconds", {}),
        "counts": dict(Counter(trial["status"] for trial in trials)),
        "best": best,
        "leader": best or (leader and {"label": leader["label"], "val_cider": leader["best"]}),
        "trials": trials,
    }


def _waiting(folder: RunFolder, results: Json, leases: dict[str, Record]) -> str | None:
    """What the run, or that of one of its datasets, says it is waiting for."""
    names = (each.name for each in (folder, *folder.parts(results).values()))
    return next(filter(None, (leases[name].get("waiting") for name in names if name in leases)), None)


def _trials(folder: RunFolder, results: Json, live: Json) -> list[Json]:
    if "datasets" not in results:
        return live["trials"] if live and live["fingerprint"] == results.get("fingerprint") else _rows(results)
    return [
        row | {"label": f"{name}: {row['label']}"}
        for name, part in folder.parts(results).items()
        for row in _trials(part, part.read_results() or {}, part.read_status() or {})
    ]


def _rows(results: Json) -> list[Json]:
    """Of a run with no `status.json`, in its form."""
    trials = results.get("trials", [])
    labels = Labels(trial["config"] for trial in trials)

    def row(trial: Json) -> Json:
        record, config = TrialRecord(trial["id"], trial["history"]), trial["config"]
        shown = "waiting" if trial["status"] == "pending" else trial["status"]
        return trial_row(record, TrialConfig(**config), labels(config), shown, trial["error"])

    return list(map(row, trials))
