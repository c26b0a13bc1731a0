"""The run of a sweep over several datasets. Each dataset has a run of its own, and this one gathers them."""

from collections import Counter
from collections.abc import Mapping
from functools import partial

from rsic.store import Json, key_of
from rsic.store.best_folder import BEST
from rsic.store.runs import FORMAT, RunFolder


def join(folder: RunFolder, parts: Mapping[str, Json | None], status: str | None = None) -> Json:
    """Write its results, from those of each dataset that has any. Models and predictions are copied."""
    ended = {name: results for name, results in parts.items() if results}
    is_whole = len(ended) == len(parts) and all(results["status"] == "complete" for results in ended.values())
    seconds = Counter(dict.fromkeys(("features", "trials", "evaluation"), 0.0))
    for results in ended.values():
        seconds.update(results["seconds"])
    joined = {
        "format": FORMAT,
        "name": folder.name,
        "status": status or ("complete" if is_whole else "incomplete"),
        "seconds": dict(seconds),
        "best": None,
        "datasets": {name: _summary(f"{folder.name}.{name}", name, results) for name, results in parts.items()},
        **{
            key: [_of(name, row) for name, results in ended.items() for row in results[key]]
            for key in ("ranking", "trials")
        },
        "fingerprint": key_of(list(parts)),
    }
    earlier = folder.read_results()
    if earlier and earlier["fingerprint"] != joined["fingerprint"]:
        folder.move_to_history()
    if status != "running":
        _copy_models(folder, parts)
    if is_whole:
        folder.models.keep_only([f"{BEST}/{name}" for name in parts])
    if joined != earlier:
        for name in ended:
            _copy_predictions(RunFolder(folder.store, f"{folder.name}.{name}"), folder, name)
        folder.write_results(joined)
    return joined


def _summary(run: str, dataset: str, results: Json | None) -> Json:
    best = results and results["best"] and results["best"] | {"path": f"{results['best']['path']}/{dataset}"}
    return {
        "run": run,
        "best": best,
        **{key: (results or {}).get(key) for key in ("images", "signatures", "fingerprint")},
    }


def _of(dataset: str, row: Json) -> Json:
    files = {key: path for key, path in row.items() if key.endswith("predictions") and path}
    moved = {key: path.replace("trials/", f"trials/{dataset}/", 1) for key, path in files.items()}
    return row | moved | {"config": row["config"] | {"dataset": dataset}}


def _copy_predictions(part: RunFolder, whole: RunFolder, dataset: str) -> None:
    store, source, target = whole.store, part.file("trials"), whole.file(f"trials/{dataset}")
    for name in store.names(target):
        store.delete(f"{target}/{name}")
    for name in store.names(source):
        store.write(f"{target}/{name}", store.read(f"{source}/{name}"))


def _copy_models(whole: RunFolder, parts: Mapping[str, Json | None]) -> None:
    """`best/DATASET` follows the `best/` of that dataset's run, which has a model even after a failed change."""
    for dataset, results in parts.items():
        part = RunFolder(whole.store, f"{whole.name}.{dataset}")
        own = results["best"]["path"] if results and results["best"] else None
        for path in (path for path in (BEST, own) if path and part.models.digest(path)):
            whole.models.settle(copy := f"{path}/{dataset}")
            if whole.models.digest(copy) != part.models.digest(path):
                whole.models.replace(copy, partial(part.models.copy, path))
        if part.models.digest(BEST):
            origins = whole.models.origins()
            origins.pop(copy := f"{BEST}/{dataset}", None)
            if own != BEST:
                is_complete = (part.read_results() or {}).get("status") == "complete"
                origin = part.models.origins().get(BEST, {"results": ".", "is_complete": is_complete})
                origins[copy] = origin | {"results": f"../{part.name}/{origin['results']}"}
            whole.models.set_origins(origins)
