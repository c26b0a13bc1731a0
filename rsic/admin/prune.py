"""`rsic prune`: deleting what no run or `rsic.train` uses. Runs, uploads, downloaded weights and small caches stay."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rsic.errors import InputError, Note, count, log_note, some
from rsic.evaluation.results_file import check_results
from rsic.retrieval.lookup import Lookup
from rsic.spec.settings import TrialConfig
from rsic.store import DEFAULT_STORE, Bucket, Damaged, DiskFull, Json, Store, StoreAway, StoreError, StrPath
from rsic.store.bucket import MultipartUpload
from rsic.store.lease import PRUNING, Lease, holder_of, live_leases, unnamed_work
from rsic.store.runs import DATASETS, FORMAT, TRAINED, RunFolder, is_a_store, open_run_store, trained_records
from rsic.training.records import RECORDED, TrialRecord, read_trial_json
from rsic.vision.features import files_in_use, manifest_file
from rsic.vision.inspection import PARTS

UPLOADS, PROBES = "multipart uploads", "probes"
IDLE_SECONDS = 24 * 3600.0
"""`upload`, `fetch` and `doctor` hold no lease, so only a file's age shows that they abandoned it."""

# Only paths that follow rsic's own naming are ever deleted.
_KEYED = re.compile(
    r"(?:(?:trials|features|shards|indexes)/[0-9a-f]{16}(?=/)|(?:splits/|backbones/adapted-)[0-9a-f]{16}(?=[.-]))"
)
_PARTIAL = re.compile(r"/\.[0-9a-f]{32}\.partial$")
_FOLDERS = ("trials", "features", "shards", "indexes", "splits", "backbones")
_RUN_RECORD = re.compile(r"(history/\d+/)?(results\.json|status\.json|evaluations/[^/]+/results\.json)")


def prune(
    store: StrPath = DEFAULT_STORE,
    *,
    dry_run: bool = False,
    unrecorded: bool = False,
    note: Note = log_note,
) -> dict[str, dict[str, int]]:
    """Delete unused results. Returns the `files` and `bytes` freed in each folder, in `PROBES` and in `UPLOADS`.

    With `unrecorded`, it also deletes the trials of rsic 0.1.0 that no run uses. Its `rsic.train` may have made them.
    """
    opened = open_run_store(store)
    if not is_a_store(opened):
        raise InputError(f"{opened.address()} is not an rsic store: it has no runs. Check --store.")
    with Lease(opened, PRUNING, note) as lease:
        if not dry_run:
            _lock_out_runs(opened, lease)
        # Unlike a run's lease, that of a killed `rsic.train` or `evaluate` has no successor to delete it.
        leases, probes = [f"leases/{name}" for name in opened.names("leases") if unnamed_work(name)], opened.probes()
        parts = [f"{PARTS}/{name}" for name in opened.names(PARTS)]
        unused = _unused_files(opened, unrecorded, note) | _idle_files(opened, [*leases, *probes, *parts])
        if not dry_run:
            lease.check()
            # Records go first, so an interrupted prune leaves no record of a file that is gone.
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(opened.delete, [name for name in unused if name.endswith(".json")]))
                list(pool.map(opened.delete, [name for name in unused if not name.endswith(".json")]))
            for name in unused:
                opened.discard_copy(name)
            for folder in sorted({above for name in unused for above in Path(name).parents[:-2]}, reverse=True):
                opened.drop_if_empty(folder.as_posix())
        aborted = _abort_uploads(opened, lease, dry_run, note) if isinstance(opened, Bucket) else []
    freed: dict[str, dict[str, int]] = defaultdict(lambda: {"files": 0, "bytes": 0})
    for name, size in [*unused.items(), *((UPLOADS, upload.size) for upload in aborted)]:
        amount = freed[PROBES if name in probes else name.partition("/")[0]]
        amount["files"] += 1
        amount["bytes"] += size
    return dict(freed)


def _lock_out_runs(store: Store, lease: Lease) -> None:
    with suppress(DiskFull):  # no run can start on a full disk either
        lease.take()
    running = [
        f"{work} ({holder_of(record)})" if (work := unnamed_work(name)) else f"the run {name}"
        for name, record in live_leases(store).items()
        if unnamed_work(name) or not name.startswith("_")
    ]
    if running:
        raise InputError(f"this store is in use by {some(running)}. Prune after that has ended.")


def _abort_uploads(bucket: Bucket, lease: Lease, dry_run: bool, note: Note) -> list[MultipartUpload]:
    """This needs extra permissions, so a refusal is only a note and the rest of the prune succeeds."""
    aborted = []
    try:
        for upload in filter(_is_abandoned, bucket.multipart_uploads()):
            if not dry_run:
                lease.check()
                bucket.abort(upload)
            aborted.append(upload)
    except StoreAway:
        raise
    except StoreError as error:
        note(
            f"unfinished multipart uploads were not aborted ({str(error).splitlines()[0]}). Allow "
            "s3:ListBucketMultipartUploads, s3:ListMultipartUploadParts and s3:AbortMultipartUpload."
        )
    return aborted


def _is_abandoned(upload: MultipartUpload) -> bool:
    if _KEYED.match(upload.name) or upload.name.startswith("runs/"):
        return True  # no run is active during a prune
    return upload.name.startswith((f"{DATASETS}/", "backbones/")) and _is_idle(upload.modified)


def _idle_files(store: Store, names: list[str]) -> dict[str, int]:
    sizes = {}
    for name in names:
        with suppress(FileNotFoundError):  # its process has ended since
            if _is_idle(store.modified(name)):
                sizes[name] = store.size(name) or 0
    return sizes


def _is_idle(modified: float | None) -> bool:
    return modified is not None and time.time() - modified > IDLE_SECONDS


