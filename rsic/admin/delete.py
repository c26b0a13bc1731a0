"""`rsic delete`: removing a run's folder. Its trials and features may serve other runs, so `prune` frees those."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from rsic.errors import InputError, Note, log_note, suggestion
from rsic.store import DEFAULT_STORE, Json, StrPath
from rsic.store.base import DAMAGE
from rsic.store.lease import Lease, holder_of, live_runs
from rsic.store.runs import RunFolder, locate_run


def delete(run: StrPath, store: StrPath = DEFAULT_STORE, *, dry_run: bool = False, note: Note = log_note) -> Json:
    """Delete a run with its results, history and saved model. Returns the `runs`, `files` and `bytes` that it removes.

    A run on several datasets takes the run of each dataset with it.
    """
    folder = locate_run(run, store)
    if folder.name not in (names := folder.store.folders("runs")):
        hint = suggestion(folder.name, names)
        raise InputError(f"{folder.store.address()} has no run {folder.name}. `rsic runs` lists them.{hint}")
    if folder in _parts(whole := RunFolder(folder.store, folder.name.rpartition(".")[0])):
        raise InputError(f"{folder.name} is one dataset of the run {whole.name}. Delete that run.")
    folders, running = [*(part for part in _parts(folder) if part.name in names), folder], live_runs(folder.store)
    for each in (each for each in folders if each.name in running):
        raise InputError(f"{each.name} is running, as {holder_of(running[each.name])}. Stop it, or let it finish.")
    with ExitStack() as leases:
        for each in () if dry_run else folders:
            leases.callback(folder.store.drop_if_empty, f"leases/{each.name}")
            leases.enter_context(Lease(each.store, each.name, note)).take()
        entries = {each: each.store.entries(each.file("")) for each in folders}
        for each in () if dry_run else folders:
            _remove(each, list(entries[each]))
    sizes = [entry.size for files in entries.values() for entry in files.values()]
    return {"runs": [each.name for each in folders[::-1]], "files": len(sizes), "bytes": sum(sizes)}


def _parts(folder: RunFolder) -> list[RunFolder]:
    """A damaged run can be deleted too."""
    with suppress(InputError, *DAMAGE):
        return list(folder.parts(folder.read_results() or {}).values()) if folder.name else []
    return []


def _remove(folder: RunFolder, names: list[str]) -> None:
    """The results go last. If this is interrupted, the run is still listed, and can be deleted again."""
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(folder.store.delete, (folder.file(name) for name in names if name != "results.json")))
    folder.store.delete(folder.file("results.json"))
    folder.store.drop_empty_folders(folder.file(""))
