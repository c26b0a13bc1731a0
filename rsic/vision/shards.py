"""Shards: immutable files with the features of a few images, and reading a dataset's rows from them.

A collection has the shards of one backbone, kind and preprocessing, for any dataset. Each shard has an index, which
lists its images by digest, with a checksum for each. A manifest maps the rows of one dataset to those shards.
"""

import io
import math
import mmap
import os
import resource
import time
import zlib
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from rsic.errors import describe
from rsic.store import Bucket, Damaged, Json, Store, StoreError, cache_folder, key_of
from rsic.store.base import read_ahead

FORMAT = 1
REQUESTS_AT_ONCE = 16
MOST_MAPPED = 4096
"""Shards that one process keeps mapped. Each holds a file descriptor, so a low limit on open files lowers this."""

LARGE_BYTES = 32 * 1024**2
_FLAGS_SECONDS = 24 * 3600
_WHOLE_SHARDS_AT_ONCE = 4

_mapped: WeakSet[mmap.mmap] = WeakSet()


class Location(NamedTuple):
    shard: str
    offset: int
    """In bytes, from the start of the file."""
    checksum: int
    """The CRC-32 of the features."""
    shape: list[int]


@dataclass(frozen=True)
class Collection:
    store: Store
    key: str

    @property
    def folder(self) -> str:
        return f"shards/{self.key}"

    def file(self, shard: str) -> str:
        return f"{self.folder}/{shard}.npy"

    def index_file(self, shard: str) -> str:
        return f"{self.folder}/index/{shard}.json"

    def shards(self) -> set[str]:
        return {name.removesuffix(".npy") for name in self.store.files(self.folder) if name.endswith(".npy")}

    def write(self, digests: Sequence[str], values: NDArray[np.float32]) -> None:
        """A shard is named after its contents, so a retry or a concurrent run never replaces it with other values."""
        values = np.ascontiguousarray(values, "<f4")
        np.save(buffer := io.BytesIO(), values, allow_pickle=False)
        index = {"format": FORMAT, "images": list(digests), "checksums": [zlib.crc32(row.data) for row in values]}
        index |= {"shape": values.shape[1:], "offset": buffer.tell() - values.nbytes}
        self.store.write(self.file(shard := key_of(index)), buffer.getvalue())
        self.store.write_json(self.index_file(shard), index)

    def locate(self, digests: Iterable[str]) -> dict[str, Location]:
        """Find those of these images that are stored. This reads the index of every shard."""
        wanted, shards, found = set(digests), sorted(self.shards()), {}
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            for shard, index in zip(shards, read_ahead(pool, self._index, shards, REQUESTS_AT_ONCE), strict=True):
                for row, digest in enumerate(index["images"] if index else ()):
                    if digest in wanted:
                        offset = index["offset"] + row * _bytes_of(index["shape"])
                        found[digest] = Location(shard, offset, index["checksums"][row], index["shape"])
        return found

    def find(self, digests: Sequence[str]) -> "Manifest | None":
        """Where these images are, or None if none is stored. The position of an absent image's shard is -1."""
        if not (found := self.locate(digests)):
            return None
        numbers = {shard: number for number, shard in enumerate(dict.fromkeys(each.shard for each in found.values()))}
        places = ((numbers[at.shard], at.offset, at.checksum) if at else (-1, 0, 0) for at in map(found.get, digests))
        rows = np.fromiter(chain.from_iterable(places), np.int64).reshape(-1, 3)
        return Manifest(self, next(iter(found.values())).shape, list(numbers), rows)

    def manifest(self, digests: Sequence[str]) -> Json:
        if not (found := self.find(digests)) or not all(found.is_stored):
            folder = self.store.address(self.folder)
            raise StoreError(f"files in {folder} were deleted during extraction. Run the same command again.")
        return {"collection": self.key, "shape": found.shape, "shards": found.shards, "rows": found.rows.T.tolist()}

    def check(self, shard: str) -> bool:
        """Read a whole shard, and raise `Damaged` if a row differs from its index. False if it has no index."""
        if not (index := self._index(shard)):
            return False
        data, size = memoryview(self.store.read(self.file(shard))), _bytes_of(index["shape"])
        starts = range(index["offset"], index["offset"] + size * len(index["images"]), size)
        if [zlib.crc32(data[start : start + size]) for start in starts] != index["checksums"]:
            raise unreadable(self.store, self.file(shard))
        return True

    def check_index(self, shard: str) -> bool:
        if not self._index(shard) and self.store.exists(self.index_file(shard)):
            raise self.store.damaged(self.index_file(shard), "it does not match its name")
        return True

    def damaged_shards(self) -> list[str]:
        def damage(shard: str) -> str | None:
            try:
                with suppress(FileNotFoundError):
                    self.check(shard)
            except Damaged as error:
                return error.name
            return None

        with ThreadPoolExecutor(_WHOLE_SHARDS_AT_ONCE) as pool:
            return list(filter(None, read_ahead(pool, damage, sorted(self.shards()), _WHOLE_SHARDS_AT_ONCE)))

    def _index(self, shard: str) -> Json:
        """Empty if it is absent or altered. The shard's images are then extracted again."""
        with suppress(Damaged):
            if (index := self.store.read_record(self.index_file(shard), FORMAT)) and key_of(index) == shard:
                return index
        return {}