def _unused_files(store: Store, unrecorded: bool, note: Note) -> dict[str, int]:
    referenced = set(_referenced(store))
    sizes = {f"{top}/{name}": entry.size for top in _FOLDERS for name, entry in store.entries(top).items()}
    owners = {found[0] for name in sizes if (found := _KEYED.match(name))}
    trials = _consistent_trials(store, owners, referenced, sizes, note)
    if not unrecorded:
        unreferenced = {owner for owner in owners - referenced if owner in trials or not owner.startswith("trials/")}
        referenced |= _unrecorded(trials, unreferenced, note)
    feature_owners = (owner.removeprefix("features/") for owner in referenced if owner.startswith("features/"))
    in_use = {name for key in feature_owners for name in files_in_use(store, key)}

    if lost := _lost_manifests([trials[owner] for owner in trials.keys() & referenced], sizes):
        note(f"kept all shards, since a trial's features have no manifest: {some(lost, 3)}. Run its spec again.")
        in_use |= {owner for owner in owners if owner.startswith("shards/")}

    def is_unused(name: str) -> bool:
        if _PARTIAL.search(name):
            return True
        if not (found := _KEYED.match(name)):
            return False
        if (owner := found[0]).startswith(("features/", "shards/")):
            return in_use.isdisjoint((name, owner))
        if owner.startswith("trials/") and owner not in trials:
            return False
        if owner not in referenced:
            return True
        # A killed run leaves the files of an earlier or an unfinished epoch.
        if re.fullmatch(r"trials/\w+/(state|best)-\d+\.safetensors", name):
            record = TrialRecord.of(owner.removeprefix("trials/"), trials[owner])
            return name not in (record.best_file, record.state_file)
        return False

    return {name: size for name, size in sizes.items() if is_unused(name)}


def _consistent_trials(
    store: Store, owners: Collection[str], referenced: Collection[str], files: Collection[str], note: Note
) -> dict[str, Json | None]:
    """Those whose record is sound and names weights that exist. In any other, the wrong file might be the only one."""
    trials, others = {}, []
    for owner in sorted(owner for owner in owners if owner.startswith("trials/")):
        with suppress(Damaged):
            key = owner.removeprefix("trials/")
            record = TrialRecord.of(key, stored := read_trial_json(store, key))
            if record.best_file in files if record.epochs else owner not in referenced:
                trials[owner] = stored
        others += [owner] * (owner not in trials)
    if others:
        note(
            f"kept all of {count(len(others), 'trial')} whose record and files do not agree: {some(others, 3)}. "
            "`rsic verify` says why."
        )
    return trials


def _lost_manifests(trials: list[Json | None], files: Collection[str]) -> list[str]:
    """Only a manifest says which shards a trial's features are in."""
    manifests = {manifest_file(key) for stored in trials if stored for key in stored["all_features"].values()}
    return sorted(name for name in manifests if name not in files)


def _unrecorded(stored: dict[str, Json | None], unreferenced: Collection[str], note: Note) -> set[str]:
    """The trials that may be results of 0.1.0's `rsic.train`, and everything that they may need."""
    trials = {}
    for owner in sorted(owner for owner in unreferenced if owner.startswith("trials/")):
        if (record := stored[owner]) and not record.get(RECORDED):
            trials[owner] = record
    if not trials:
        return set()
    note(
        f"kept {count(len(trials), 'trial')} that rsic 0.1.0 stored and no run uses: {some(list(trials), 3)}. "
        "Its rsic.train left no record, so they may be your results. --unrecorded deletes them."
    )
    features = {f"features/{key}" for trial in trials.values() for key in trial["all_features"].values()}
    # A trial does not say which split, index or fine-tuned backbone is its own.
    is_fine_tuned = any(trial["config"].get("adapt_epochs") for trial in trials.values())
    maybe_needed = ("splits/", "indexes/", *["backbones/"] * is_fine_tuned)
    return {*trials, *features, *(owner for owner in unreferenced if owner.startswith(maybe_needed))}


def _referenced(store: Store) -> Iterator[str]:
    """The results that runs refer to. An unreadable record stops the prune, since it may refer to anything."""
    for run in store.folders("runs"):
        RunFolder(store, run).check_results_exist()
    files = (f"runs/{file}" for file in store.names("runs") if _RUN_RECORD.fullmatch(file.partition("/")[2]))
    for file in files:
        if file.endswith("results.json") and "/evaluations/" not in file:
            check_results(store, file)
        with store.checking(file):
            yield from list(_named_in(store, store.read_record(file, FORMAT) or {"trials": []}))
    for record in trained_records(store):
        with store.checking(TRAINED):
            yield from list(_named_in(store, record))


def _named_in(store: Store, record: dict[str, Any]) -> Iterator[str]:
    """The ranking names the trials too, so one wrong digit in an id loses none."""
    yield from (f"trials/{trial['id']}" for trial in record["trials"])
    yield from (f"trials/{key}" for row in record.get("ranking", ()) for key in row["trials"])
    yield from (f"features/{key}" for keys in record.get("features", {}).values() for key in keys.values())
    if "inputs" in record:
        yield from _inputs_of(store, record)


def _inputs_of(store: Store, results: dict[str, Any]) -> Iterator[str]:
    train, backbones = results["inputs"]["train"], results["inputs"]["backbones"]
    yield f"splits/{train}"
    for entry in backbones.values():
        yield f"backbones/{entry['backbone']['weights_digest']}"
        yield from (f"features/{key}" for key in entry["kinds"].values())
    for config in (TrialConfig.from_dict(trial["config"]) for trial in results["trials"]):
        features = {role: backbones[config.vision]["kinds"][kind] for role, kind in config.kinds.items()}
        yield Lookup(store, train, features, config.search).folder
