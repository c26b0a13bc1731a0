"""`trained/NAME/ID.json`: what a call of `rsic.train` stores, so that `prune` keeps it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rsic.store import Json, Store

if TYPE_CHECKING:
    from rsic.sweep.plan import Plan

FORMAT = 1
FOLDER = "trained"


def record(plan: "Plan") -> None:
    """Before any of the work, so that an interrupted trial is kept too. The fields are those of `results.json`."""
    trials = [{"id": task.key, "config": task.config.as_dict()} for task in plan.tasks]
    file = f"{FOLDER}/{plan.spec.name}/{plan.tasks[-1].key}.json"
    plan.store.write_json(file, {"format": FORMAT, "trials": trials, "inputs": plan.inputs})


def records(store: Store) -> Iterator[Json]:
    files = (f"{FOLDER}/{name}" for name in store.names(FOLDER) if name.endswith(".json") and "/." not in name)
    return filter(None, (store.read_record(file, FORMAT) for file in files))
