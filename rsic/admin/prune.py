"""Freeing what no run or `rsic.train` names. Runs, uploads, fetched weights and the small caches always stay."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from rsic.errors import InputError, count, log_note, some
from rsic.evaluation.stored_run import feature_keys
from rsic.retrieval.lookup import Lookup
from rsic.spec.settings import TrialConfig
from rsic.store import DEFAULT_STORE, Bucket, DiskFull, Store, StoreAway, StoreError
from rsic.store.bucket import MultipartUpload
from rsic.store.lease import PRUNING, Lease, holder_of, live_leases, unnamed_work
from rsic.store.runs import DATASETS, FORMAT, TRAINED, open_run_store, trained_records
from rsic.training.records import FORMAT as TRIAL_FORMAT
from rsic.training.records import RECORDED, TrialRecord
from rsic.vision.features import files_in_use

UPLOADS, PROBES = "multipart uploads", "probes"
IDLE_SECONDS = 24 * 3600.0
"""`upload`, `fetch` and `doctor` hold no lease, so only its age shows that what they left is abandoned."""

# Only what rsic itself would have named so is ever deleted.
_KEYED = re.compile(
    r"(?:(?:trials|features|shards|indexes)/[0-9a-f]{16}(?=/)|(?:splits/|backbones/adapted-)[0-9a-f]{16}(?=[.-]))"
)
_PARTIAL = re.compile(r"/\.[0-9a-f]{32}\.partial$")
_FOLDERS = ("trials", "features", "shards", "indexes", "splits", "backbones")
_NAMING = re.compile(r"(history/\d+/)?(results\.json|status\.json|evaluations/[^/]+/results\.json)")


def prune(
    store: str | os.PathLike[str] = DEFAULT_STORE,
    *,
    dry_run: bool = False,
    unrecorded: bool = False,
    note: Callable[[str], None] = log_note,
) -> dict[str, dict[str, int]]:
    """For each folder of the store, `PROBES` and `UPLOADS`: how many `files` are freed, and their `bytes`.

    With `unrecorded`, the trials of rsic 0.1.0 that no run names go too. They may be results of its `rsic.train`.
    """
    opened = open_run_store(store)
    if not set(opened.folders("")) & {"runs", "leases", "splits", TRAINED}:
        raise InputError(f"{opened.address()} is no store of rsic's: it has no runs. Check --store.")
    with Lease(opened, PRUNING, note) as lease:
        if not dry_run:
            _make_way(opened, lease)
        doomed = _unnamed(opened, unrecorded, note) | _stale_leases(opened) | (probes := _stale_probes(opened))
        if not dry_run:
            lease.check()
            # What vouches for the other files goes first, so a prune that is cut short leaves nothing half named.
            with ThreadPoolExecutor(16) as pool:
                list(pool.map(opened.delete, [name for name in doomed if name.endswith(".json")]))
                list(pool.map(opened.delete, [name for name in doomed if not name.endswith(".json")]))
            for name in doomed:
                opened.discard_copy(name)
            for folder in sorted({above for name in doomed for above in Path(name).parents[:-2]}, reverse=True):
                opened.drop_if_empty(folder.as_posix())
        aborted = _abort_uploads(opened, lease, dry_run, note) if isinstance(opened, Bucket) else []
    freed: dict[str, dict[str, int]] = defaultdict(lambda: {"files": 0, "bytes": 0})
    for name, size in [*doomed.items(), *((UPLOADS, upload.size) for upload in aborted)]:
        amount = freed[PROBES if name in probes else name.partition("/")[0]]
        amount["files"] += 1
        amount["bytes"] += size
    return dict(freed)


def _make_way(store: Store, lease: Lease) -> None:
    with suppress(DiskFull):  # no run can begin on it either
        lease.take()
    running = [
        f"{work} ({holder_of(record)})" if (work := unnamed_work(name)) else name
        for name, record in live_leases(store).items()
        if unnamed_work(name) or not name.startswith("_")
    ]
    if running:
        raise InputError(f"a run is at work in this store: {some(running)}. Prune when it has ended.")


def _abort_uploads(bucket: Bucket, lease: Lease, dry_run: bool, note: Callable[[str], None]) -> list[MultipartUpload]:
    """They need permissions that nothing else does, so a refusal leaves the rest of the prune standing."""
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
            f"unfinished multipart uploads were left ({str(error).splitlines()[0]}). Allow "
            "s3:ListBucketMultipartUploads, s3:ListMultipartUploadParts and s3:AbortMultipartUpload."
        )
    return aborted


def _is_abandoned(upload: MultipartUpload) -> bool:
    if _KEYED.match(upload.name) or upload.name.startswith("runs/"):
        return True  # no run is at work during a prune
    return upload.name.startswith((f"{DATASETS}/", "backbones/")) and _is_idle(upload.modified)


def _stale_probes(store: Store) -> dict[str, int]:
    stale = {}
    for name in store.probes():
        with suppress(FileNotFoundError):  # its process has ended since
            if _is_idle(store.modified(name)):
                stale[name] = store.size(name) or 0
    return stale


def _stale_leases(store: Store) -> dict[str, int]:
    """Of a killed `rsic.train` or `evaluate`. No successor clears them, as one does a run's."""
    stale = {}
    for name, entry in store.entries("leases").items():
        with suppress(FileNotFoundError):
            if unnamed_work(name) and _is_idle(store.modified(f"leases/{name}")):
                stale[f"leases/{name}"] = entry.size
    return stale


