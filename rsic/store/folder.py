"""A store in a folder."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from rsic.errors import NO_SPACE, describe
from rsic.store.base import DiskFull, Entry, Store, StoreError


@dataclass(frozen=True)
class Folder(Store):
    root: Path
    opening: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False, kw_only=True)

    def address(self, name: str = "") -> str:
        return str(self.root / name)

    def read(self, name: str) -> bytes:
        with self._translating_errors(name):
            return (self.root / name).read_bytes()

    def open(self, name: str) -> BinaryIO:
        with self._translating_errors(name):
            return (self.root / name).open("rb")

    def upload(self, name: str, source: BinaryIO) -> None:
        with self._staged(name, source) as partial:
            partial.replace(self.root / name)

    def create(self, name: str, data: bytes) -> None:
        with self._staged(name, io.BytesIO(data)) as partial, suppress(FileExistsError):
            (self.root / name).hardlink_to(partial)

    def check_lockable(self) -> None:
        """A hard link never replaces a file, even on NFS."""

    def grow(self, name: str, data: bytes) -> None:
        with self.writing(name), (self.root / name).open("ab") as file:
            file.write(data[file.tell() :])

    def link(self, name: str, source: str) -> None:
        """A hard link needs no space, so a full disk does not stop it."""
        self.delete(name)
        with self.writing(name):
            (self.root / name).hardlink_to(self.root / source)

    def drop_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            (self.root / folder).rmdir()

    def drop_empty_folders(self, folder: str) -> None:
        """A link to a folder is removed, and what it leads to stays."""
        for name in [] if (self.root / folder).is_symlink() else self.folders(folder):
            self.drop_empty_folders(f"{folder}/{name}")
        if (self.root / folder).is_symlink():
            self.delete(folder)
        self.drop_if_empty(folder)

    def size(self, name: str) -> int | None:
        path = self.root / name
        with self._translating_errors(name):
            return path.stat().st_size if path.is_file() else None

    def revision(self, name: str) -> str:
        with self._translating_errors(name):
            status = (self.root / name).stat()
        return f"{status.st_size}-{status.st_mtime_ns}"

    def modified(self, name: str) -> float:
        with self._translating_errors(name):
            return (self.root / name).stat().st_mtime

    def entries(self, folder: str) -> dict[str, Entry]:
        top, found = self.root / folder, {}
        for parent, _, files in os.walk(top):
            within = "".join(f"{part}/" for part in Path(parent).relative_to(top).parts)
            for file in files:
                with suppress(FileNotFoundError):  # another process may have deleted it
                    found[within + file] = Entry(os.stat(f"{parent}/{file}").st_size)  # noqa: PTH116
        return found

    def files(self, folder: str) -> list[str]:
        return sorted(next(os.walk(self.root / folder), ("", [], []))[2])

    def folders(self, folder: str) -> list[str]:
        return sorted(next(os.walk(self.root / folder), ("", [], []))[1])

    def delete(self, name: str) -> None:
        with self._translating_errors(name):
            (self.root / name).unlink(missing_ok=True)

    def local(self, name: str) -> Path:
        return self.root / name

    @contextmanager
    def _staged(self, name: str, source: BinaryIO) -> Iterator[Path]:
        partial = (self.root / name).with_name(f".{uuid.uuid4().hex}.partial")
        with self.writing(name):
            try:
                with partial.open("wb") as file:
                    shutil.copyfileobj(source, file)
                    file.flush()
                    os.fsync(file.fileno())
                yield partial
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        try:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            message = f"cannot write {self.address(name)}: {describe(error)}"
            if error.errno in NO_SPACE:
                raise DiskFull(
                    f"{message}\nFree some space, for example with `rsic prune`, and run the same command."
                ) from error
            raise StoreError(message) from error

    @contextmanager
    def _translating_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(self.address(name)) from None
        except OSError as error:
            raise StoreError(f"cannot use {self.address(name)}: {describe(error)}") from error


def cache_folder(name: str) -> Folder:
    """A cache on this machine, for files that can be downloaded again."""
    return Folder(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rsic" / name)