@dataclass(frozen=True)
class Manifest:
    collection: Collection
    shape: list[int]
    """Of one image's features."""
    shards: list[str]
    rows: NDArray[np.int64]
    """[images, 3]: each image's position in `shards`, its offset and its checksum."""

    @property
    def is_stored(self) -> bytes:
        """A flag for each image."""
        return (self.rows[:, 0] >= 0).tobytes()

    def has_every_shard(self) -> bool:
        return self.collection.shards().issuperset(self.shards)


class ShardedArray:
    """A dataset's features, [images, ...]. Indexing it by rows copies only those rows into a NumPy array.

    The processes of a node share the files through the page cache. Opening reads no shard: a row is compared with its
    checksum when it is first read.
    """

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self.shape = (len(manifest.rows), *manifest.shape)
        self._manifest, self._store, self._row_bytes = manifest, store, _bytes_of(manifest.shape)
        self._numbers, self._is_verified = np.arange(len(self)), _checked_rows(store, manifest)
        self._paths: dict[int, str] = {}
        self._maps: dict[int, memoryview] = {}
        self._most_mapped = min(MOST_MAPPED, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.float32]:
        return np.asarray(self[:], dtype)

    def __getitem__(self, index: Any) -> NDArray[np.float32]:
        rows, size = self._numbers[index], self._row_bytes
        shards, offsets, checksums = self._manifest.rows[rows.ravel()].T.tolist()
        if isinstance(self._store, Bucket) and (unfetched := set(shards).difference(self._paths)):
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                list(read_ahead(pool, self._path, unfetched, REQUESTS_AT_ONCE))
        values = np.empty((*rows.shape, *self.shape[1:]), np.float32)
        target = values.reshape(-1).view(np.uint8).data
        for position, (row, shard, offset) in enumerate(zip(rows.ravel().tolist(), shards, offsets, strict=True)):
            data = self._read(shard, offset)
            if len(data) < size or not self._is_verified[row]:
                data, self._is_verified[row] = self._verified(data, shard, offset, checksums[position]), True
            target[position * size : (position + 1) * size] = data
        return values

    def _read(self, shard: int, offset: int) -> bytes | memoryview:
        """One row, or fewer bytes if the file is truncated or absent."""
        if (mapped := self._maps.get(shard)) is None:
            try:
                with open(self._path(shard), "rb", buffering=0) as file:  # noqa: PTH123  # Path.open is slower
                    if len(_mapped) >= self._most_mapped:
                        return os.pread(file.fileno(), self._row_bytes, offset)
                    _mapped.add(contents := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            except (FileNotFoundError, ValueError):  # an empty file cannot be mapped
                return b""
            except OSError as error:
                raise StoreError(f"cannot read {self._store.address(self._file(shard))}: {describe(error)}") from error
            mapped = self._maps[shard] = memoryview(contents)
        return mapped[offset : offset + self._row_bytes]

    def _verified(self, data: bytes | memoryview, shard: int, offset: int, checksum: int) -> bytes | memoryview:
        if zlib.crc32(data) != checksum:  # the damage may be only in this node's copy
            self._store.discard_copy(self._file(shard))
            self._paths.pop(shard, None)
            self._maps.pop(shard, None)
            if zlib.crc32(data := self._read(shard, offset)) != checksum:
                raise unreadable(self._store, self._file(shard))
        return data

    def _path(self, shard: int) -> str:
        if shard not in self._paths:
            try:
                self._paths[shard] = str(self._store.local(self._file(shard)))
            except FileNotFoundError:
                raise unreadable(self._store, self._file(shard)) from None
        return self._paths[shard]

    def _file(self, shard: int) -> str:
        return self._manifest.collection.file(self._manifest.shards[shard])


def unreadable(store: Store, file: str) -> Damaged:
    return store.damaged(file, "it is cut off, or its values have changed" if store.exists(file) else None)


def _checked_rows(store: Store, manifest: Manifest) -> bytearray | mmap.mmap:
    """A flag for each row. Those of large features are in a file, so that a run checks a row once on each node."""
    rows, flags = len(manifest.rows), cache_folder("checked")
    if rows * _bytes_of(manifest.shape) >= LARGE_BYTES:
        name = key_of(store.opening, manifest.shards, zlib.crc32(manifest.rows.tobytes()))
        with suppress(StoreError, OSError):  # each process then checks for itself
            if not flags.exists(name):
                for old in (each for each in flags.files("") if time.time() - flags.modified(each) > _FLAGS_SECONDS):
                    flags.delete(old)
                flags.create(name, bytes(rows))
            with flags.local(name).open("r+b") as file:
                return mmap.mmap(file.fileno(), rows)
    return bytearray(rows)


def _bytes_of(shape: Sequence[int]) -> int:
    return 4 * math.prod(shape)
