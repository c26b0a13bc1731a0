"""The run of a sweep over several datasets. Each dataset has a run of its own, and this one gathers them."""

from collections import Counter
from collections.abc import Mapping

from rsic.store import Json, key_of
from rsic.sweep.run_folder import FORMAT, RunFolder

_COPIED = ("trials", "best")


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
    if joined != earlier:
        for name in ended:
            _copy(RunFolder(folder.store, f"{folder.name}.{name}"), folder, name)
        folder.write_results(joined)
    return joined


def _summary(run: str, dataset: str, results: Json | None) -> Json:
    best = results and results["best"] and results["best"] | {"path": f"best/{dataset}"}
    return {
        "run": run,
        "best": best,
        **{key: (results or {}).get(key) for key in ("images", "signatures", "fingerprint")},
    }


def _of(dataset: str, row: Json) -> Json:
    files = {key: path for key, path in row.items() if key.endswith("predictions") and path}
    moved = {key: path.replace("trials/", f"trials/{dataset}/", 1) for key, path in files.items()}
    return row | moved | {"config": row["config"] | {"dataset": dataset}}


def _copy(part: RunFolder, whole: RunFolder, dataset: str) -> None:
    """A model's description is deleted first and written last, so it never describes another's weights."""
    store = whole.store
    for top in _COPIED:
        source, target = part.file(top), whole.file(f"{top}/{dataset}")
        for name in sorted(store.names(target), key=lambda name: name != "model.json"):
            store.delete(f"{target}/{name}")
        for name in sorted(store.names(source), key=lambda name: name == "model.json"):
            store.write(f"{target}/{name}", store.read(f"{source}/{name}"))
