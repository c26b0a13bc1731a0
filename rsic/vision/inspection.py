"""Reading a dataset's image files before extraction: their digests, their kinds, and their fingerprints.

For a large or remote dataset, workers do the reading. They learn everything from one fetch of a remote file, and leave
the fingerprints in the store, so the driver receives only a digest for each image.
"""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from rsic.store import Store, StoreError, key_of
from rsic.store.tensors import read_tensors, write_tensors
from rsic.vision.duplicates import NO_FINGERPRINTS, Fingerprints
from rsic.vision.features import ImageRows
from rsic.vision.images import UnusableImages, checked_digest, deep_values, is_rgb
from rsic.vision.readers import READERS, computing_readers, inspect_files
from rsic.vision.rendering import BadImage, Rendering
from rsic.workers import HERE, Workers

# Increase it with any change to what `Fingerprints` holds or links.
FORMAT = 1
PARTS = "audits/parts"
"""Fingerprints that wait to be joined. A run deletes its own, and `rsic prune` those of a killed run."""


def fingerprints_file(digests: Sequence[str], rendering: Rendering) -> str:
    """The key leaves out the stretch, which is fitted after the splits are made."""
    return f"audits/pictures-{key_of(FORMAT, digests, *rendering.unstretched.key)}.safetensors"


def read_fingerprints(store: Store, file: str) -> Fingerprints | None:
    return load_fingerprints(store, file) if store.exists(file) else None


def load_fingerprints(store: Store, file: str) -> Fingerprints:
    return Fingerprints(**safetensors.numpy.load(read_tensors(store, file)))


def write_fingerprints(store: Store, file: str, fingerprints: Fingerprints) -> None:
    write_tensors(store, file, safetensors.numpy.save(vars(fingerprints), {"format": str(FORMAT)}))


class Facts(NamedTuple):
    """None is a fact that is not known yet."""

    digest: str
    is_rgb: bool | None = None
    is_deep: bool | None = None


class Part(NamedTuple):
    """The fingerprints of some images, or the file that holds them."""

    digests: list[str]
    fingerprints: Fingerprints | str


class Inspector(ExitStack):
    """It reads the files of one dataset, and remembers what it has found."""

    def __init__(self, store: Store, workers: Workers = HERE) -> None:
        super().__init__()
        self._store, self._candidates, self.workers = store, workers, HERE
        self._found: dict[str, Facts | BadImage] = {}
        self._parts: dict[str, list[Part]] = {}
        self._folder = f"{PARTS}/{uuid.uuid4().hex}"
        self._has_chosen = False

    def choose_workers(self, files: Store, names: Sequence[str]) -> None:
        if not self._has_chosen:
            self.workers, self._has_chosen = self._candidates.for_images(files, names), True
            self.callback(self.forget)

    def forget(self) -> None:
        self._found.clear()
        self._parts.clear()
        if not self._outbox:
            return
        with suppress(StoreError):
            for name in self._store.files(self._folder):
                self._store.delete(f"{self._folder}/{name}")
            for folder in (self._folder, PARTS):
                self._store.drop_if_empty(folder)

    def digests(self, files: Store, names: Sequence[str], rendering: Rendering) -> list[str | BadImage]:
        """A local file is read again for its fingerprints, because a rerun finds them stored and only hashes it."""
        unknown = [name for name in dict.fromkeys(names) if name not in self._found]
        guess = _likeliest(rendering) if files.is_remote else None
        read = partial(_first_read, files, rendering, guess, self._outbox)
        for found, part in self.workers.map("Checking the images", read, unknown):
            self._found |= found
            if guess:
                self._parts.setdefault(_pixels_key(guess), []).append(part)
        return [each.digest if isinstance(each := self._found[name], Facts) else each for name in names]

    def are_rgb(self, rows: ImageRows) -> set[bool]:
        known = {name: self._fact(name, "is_rgb") for name in rows.names}
        unknown = [(name, digest) for name, digest in zip(rows.names, rows.digests, strict=True) if known[name] is None]
        read = partial(_read_again, rows.files, is_rgb)
        found = (each for part in self.workers.map("Checking the images' bands", read, unknown) for each in part)
        return {each for each in (*known.values(), *found) if isinstance(each, bool)}

    def may_be_deep(self, name: str) -> bool:
        return self._fact(name, "is_deep") is not False

    def fingerprints(self, rows: ImageRows, file: str | None) -> Fingerprints | None:
        """Write them to `file` or, without one, return them. Every image is decoded, so a damaged one is refused."""
        rendering = rows.rendering.unstretched
        parts = self._parts.setdefault(_pixels_key(rendering), [])
        known = {digest for part in parts for digest in part.digests}
        unknown = [(name, digest) for name, digest in zip(rows.names, rows.digests, strict=True) if digest not in known]
        problems: dict[str, str] = {}
        for part, own in self.workers.map(
            "Decoding the images", partial(_fingerprinted, rows.files, rendering, self._outbox), unknown
        ):
            parts.append(part)
            problems |= own
        if problems:
            raise UnusableImages(rows.files, problems)
        return self.workers.call(_joined, self._store, parts, rows.digests, file)

    def _fact(self, name: str, fact: str) -> bool | None:
        return getattr(self._found.get(name), fact, None)

    @property
    def _outbox(self) -> tuple[Store, str] | None:
        return None if self.workers.is_here else (self._store, self._folder)


