"""`rsic verify`: reading every file of a store or of a saved model, and listing what is damaged or missing."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from rsic.data.splits import Split, read_drawn_splits, split_file
from rsic.errors import InputError, Note, log_note
from rsic.evaluation.repair import SET_ASIDE, remove_damaged
from rsic.evaluation.results_file import check_results
from rsic.evaluation.scoreboard import predictions_file
from rsic.inference.saved_model import SavedModel, folder_of_model
from rsic.pretrained.files import STORED_NAME, BaseModel, checked_path
from rsic.progress import Progress
from rsic.reporting.reports import check_report
from rsic.retrieval.lookup import read_array
from rsic.spec.registry import Component
from rsic.store import DEFAULT_STORE, Damaged, Json, Store, StrPath, open_store
from rsic.store.base import is_recomputable, read_ahead
from rsic.store.best_folder import MODEL_JSON
from rsic.store.lease import at_work
from rsic.store.runs import DATASETS, RunFolder, is_a_store
from rsic.store.shapes import check_shape
from rsic.store.tensors import check_tensors
from rsic.training.records import TrialRecord
from rsic.vision.backbones import Backbone, check_weights
from rsic.vision.features import check_features, manifest_file
from rsic.vision.shards import Collection

_READERS = 4
# Leases come and go, and a dataset is the user's own. `rsic audit` checks one.
_UNCHECKED = ("leases/", f"{DATASETS}/", f"{SET_ASIDE}/")
_MODEL_FILE = re.compile(
    r"(runs/.+)/(?:(?:model|index)\.json|(?:model|backbone|classifier|index|seen)\.safetensors|(?:base-|adapter_)[^/]+)"
)
_IN_HISTORY = re.compile(r"runs/[^/]+/history/")
_RESULTS = re.compile(r"runs/[^/]+/(?:history/\d+/)?results\.json")


@dataclass(frozen=True)
class Checked:
    files: int = 1
    has_checksum: bool = True
    damage: tuple[Damaged, ...] = ()


def verify(
    address: StrPath = DEFAULT_STORE, *, repair: bool = False, note: Note = log_note, progress: Progress | None = None
) -> Json:
    """Check a store, or a saved model. Returns `ok`, the `damaged` files, and the numbers of `files` and `unchecked`.

    With `repair`, it removes the damaged files that a run can compute again.
    """
    store, progress = open_store(address), progress or Progress()
    if is_a_store(store):
        checks = list(_checks(store))
    elif repair:
        raise InputError(f"{store.address()} is not a store, so nothing in it can be computed again. Remove --repair.")
    else:
        checks = [partial(_model, _folder_of_model(store))]
    found = []
    with ThreadPoolExecutor(_READERS) as pool:
        for checked in read_ahead(pool, _attempt, checks, _READERS):
            found.append(checked)
            if len(checks) > 1:
                progress.counted("Checking", "items", len(found), len(checks))
    damage = {f"{error.store}/{error.name}": error for checked in found for error in checked.damage}
    if repair:
        with at_work(store, "verify", progress):
            for error in damage.values():
                if _is_removable(store, error):
                    note(f"{error.summary}. {remove_damaged(store, error.name)}")
    return {
        "ok": not damage,
        "files": sum(checked.files for checked in found),
        "unchecked": sum(checked.files for checked in found if not checked.has_checksum),
        "damaged": [
            {"file": error.file, "problem": error.problem, "advice": _advice(store, error)} for error in damage.values()
        ],
    }


def _is_removable(store: Store, error: Damaged) -> bool:
    is_shared = error.store == store.address() and not error.name.startswith("runs/")
    return is_shared and is_recomputable(error.name) and store.exists(error.name)


def _advice(store: Store, error: Damaged) -> str:
    """A run replaces only the files that it reads."""
    if _IN_HISTORY.search(error.file.removeprefix(store.address())):
        return "It belongs to earlier results. Restore it, or delete their folder in history/."
    return "Pass --repair, and then run the spec again." if _is_removable(store, error) else error.advice


def _folder_of_model(store: Store) -> Store:
    try:
        return folder_of_model(store.address().removesuffix(MODEL_JSON))
    except InputError:
        if store.folders("best") or store.exists("best"):
            raise
    if any(map(store.exists, ("model.safetensors", "index.json"))):
        return store
    raise InputError(f"{store.address()} is neither a store nor a saved model. Check the path, or --store.")


def _attempt(check: Callable[[], Checked | bool]) -> Checked:
    """A check returns whether the file has a checksum, or raises `Damaged`."""
    try:
        return found if isinstance(found := check(), Checked) else Checked(has_checksum=found)
    except Damaged as error:
        return Checked(damage=(error,))


def _checks(store: Store) -> Iterator[Callable[[], Checked | bool]]:
    models = set()
    for name in (name for name in store.names("") if not name.startswith(_UNCHECKED)):
        if found := _MODEL_FILE.fullmatch(name):
            models.add(found[1])
        elif STORED_NAME.fullmatch(name.removeprefix("backbones/")):
            yield partial(_base_model_file, store, name)
        elif name.endswith((".json", ".npy", ".safetensors")):
            yield partial(_file, store, name)
    # A model that is being replaced has lost its model.json, and its successor is in its own best/.
    for folder in sorted(folder for folder in models if f"{folder}/best" not in models):
        yield partial(_model, open_store(store.address(folder)))
    for run in store.folders("runs"):
        yield partial(_run, RunFolder(store, run))


def _base_model_file(store: Store, name: str) -> bool:
    store.discard_copy(name)
    return bool(checked_path(store, name))


def _file(store: Store, name: str) -> Checked | bool:
    top, owner, *_ = *name.split("/"), ""
    file = posixpath.basename(name)
    try:
        if top == "features":
            return check_features(store, owner) if file == "features.json" else Checked(has_checksum=False)
        if top == "shards":
            shards = Collection(store, owner)
            return (shards.check if file.endswith(".npy") else shards.check_index)(file.rpartition(".")[0])
        if file.endswith(".npy"):
            read_array(store, name)
            return False
        data = store.read(name)
        with store.checking(name):
            if file.endswith(".safetensors"):
                return (
                    check_weights(data, file.removesuffix(".safetensors"))
                    if top == "backbones"
                    else check_tensors(data)
                )
            if isinstance(record := json.loads(data), list):  # a run's predictions
                check_shape(record, [{"image_id": int | str, "caption": str}])
                return False
            store.read_record(name, record["format"])
    except FileNotFoundError:  # a run has deleted it since the listing
        return Checked(files=0)
    if top == "trials" and file == "trial.json":
        TrialRecord.read(store, owner).check_files(store)
    elif top == "splits":
        return bool(Split.read(store, file.removesuffix(".json")))
    elif _RESULTS.fullmatch(name):
        check_results(store, name)
    return "checksum" in record


def _model(folder: Store) -> Checked:
    saved = (
        SavedModel.open(folder.address(), trust_code=True, checks_files=False) if folder.exists(MODEL_JSON) else None
    )
    if saved is None:
        raise folder.damaged(MODEL_JSON, None, "Copy the model again, or run its spec again.")
    return Checked(len(saved.files) + 1, bool(saved.checksums), tuple(saved.damage()))


def _run(folder: RunFolder) -> Checked:
    """What a run's own files refer to must exist too."""
    folder.check_results_exist()
    folder.read_status(), read_drawn_splits(folder)
    results = folder.read_results() if check_report(folder) else None
    needed = _needed(folder, results) if results and "inputs" in results and results["status"] != "running" else ()
    missing = (name for name in needed if not folder.store.exists(name))
    return Checked(files=0, damage=tuple(folder.store.damaged(name, None, "Run the spec again.") for name in missing))


def _needed(folder: RunFolder, results: Json) -> Iterator[str]:
    if trained := [trial["id"] for trial in results["trials"] if trial["epochs"]]:
        yield from (TrialRecord(key).file("trial.json") for key in trained)
        yield split_file(results["inputs"]["train"])
        for entry in results["inputs"]["backbones"].values():
            yield from map(manifest_file, entry["kinds"].values())
            yield from Backbone(Component(entry["name"]), **entry["backbone"]).files.values()
        for stored in results["inputs"].get("base_models", {}).values():
            yield from BaseModel.of(stored, folder.store).files
    for trial in results["trials"]:
        yield from (folder.file(predictions_file(trial["id"], name)) for name in ("val", "test") if trial.get(name))
    if results["best"]:
        yield folder.file(f"{results['best']['path']}/{MODEL_JSON}")
