"""A run's folder in the store, `runs/NAME/`: its results, status and history."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rsic.errors import InputError
from rsic.store import Damaged, Json, Store, open_store
from rsic.store.base import StrPath
from rsic.store.best_folder import BEST, BestFolder
from rsic.store.shapes import NUMBER

FORMAT = 1

_ROW: dict[str, Any] = {"id": str, "label": str, "status": str, "error": str | None, "epochs": int, "of": int}
_ROW |= dict.fromkeys(("loss", "val_cider", "best"), NUMBER | None)
_WORK = {"extracted_images": int, "extraction_seconds": NUMBER, "hardware": [str]}
_STATUS: dict[str, Any] = {
    "fingerprint": str,
    "started": NUMBER,
    "updated": NUMBER,
    "seconds": {"*": NUMBER},
    "work": _WORK,
}
_STATUS |= {"draws": [dict], "trials": [_ROW]}
INPUTS: dict[str, Any] = {
    "train": str,
    "models": {"*": {"code": str}},
    "rendering": {"bands": [int], "stretches": {"*": [NUMBER]}},
}
INPUTS |= {"backbones": {"*": {"name": str, "code": str, "features": str, "kinds": {"pooled": str}, "backbone": dict}}}
"""The shape of `inputs`, in a run's results and in a record of `rsic.train`."""

_BESIDE_RESULTS = (
    "audit.json",
    "examples.json",
    "references.json",
    "splits.json",
    "status.json",
    "report.",
    "evaluations/",
    "incomplete/",
    "outside/",
    "tensorboard/",
    "trials/",
)

# The store's folders for uploaded datasets, and for the records of `rsic.train`.
DATASETS, TRAINED = "datasets", "trained"
TRAINED_FORMAT = 1
EVALUATIONS = "evaluations"


@dataclass(frozen=True)
class RunFolder:
    store: Store
    name: str

    def file(self, relative: str) -> str:
        return f"runs/{self.name}/{relative}".rstrip("/")

    def address(self, relative: str = "") -> str:
        return self.store.address(self.file(relative))

    @property
    def models(self) -> BestFolder:
        return BestFolder(self.store, self.file(""))

    def parts(self, results: Json) -> dict[str, "RunFolder"]:
        """The run of each dataset, if these results cover several datasets."""
        return {name: RunFolder(self.store, part["run"]) for name, part in results.get("datasets", {}).items()}

    def evaluations(self) -> list[str]:
        """The keys of the results of `rsic evaluate`, oldest first."""
        files = {
            key: self.file(f"{EVALUATIONS}/{key}/results.json") for key in self.store.folders(self.file(EVALUATIONS))
        }
        return sorted(
            (key for key in files if self.store.exists(files[key])), key=lambda k: self.store.modified(files[k])
        )

    def read_results(self) -> Json | None:
        return self.store.read_record(self.file("results.json"), FORMAT)

    def check_results_exist(self) -> None:
        """A report is written after its results and removed before them, so it shows that there were some."""
        if self.store.exists(self.file("report.html")) and not self.store.exists(file := self.file("results.json")):
            raise self.store.damaged(file, None, "Run its YAML spec again, or delete the run's folder.")

    def write_results(self, results: Json) -> None:
        self.store.write_json(self.file("results.json"), results)

    def read_status(self) -> Json | None:
        return self.store.read_record(self.file("status.json"), FORMAT, shape=_STATUS)

    def write_status(self, status: Json) -> None:
        self.store.write_json(self.file("status.json"), {"format": FORMAT, **status})

    def move_to_history(self, is_damaged: bool = False) -> str:
        """Move the results, and the files that they refer to, to `history/N/`. Returns that address.

        Their models are copied, because `best/` must stay usable until the next run has its own. Damaged results get
        a name that nothing reads.
        """
        results, models = {}, self.models
        with suppress(Damaged):
            results = self.read_results() or {}
        for path in [f"{BEST}/{name}" for name in results.get("datasets", ())] or [BEST]:
            models.settle(path)
        names = self.store.names(self.file(""))
        numbers = [name.split("/")[1] for name in names if name.startswith("history/")]
        target = f"history/{max((int(number) for number in numbers if number.isdecimal()), default=0) + 1}"
        # Nothing is deleted until all is copied, and results.json goes last both times.
        moved = [*(name for name in names if name.startswith(_BESIDE_RESULTS)), "results.json"]
        earlier = models.origins()
        own = [path for path in models.paths() if path not in earlier]
        for path in own:
            models.copy(path, self.file(f"{target}/{path}"))
        for name in moved:
            suffix = ".damaged" * (is_damaged and name == "results.json")
            self.store.write(self.file(f"{target}/{name}{suffix}"), self.store.read(self.file(name)))
        origin = {"results": target, "is_complete": results.get("status") == "complete"}
        models.set_origins(earlier | dict.fromkeys(own, origin))
        for name in moved:
            self.store.delete(self.file(name))
        return self.address(target)


def open_run_store(address: StrPath) -> Store:
    """Open the `--store`. It may be new, but it may not be a file or a run's folder."""
    store = open_store(address)
    where = store.address().rstrip("/")
    if os.path.isfile(where):  # noqa: PTH113  # Path.is_file raises if a parent folder is unreadable
        raise InputError(f"{where} is a file. Set --store to the folder that holds runs/.")
    if "/runs/" in where and store.exists("results.json") and not store.folders("runs"):
        raise InputError(f"{where} is a run's folder. Give its store: --store {where.rpartition('/runs/')[0]}")
    return store


def is_a_store(store: Store) -> bool:
    return bool(set(store.folders("")) & {"runs", "leases", "splits", "backbones", TRAINED})


def locate_run(run: StrPath, store: StrPath) -> RunFolder:
    """`run` is a name in `store`, or the address of a run's folder."""
    run = str(run).removesuffix("/results.json").rstrip("/")
    if "/" not in run and run not in (".", "..", ""):
        return RunFolder(open_run_store(store), run)
    root, marker, name = open_store(run).address().rstrip("/").rpartition("/runs/")
    if not marker or "/" in name:
        raise InputError(f"{open_store(run).address()} is not a run's folder. Use STORE/runs/NAME, inside its store.")
    return RunFolder(open_store(root), name)


def locate_scores(address: StrPath, store: StrPath) -> tuple[RunFolder, str | None, str | None]:
    """Reads `RUN[/evaluations/KEY][:LABEL]` as the run, the key and the label. A label may have any character."""
    text = str(address)
    # A colon before the run's name belongs to the store's address.
    start = text.index("/runs/") if re.match(r"(?:/|\w+://).*/runs/", text) else 0
    has_no_label = "://" in text[start:][:10] or ("/" in text and os.path.exists(text))  # noqa: PTH110
    name, _, label = (text[start:], "", "") if has_no_label else text[start:].partition(":")
    run = (text[:start] + name).removesuffix("/results.json").rstrip("/")
    found = re.fullmatch(rf"(.+)/{EVALUATIONS}/([^/]+)", run, re.DOTALL)
    return locate_run(found[1] if found else run, store), found[2] if found else None, label.strip() or None


def trained_records(store: Store) -> Iterator[Json]:
    shape = {"trials": [{"id": str, "config": dict}], "inputs": INPUTS}
    files = (f"{TRAINED}/{name}" for name in store.names(TRAINED) if name.endswith(".json") and "/." not in name)
    return filter(None, (store.read_record(file, TRAINED_FORMAT, shape=shape) for file in files))