def _likeliest(rendering: Rendering) -> Rendering:
    """Three bands reorder RGB files only if all the files are RGB, which is not known before all are read."""
    return replace(rendering.unstretched, reorders_rgb=len(rendering.bands) == 3 and max(rendering.bands) <= 3)


def _pixels_key(rendering: Rendering) -> str:
    return repr(replace(rendering, has_rgb=False))


def _first_read(
    files: Store, rendering: Rendering, guess: Rendering | None, outbox: tuple[Store, str] | None, names: list[str]
) -> tuple[dict[str, Facts | BadImage], Part]:
    def inspect(data: bytes) -> tuple[Facts, Fingerprints | None]:
        digest = checked_digest(rendering, data)
        if guess:
            with suppress(BadImage):  # the fault may be the guess. If not, `fingerprints` reports it
                kinds = is_rgb(data) if rendering.bands else None, deep_values(data, guess, 1) is not None
                return Facts(digest, *kinds), Fingerprints.of_file(guess, data)
        return Facts(digest), None

    found = inspect_files(files, names, inspect, computing_readers([files]) if outbox else READERS)
    facts = {name: each if isinstance(each, BadImage) else each[0] for name, each in zip(names, found, strict=True)}
    decoded = {each[0].digest: each[1] for each in found if not isinstance(each, BadImage) and each[1]}
    return facts, _part(decoded, outbox)


def _read_again(files: Store, inspect: Any, images: list[tuple[str, str]]) -> list[Any]:
    rows = ImageRows(files, [name for name, _ in images], [digest for _, digest in images])
    return rows.inspect(range(len(images)), inspect)


def _fingerprinted(
    files: Store, rendering: Rendering, outbox: tuple[Store, str] | None, images: list[tuple[str, str]]
) -> tuple[Part, dict[str, str]]:
    found = list(zip(images, _read_again(files, partial(Fingerprints.of_file, rendering), images), strict=True))
    problems = {name: str(each) for (name, _), each in found if isinstance(each, BadImage)}
    return _part({digest: each for (name, digest), each in found if name not in problems}, outbox), problems


def _part(by_digest: Mapping[str, Fingerprints], outbox: tuple[Store, str] | None) -> Part:
    fingerprints = Fingerprints.joined([NO_FINGERPRINTS, *by_digest.values()])
    if not (outbox and by_digest):
        return Part(list(by_digest), fingerprints)
    store, folder = outbox
    write_fingerprints(store, file := f"{folder}/{uuid.uuid4().hex}.safetensors", fingerprints)
    return Part(list(by_digest), file)


def _joined(store: Store, parts: list[Part], digests: list[str], file: str | None) -> Fingerprints | None:
    row_of = {digest: row for row, digest in enumerate(digests)}
    joined = {name: np.empty((len(digests), *a.shape[1:]), a.dtype) for name, a in vars(NO_FINGERPRINTS).items()}
    for own, held in parts:
        arrays = vars(load_fingerprints(store, held) if isinstance(held, str) else held)
        rows = np.array([row_of.get(digest, -1) for digest in own], np.int64)
        for name, array in joined.items():
            array[rows[rows >= 0]] = arrays[name][rows >= 0]
    if not file:
        return Fingerprints(**joined)
    write_fingerprints(store, file, Fingerprints(**joined))
    return None
