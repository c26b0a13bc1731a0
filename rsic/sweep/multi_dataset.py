"""The run of a sweep over several datasets. Each dataset has a run of its own, and this one gathers them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from rsic.evaluation.results import Best, CombinedResults, DatasetRun, Results, Trial
from rsic.evaluation.results_file import read_results, to_json
from rsic.inference.saved_model import first_damage
from rsic.store import key_of
from rsic.store.best_folder import BEST
from rsic.store.runs import RunFolder


def combine(folder: RunFolder, parts: Mapping[str, Results | None], status: str | None = None) -> CombinedResults:
    """Write the combined results of the datasets that have results, and copy their models and predictions."""
    ended = {name: results for name, results in parts.items() if results}
    is_complete = all(results and results.status == "complete" for results in parts.values())
    seconds = Counter(dict.fromkeys(("features", "trials", "evaluation"), 0.0))
    for results in ended.values():
        seconds.update(results.seconds)
    combined = CombinedResults(
        name=folder.name,
        status=status or ("complete" if is_complete else "incomplete"),
        seconds=dict(seconds),
        datasets={name: _summary(f"{folder.name}.{name}", name, results) for name, results in parts.items()},
        ranking=[replace(row, config=row.config | {"dataset": name}) for name in ended for row in ended[name].ranking],
        trials=[_trial_of(name, trial) for name in ended for trial in ended[name].trials],
        fingerprint=key_of(list(parts)),
    )
    earlier = read_results(folder)
    if earlier and earlier.fingerprint != combined.fingerprint:
        folder.move_to_history()
    if status != "running":
        _copy_models(folder, parts)
    if is_complete:
        folder.models.keep_only([f"{BEST}/{name}" for name in parts])
    if combined != earlier:
        for name in ended:
            _copy_predictions(combined.folders(folder)[name], folder, name)
        folder.write_results(to_json(combined))
    return combined


def _summary(run: str, dataset: str, results: Results | None) -> DatasetRun:
    if not results:
        return DatasetRun(run)
    best = results.best and Best(results.best.trial, f"{results.best.path}/{dataset}")
    return DatasetRun(run, best, results.images, results.signatures, results.fingerprint)


def _trial_of(dataset: str, trial: Trial) -> Trial:
    files = trial.predictions, trial.val_predictions
    test, val = (path and path.replace("trials/", f"trials/{dataset}/", 1) for path in files)
    return replace(trial, config=trial.config | {"dataset": dataset}, predictions=test, val_predictions=val)


def _copy_predictions(part: RunFolder, parent: RunFolder, dataset: str) -> None:
    store, source, target = parent.store, part.file("trials"), parent.file(f"trials/{dataset}")
    for name in store.names(target):
        store.delete(f"{target}/{name}")
    for name in store.names(source):
        store.write(f"{target}/{name}", store.read(f"{source}/{name}"))


def _copy_models(parent: RunFolder, parts: Mapping[str, Results | None]) -> None:
    """`best/DATASET` is a copy of the `best/` of that dataset's run, which keeps a model even if a later run fails."""
    for dataset, results in parts.items():
        part = RunFolder(parent.store, f"{parent.name}.{dataset}")
        own = results.best.path if results and results.best else None
        for path in (path for path in (BEST, own) if path and part.models.digest(path)):
            parent.models.settle(copy := f"{path}/{dataset}")
            if parent.models.digest(copy) != part.models.digest(path) or first_damage(parent.store, parent.file(copy)):
                parent.models.replace(copy, partial(part.models.copy, path))
        if part.models.digest(BEST):
            origins = parent.models.origins()
            origins.pop(copy := f"{BEST}/{dataset}", None)
            if own != BEST:
                is_complete = (stored := read_results(part)) is not None and stored.status == "complete"
                origin = part.models.origins().get(BEST, {"results": ".", "is_complete": is_complete})
                origins[copy] = origin | {"results": f"../{part.name}/{origin['results']}"}
            parent.models.set_origins(origins)
