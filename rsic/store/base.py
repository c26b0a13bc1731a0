"""The interface of a store. Every write is atomic."""

import hashlib
import io
import json
import os
import re
import uuid
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from rsic.errors import InputError, RsicError, describe
from rsic.store.shapes import Shape, check_shape

Json = dict[str, Any]
StrPath = str | os.PathLike[str]

DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, RecursionError)
"""What code raises when a file's contents are not as they were written."""

_PROBE = re.compile(r"probe-[0-9a-f]{32}")
_RECOMPUTABLE = re.compile(
    r"(?:trials|features|shards|backbones|indexes|splits|audits|baselines|scores)/"
    r"|runs/[^/]+/(?:results|status|audit|examples|splits)\.json$"
)

T = TypeVar("T")
U = TypeVar("U")


class StoreError(RsicError):
    """A read or a write failed, for a reason other than an absent file."""


class StoreAway(StoreError):
    """The server did not answer in time, so requests for other files would fail too."""


class DiskFull(StoreError):
    """The disk is full, or the user's quota is used up."""


class Damaged(StoreError, InputError):
    """A stored file is not what was written, or is missing although a record names it. See `Store.damaged`."""

    store: str
    name: str
    file: str
    problem: str
    advice: str

    @property
    def summary(self) -> str:
        return f"{self.file} {self.problem}"


class CannotLock(StoreError):
    """The store cannot create a file exclusively. The message is only the reason, not a full sentence."""


def key_of(*parts: object) -> str:
    """The key of a result: a hash of everything that it depends on."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def with_checksum(record: Json) -> Json:
    return record | {"checksum": key_of(record)}


def check_sum(record: Json) -> None:
    """Take the checksum out of a record, and raise ValueError if it is wrong. rsic 0.1.0 wrote none."""
    if "checksum" in record and record.pop("checksum") != key_of(record):
        raise ValueError("its checksum is wrong")


def is_recomputable(name: str) -> bool:
    """Whether a run that needs this file of a store computes it again if it is absent."""
    return bool(_RECOMPUTABLE.match(name))


@dataclass(frozen=True)
class Entry:
    size: int
    tag: str | None = None
    """S3's ETag. It changes with the content, and is often its MD5."""


