"""`rsic status` and `rsic runs`: the progress of runs, read from the store alone."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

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
    """The `status` of each run, without its trials. The most recent run comes last."""
    opened = open_run_store(store)
    leases = live_runs(opened)

    def brief(name: str) -> Json:
        try:
            run = _status_of(RunFolder(opened, name), leases)
        except (InputError, *DAMAGE) as error:  # one damaged run must not hide the others
            nothing: Json = {"updated": None, "counts": {}, "best": None}
            return {"name": name, "status": "unreadable", **nothing, "error": explain(error)}
        return {key: value for key, value in run.items() if key != "trials"}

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


def _status_of(folder: RunFolder, leases: dict[str, Record]) -> Json:
    lease, results, live = leases.get(folder.name), read_results(folder), folder.read_status() or {}
    if not (results or lease):
        folder.check_results_exist()
    parts = results.folders(folder) if isinstance(results, CombinedResults) else {}
    stored = results.status if results else "failed to start"
    state = "running" if lease else "interrupted" if stored == "running" else stored
    trials = _trials(folder, results, live)
    if not lease:
        trials = [trial | {"status": "waiting"} if trial["status"] == "running" else trial for trial in trials]
    trials = without_partial_bests(trials)
    best = _best(results, trials) if isinstance(results, Results) else None
    scored = [trial for trial in trials if trial["best"] is not None and not parts]
    leader = max(scored, key=lambda trial: (trial["status"] == "complete", trial["best"]), default=None)
    # The run, or the run of one of its datasets, may announce in its lease what it is waiting for.
    waiting = (leases[each.name].get("waiting") for each in (folder, *parts.values()) if each.name in leases)
    stage = next(filter(None, waiting), None) or live.get("stage") or ("Running each dataset" if parts else "Starting")
    return {
        "name": folder.name,
        "folder": folder.address(),
        "status": state,
        "holder": lease and holder_of(lease),
        "stage": stage if state in ("running", "interrupted") else None,
        "started": live.get("started"),
        "updated": lease["renewed"] if lease else live.get("updated"),
        "seconds": live["seconds"] if stored == "running" and live else results.seconds if results else {},
        "counts": dict(Counter(trial["status"] for trial in trials)),
        "best": best,
        "leader": best or (leader and {"label": leader["label"], "val_cider": leader["best"]}),
        "trials": trials,
    }


def _best(results: Results, trials: list[Json]) -> Json | None:
    if not (results.best and (first := results.ranking[0]).val and results.best.trial in first.trials):
        return None
    label = next((trial["label"] for trial in trials if trial["id"] == results.best.trial), "")
    return {"label": label, "val_cider": first.score("val")}


def _trials(folder: RunFolder, results: Results | CombinedResults | None, live: Json) -> list[Json]:
    """The rows of `status.json`. If that file is absent or belongs to another run, they come from the results."""
    if results is None:
        return []
    if isinstance(results, CombinedResults):
        return [
            row | {"label": f"{name}: {row['label']}"}
            for name, part in results.folders(folder).items()
            for row in _trials(part, read_results(part), part.read_status() or {})
        ]
    if live.get("fingerprint") == results.fingerprint:
        return live["trials"]
    labels = Labels(trial.config for trial in results.trials)

    def row(trial: Trial) -> Json:
        record, shown = TrialRecord(trial.id, trial.history), "waiting" if trial.status == "pending" else trial.status
        return trial_row(record, TrialConfig.from_dict(trial.config), labels(trial.config), shown, trial.error)

    return list(map(row, results.trials))
