"""`rsic upload` and `rsic fetch`: putting a dataset and a spec's weights where a cluster can read them."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rsic.admin.dataset_files import used_files
from rsic.errors import InputError, Note, count, listing, log_note, some
from rsic.evaluation.repair import repairing
from rsic.pretrained.files import BaseModelRequest, checked_path
from rsic.progress import Progress
from rsic.spec.loading import Overrides, SpecLike, load_specs
from rsic.store import DEFAULT_STORE, Entry, Store, StrPath, open_store
from rsic.store.base import read_ahead
from rsic.store.bucket import ONE_PART_BYTES
from rsic.store.runs import DATASETS, open_run_store
from rsic.sweep.base_models import obtain_base_models
from rsic.sweep.feature_plan import obtain_backbones, request_backbones

THREADS = 16


def upload(
    folder: StrPath,
    destination: str | None = None,
    store: StrPath = DEFAULT_STORE,
    *,
    replace: bool = False,
    include: Sequence[str] = (),
    note: Note = log_note,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Upload a dataset, by default to `STORE/datasets/`. Returns its `address`, and the counts `sent` and `unchanged`.

    Only files that a dataset uses are sent. `include` names more files within `folder`, or subfolders of more images.
    """
    source = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100  # a link keeps its own name
    if not source.is_dir():
        raise InputError(
            f"{folder} is not a folder on this machine. Pass the one that holds the captions and the images."
        )
    target = open_store(destination or open_run_store(store).address(f"{DATASETS}/{source.name}"))
    if Path(target.address()).is_relative_to(source.resolve()):
        raise InputError(f"{target.address()} is inside {folder}. Choose another destination.")
    hidden: list[str] = []
    files = dict(_files(source, source, hidden, above=()))
    if hidden:
        note(f"left out hidden files: {some(hidden, 5)}.")
    if not files:
        raise InputError(f"{folder} holds no files. Pass the folder that holds the captions and the images.")
    captions, others = used_files(source, files, include, note)
    files = {name: path for name, path in files.items() if name in captions or name in others}
    target.check_writable()

    progress = progress or Progress()
    existing = target.entries("")
    with ThreadPoolExecutor(THREADS) as pool:
        present = [name for name in files if name in existing]
        are_same = read_ahead(
            pool, lambda name: _is_same(files[name], target, name, existing[name]), present, 4 * THREADS
        )
        differing = [name for name, is_same in zip(present, are_same, strict=True) if not is_same]
        if differing and not replace:
            raise InputError(
                f"{target.address()} already has different contents in {count(len(differing), 'file')}. "
                f"Pass --replace to overwrite, or choose another destination.{listing(differing)}"
            )
        wanted, sent = [*differing, *(name for name in files if name not in existing)], 0
        # The caption file goes last, so an interrupted upload never looks like a complete dataset.
        for is_last in (False, True):
            names = [name for name in wanted if is_last == (name in captions)]
            for _ in read_ahead(pool, lambda name: _send(files[name], target, name), names, 4 * THREADS):
                progress.counted("Uploading", "files", sent := sent + 1, len(wanted))
    if extra := sorted(existing.keys() - files.keys()):
        note(f"kept files that exist only at the destination: {some(extra, 5)}.")
    return {"address": target.address(), "sent": sent, "unchanged": len(files) - sent}


def _files(folder: Path, top: Path, hidden: list[str], above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    """Every file that is not hidden. Symbolic links are followed, because datasets often use them."""
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} is a link to a folder above it. Remove it.")
    if not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"{folder} cannot be read. Check its permissions.")
    for path in sorted(folder.iterdir()):
        name = path.relative_to(top).as_posix()
        if path.name.startswith("."):
            hidden.append(name)
        elif path.is_dir():
            yield from _files(path, top, hidden, (*above, real))
        elif name != name.encode(errors="replace").decode():
            raise InputError(f"the name of {path} is not UTF-8. Rename it.")
        elif path.is_file() and os.access(path, os.R_OK):
            yield name, path
        else:
            raise InputError(f"{path} is a broken link, or cannot be read. Repair or remove it.")


def _is_same(path: Path, target: Store, name: str, entry: Entry) -> bool:
    if entry.size != path.stat().st_size:
        return False
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    # The ETag is not an MD5 for a file that was sent in parts, or encrypted with KMS.
    return digest == entry.tag or digest == hashlib.md5(target.read(name), usedforsecurity=False).hexdigest()


def _send(path: Path, target: Store, name: str) -> None:
    if path.stat().st_size <= ONE_PART_BYTES:
        target.write(name, path.read_bytes())
        return
    with path.open("rb") as file:
        target.upload(name, file)


def fetch(
    spec: SpecLike,
    store: StrPath = DEFAULT_STORE,
    overrides: Overrides = None,
    *,
    progress: Progress | None = None,
) -> dict[str, str]:
    """Download backbones and pretrained models to the store, so a run needs no internet. Returns their addresses."""
    checked, opened = next(iter(load_specs(spec, overrides).values())), open_run_store(store)
    trials = [] if checked.init_from else checked.trials()  # a saved model has its own weights
    requests = request_backbones(checked, trials)
    opened.check_writable()
    shown = progress or Progress()

    def fetched(_: str) -> dict[str, str]:
        backbones = obtain_backbones(checked, requests, opened, shown, dry_run=False)
        for backbone in backbones.values():
            for part in backbone.files:
                backbone.read(opened, part)
        found = {name: opened.address(backbone.weights_file) for name, backbone in backbones.items()}
        bases = obtain_base_models(trials, opened, shown)
        if checked.bertscore:
            encoder = BaseModelRequest(checked.bertscore, "bertscore")
            bases[encoder.name] = encoder.stored(opened) or encoder.fetch(opened)
        for name, base in bases.items():
            for file in base.files:
                checked_path(opened, file)
            found[name] = opened.address(next(file for file in base.files if file.endswith(".safetensors")))
        return found

    return repairing(opened, shown.note, fetched)