class Store(ABC):
    """Files named by relative paths with forward slashes. Reading an absent one raises FileNotFoundError."""

    opening: str
    """Differs each time that a store is opened. It travels to the workers, and so identifies a run on their node."""

    @property
    def is_remote(self) -> bool:
        """Whether a read mostly waits, so that many should run at once."""
        return False

    @abstractmethod
    def address(self, name: str = "") -> str:
        """A file's path or URL, as a user would write it."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """Open a large file to read parts of it."""

    def open_for_seeking(self, name: str) -> BinaryIO:
        """The same for small parts that lie far apart, so that little is read ahead."""
        return self.open(name)

    @abstractmethod
    def upload(self, name: str, source: BinaryIO) -> None: ...

    @abstractmethod
    def create(self, name: str, data: bytes) -> None:
        """Write a file unless it exists. If `check_lockable` passes, only one of concurrent callers succeeds."""

    @abstractmethod
    def check_lockable(self) -> None:
        """Raise `CannotLock` if `create` is not exclusive."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """A file's length in bytes, or None if it is absent."""

    @abstractmethod
    def revision(self, name: str) -> str:
        """A string that changes when the file does. The file is not read."""

    @abstractmethod
    def modified(self, name: str) -> float:
        """When a file was last written, in seconds since the epoch."""

    @abstractmethod
    def entries(self, folder: str) -> dict[str, Entry]:
        """Every file below a folder, by its name relative to that folder."""

    @abstractmethod
    def files(self, folder: str) -> list[str]:
        """The files directly in a folder."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]:
        """The subfolders directly in a folder."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def local(self, name: str) -> Path:
        """The file on this machine's disk, for memory mapping. Use it only for files that never change."""

    def read_if(self, name: str, admit: Callable[[int], None]) -> bytes:
        """`admit` receives the file's size before the file is read. It may wait, or raise an error."""
        admit(self.size(name) or 0)
        return self.read(name)

    def exists(self, name: str) -> bool:
        return self.size(name) is not None

    def names(self, folder: str) -> list[str]:
        """The files below a folder, without those that are still being written."""
        return sorted(name for name in self.entries(folder) if not name.endswith(".partial"))

    def write(self, name: str, data: bytes) -> None:
        self.upload(name, io.BytesIO(data))

    def grow(self, name: str, data: bytes) -> None:
        """Write a file whose current contents are a prefix of `data`. A folder appends, so `tail -f` works."""
        self.write(name, data)

    def link(self, name: str, source: str) -> None:
        """Give a file a second name, before its first name is deleted."""
        self.write(name, self.read(source))

    def discard_copy(self, name: str) -> None:  # noqa: B027
        """Delete the copy that `local` downloaded. A folder makes no copies."""

    def drop_if_empty(self, folder: str) -> None:  # noqa: B027
        """Remove a folder if it is empty. A bucket has no empty folders."""

    def drop_empty_folders(self, folder: str) -> None:  # noqa: B027
        """The same for a folder and all the folders below it."""

    def write_json(self, name: str, record: object) -> None:
        self.write(name, json.dumps(record, indent=1, allow_nan=False).encode())

    def write_record(self, name: str, record: Json) -> None:
        """With a checksum, for a file that only rsic reads."""
        self.write_json(name, with_checksum(record))

    def read_record(self, name: str, *formats: int, shape: Shape = dict, checks_sum: bool = True) -> Json | None:
        """A JSON object whose `format` is one of `formats`, or None if the file is absent. It may raise `Damaged`."""
        try:
            data = self.read(name)
        except FileNotFoundError:
            return None
        with self.checking(name):
            check_shape(record := json.loads(data), {"format": int})
            if (found := record["format"]) not in formats:
                known = " and ".join(map(str, formats))
                raise InputError(f"{self.address(name)} has format {found}, and this rsic reads {known}. Upgrade rsic.")
            if checks_sum:
                check_sum(record)
            check_shape(record, shape)
        return record

    def cached_record(
        self, name: str, version: int, compute: Callable[[], Json], shape: Shape, dry_run: bool = False
    ) -> Json:
        """Read a record. If it is absent, compute it and, unless this is a dry run, write it."""
        if (record := self.read_record(name, version, shape=shape)) is None:
            record = {"format": version, **compute()}
            if not dry_run:
                self.write_record(name, record)
        return record

    def read_needed(self, name: str) -> bytes:
        """A file that a record names, so that its absence is damage."""
        try:
            return self.read(name)
        except FileNotFoundError:
            raise self.damaged(name, None) from None

    def damaged(self, name: str, how: str | None, advice: str = "") -> Damaged:
        """`how` is None if the file is missing."""
        problem = "is missing" if how is None else f"is damaged ({how})"
        advice = advice or (
            "Run the YAML spec again, which replaces it." if is_recomputable(name) else "Restore or delete it."
        )
        error = Damaged(f"{self.address(name)} {problem}. {advice}")
        vars(error).update(store=self.address(), name=name, file=self.address(name), problem=problem, advice=advice)
        return error

    @contextmanager
    def checking(self, name: str, advice: str = "") -> Iterator[None]:
        """While a file's contents are taken apart, an error means that it is damaged."""
        try:
            yield
        except DAMAGE as error:
            raise self.damaged(name, str(error) if type(error) is ValueError else describe(error), advice) from error

    @contextmanager
    def probe(self) -> Iterator[str]:
        """Write a test file, yield its name, and delete it afterwards."""
        self.write(name := f"probe-{uuid.uuid4().hex}", b"rsic")
        try:
            yield name
        finally:
            self.delete(name)

    def probes(self) -> list[str]:
        """The test files that are in use, or that killed processes left."""
        return list(filter(_PROBE.fullmatch, self.files("")))

    def check_writable(self, option: str = "--store") -> None:
        try:
            with self.probe():
                pass
        except (DiskFull, StoreAway):
            raise
        except StoreError as error:
            raise InputError(
                f"the {option.lstrip('-')} {self.address()} cannot be written: {describe(error.__cause__ or error)}\n"
                f"Give {option} a writable folder, or an existing bucket that your AWS credentials may write."
            ) from error


def read_ahead(pool: Executor, function: Callable[[T], U], items: Iterable[T], most: int) -> Iterator[U]:
    """`pool.map` with the `buffersize` of Python 3.14. Without it, `map` queues every item at once."""
    waiting: deque[Future[U]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) >= most:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()
