"""The interface of a store. A write is whole or absent."""

import hashlib
import io
import json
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

Json = dict[str, Any]

_PROBE = re.compile(r"probe-[0-9a-f]{32}")

T = TypeVar("T")
U = TypeVar("U")


class StoreError(RsicError):
    """A read or a write failed, for a reason other than an absent file."""


class StoreAway(StoreError):
    """The server was waited for in vain, so no other file would fare better."""


class DiskFull(StoreError):
    """Or the user's quota is."""


class CannotLock(StoreError):
    """The store cannot promise that only one of several creates a file. The message is the reason alone."""


def key_of(*parts: object) -> str:
    """The name of a result, from all that it depends on."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Entry:
    size: int
    tag: str | None = None
    """S3's ETag. It changes with the content, and is often its MD5."""


class Store(ABC):
    """Files named by relative paths with forward slashes. Reading an absent one raises FileNotFoundError."""

    @abstractmethod
    def address(self, name: str = "") -> str:
        """Where a file lies, as a user would write it."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """For reading parts of a large file."""

    @abstractmethod
    def upload(self, name: str, source: BinaryIO) -> None: ...

    @abstractmethod
    def create(self, name: str, data: bytes) -> None:
        """Write a file unless it exists. Of several that try at once, one succeeds, if `check_lockable` passes."""

    @abstractmethod
    def check_lockable(self) -> None:
        """Raises `CannotLock`."""

    @abstractmethod
    def size(self, name: str) -> int | None:
        """A file's length in bytes, or None if it is absent."""

    @abstractmethod
    def revision(self, name: str) -> str:
        """A text that changes when the file does. The file is not read."""

    @abstractmethod
    def modified(self, name: str) -> float:
        """When a file was last written, in seconds since the epoch."""

    @abstractmethod
    def entries(self, folder: str) -> dict[str, Entry]:
        """Every file below a folder, by its name relative to that folder."""

    @abstractmethod
    def files(self, folder: str) -> list[str]:
        """Those directly within a folder."""

    @abstractmethod
    def folders(self, folder: str) -> list[str]:
        """Those directly within a folder."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def local(self, name: str) -> Path:
        """The file on this machine's disk, for memory mapping. Only for names whose content never changes."""

    def exists(self, name: str) -> bool:
        return self.size(name) is not None

    def names(self, folder: str) -> list[str]:
        """Of the whole files below a folder."""
        return sorted(name for name in self.entries(folder) if not name.endswith(".partial"))

    def write(self, name: str, data: bytes) -> None:
        self.upload(name, io.BytesIO(data))

    def grow(self, name: str, data: bytes) -> None:
        """Write a file that `data` continues, so that whoever follows it sees the rest."""
        self.write(name, data)

    def link(self, name: str, source: str) -> None:
        """Give a file a second name, for one whose first is about to be deleted."""
        self.write(name, self.read(source))

    def discard_copy(self, name: str) -> None:  # noqa: B027
        """Delete the copy that `local` downloaded. A folder makes no copies."""

    def drop_if_empty(self, folder: str) -> None:  # noqa: B027
        """A bucket has no empty folders."""

    def write_json(self, name: str, record: object) -> None:
        self.write(name, json.dumps(record, indent=1, allow_nan=False).encode())

    def read_record(self, name: str, *formats: int) -> Json | None:
        """A JSON object whose `format` is one of `formats`, or None if the file is absent."""
        try:
            record = json.loads(self.read(name))
            found = record["format"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.address(name)} is damaged ({describe(error)}). Restore or delete it.") from error
        if found not in formats:
            known = " and ".join(map(str, formats))
            raise InputError(f"{self.address(name)} has format {found}, and this rsic reads {known}. Upgrade rsic.")
        return record

    @contextmanager
    def probe(self) -> Iterator[str]:
        """The name of a file that exists for as long as the block lasts."""
        self.write(name := f"probe-{uuid.uuid4().hex}", b"rsic")
        try:
            yield name
        finally:
            self.delete(name)

    def probes(self) -> list[str]:
        """Those in use, and those that killed processes left."""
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
    """`pool.map` with the `buffersize` that Python 3.14 gives it: the plain one queues every item at once."""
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
