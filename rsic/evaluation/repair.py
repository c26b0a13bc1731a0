"""Going on after a damaged file: it is removed, and the work starts again and computes whatever the store lacks."""

import time
from collections.abc import Callable
from typing import TypeVar

from rsic.errors import Note, count
from rsic.store import Damaged, Store
from rsic.store.base import is_recomputable
from rsic.store.runs import RunFolder
from rsic.vision.shards import Collection

SET_ASIDE = "damaged"
"""The folder for a trial's damaged files. Training is costly, so someone may want to mend them."""

T = TypeVar("T")


def repairing(store: Store, note: Note, work: Callable[[str], T], *runs: str, trains: bool = True) -> T:
    """`work` receives the file that was last removed, or "". Of the runs' own files, only those of `runs` are.

    Work that trains nothing leaves a damaged `trial.json` in place, since its weights would go with it.
    """
    removed = [""]
    while True:
        try:
            return work(removed[-1])
        except Damaged as error:
            is_own = not error.name.startswith("runs/") or error.name.split("/")[1] in runs
            is_replaceable = is_own and is_recomputable(error.name) and (trains or "/trial.json" not in error.name)
            if error.store != store.address() or not is_replaceable or error.name in removed:
                raise
            note(f"{error.summary}. {remove_damaged(store, error.name)}")
            removed.append(error.name)


def remove_damaged(store: Store, name: str) -> str:
    """Returns a sentence that says what was done."""
    top, owner, *_ = *name.split("/"), ""
    if top == "runs" and name.endswith("/results.json"):
        history = RunFolder(store, owner).move_to_history(is_damaged=True)
        return f"It is now in {history}, and the results are computed again."
    if top == "trials" and not name.rpartition("/")[2].startswith("captions-"):
        folder, aside = f"trials/{owner}", f"{SET_ASIDE}/{owner}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
        files = store.names(folder) if name.endswith("/trial.json") else [name.rpartition("/")[2]]
        # Without its record, the other files would pass for those of a new trial. So it goes last.
        for file in sorted(filter(lambda file: store.exists(f"{folder}/{file}"), files), key="trial.json".__eq__):
            store.link(f"{aside}/{file}", f"{folder}/{file}")
            store.delete(f"{folder}/{file}")
        moved = f"{'The files of its trial are' if name.endswith('.json') else 'It is'} now in {store.address(aside)}. "
        when = " if it is not complete" * ("/state-" in name)
        return moved * bool(store.names(aside)) + f"A run trains the trial again{when}."
    # What hit one shard has often hit others, and each would start the work again.
    others = [each for each in Collection(store, owner).damaged_shards() if each != name] if top == "shards" else []
    for file in (name, *others):
        store.delete(file)
        store.discard_copy(file)
    more = f", with {count(len(others), 'more damaged shard')}" if others else ""
    return f"It is removed{more}, so that a run computes it again."