def _is_idle(modified: float | None) -> bool:
    return modified is not None and time.time() - modified > IDLE_SECONDS


def _unnamed(store: Store, unrecorded: bool, note: Callable[[str], None]) -> dict[str, int]:
    named = set(_named(store))
    sizes = {f"{top}/{name}": entry.size for top in _FOLDERS for name, entry in store.entries(top).items()}
    trial_records: dict[str, TrialRecord] = {}
    if not unrecorded:
        named |= _unrecorded(store, {found[0] for name in sizes if (found := _KEYED.match(name))} - named, note)
    feature_owners = (owner.removeprefix("features/") for owner in named if owner.startswith("features/"))
    in_use = {name for key in feature_owners for name in files_in_use(store, key)}

    def is_unnamed(name: str) -> bool:
        if _PARTIAL.search(name):
            return True
        if not (found := _KEYED.match(name)):
            return False
        if (owner := found[0]).startswith(("features/", "shards/")):
            return in_use.isdisjoint((name, owner))
        if owner not in named:
            return True
        # A killed run leaves the files of an earlier or an unfinished epoch.
        if re.fullmatch(r"trials/\w+/(state|best)-\d+\.safetensors", name):
            if owner not in trial_records:
                trial_records[owner] = TrialRecord.read(store, owner.removeprefix("trials/"))
            return name not in (trial_records[owner].best_file, trial_records[owner].state_file)
        return False

    return {name: size for name, size in sizes.items() if is_unnamed(name)}


def _unrecorded(store: Store, unnamed: Collection[str], note: Callable[[str], None]) -> set[str]:
    """The trials that may be results of 0.1.0's `rsic.train`, with all that they may need."""
    trials = {}
    for owner in sorted(owner for owner in unnamed if owner.startswith("trials/")):
        if (record := store.read_record(f"{owner}/trial.json", TRIAL_FORMAT)) and not record.get(RECORDED):
            trials[owner] = record
    if not trials:
        return set()
    note(
        f"kept {count(len(trials), 'trial')} that rsic 0.1.0 stored and no run names: {some(list(trials), 3)}. "
        "Its rsic.train left no record, so they may be your results. --unrecorded frees them."
    )
    features = {f"features/{key}" for trial in trials.values() for key in trial["all_features"].values()}
    # A trial does not say which split, index or fine-tuned backbone is its own.
    is_adapted = any(trial["config"].get("adapt_epochs") for trial in trials.values())
    unsure = ("splits/", "indexes/", *["backbones/"] * is_adapted)
    return {*trials, *features, *(owner for owner in unnamed if owner.startswith(unsure))}


def _named(store: Store) -> Iterator[str]:
    """A record that cannot be read stops the prune, since it may name anything."""
    files = (f"runs/{file}" for file in store.names("runs") if _NAMING.fullmatch(file.partition("/")[2]))
    for record in chain((store.read_record(file, FORMAT) or {} for file in files), trained_records(store)):
        yield from (f"trials/{trial['id']}" for trial in record["trials"])
        yield from (f"features/{key}" for keys in record.get("features", {}).values() for key in keys.values())
        if "inputs" in record:
            yield from _inputs_of(store, record)


def _inputs_of(store: Store, results: dict[str, Any]) -> Iterator[str]:
    train, backbones = results["inputs"]["train"], results["inputs"]["backbones"]
    kinds = feature_keys(results["inputs"])
    yield f"splits/{train}"
    for name, entry in backbones.items():
        yield f"backbones/{entry['backbone']['weights_digest']}"
        yield from (f"features/{key}" for key in kinds[name].values())
    for config in (TrialConfig(**trial["config"]) for trial in results["trials"]):
        features = {role: kinds[config.vision][kind] for role, kind in config.kinds.items()}
        yield Lookup(store, train, features, config.search).folder
