"""A folder or an S3 bucket behind one interface. A write is whole or absent."""

import hashlib
import io
import json
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from rsic.errors import InputError, RsicError, describe

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

DEFAULT_STORE = "rsic-store"


class StoreError(RsicError):
    """A read or a write failed, for a reason other than an absent file."""


def key_of(*parts: object) -> str:
    """The name of a result, from all that it depends on."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


class Store(ABC):
    """Files named by relative paths with forward slashes. Reading an absent one raises FileNotFoundError."""

    @abstractmethod
    def address(self, name: str = "") -> str:
        """Where a file lies, as a user would write it."""

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def upload(self, name: str, source: BinaryIO) -> None: ...

    @abstractmethod
    def size(self, name: str) -> int | None:
        """A file's length in bytes, or None if it is absent."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """Every file below a folder, relative to that folder."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    @abstractmethod
    def local(self, name: str) -> Path:
        """The file on this machine's disk, for memory mapping. Only for names whose content never changes."""

    def exists(self, name: str) -> bool:
        return self.size(name) is not None

    def write(self, name: str, data: bytes) -> None:
        self.upload(name, io.BytesIO(data))

    def write_json(self, name: str, record: object) -> None:
        self.write(name, json.dumps(record, indent=1, allow_nan=False).encode())

    def read_record(self, name: str, version: int) -> dict[str, Any] | None:
        """A JSON object of ours whose `format` is `version`, or None if it is absent."""
        try:
            record = json.loads(self.read(name))
            found = record["format"]
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.address(name)} is damaged ({describe(error)}). Restore or delete it.") from error
        if found != version:
            raise InputError(f"{self.address(name)} has format {found}, and this rsic reads {version}. Upgrade rsic.")
        return record

    def check_writable(self) -> None:
        probe = f"probe-{uuid.uuid4().hex}"
        try:
            self.write(probe, b"")
            self.delete(probe)
        except StoreError as error:
            raise InputError(
                f"the store {self.address()} cannot be written: {describe(error.__cause__ or error)}\n"
                "Give --store a writable folder, or an existing bucket that your AWS credentials may write."
            ) from error


@dataclass(frozen=True)
class Folder(Store):
    root: Path

    def address(self, name: str = "") -> str:
        return str(self.root / name)

    def read(self, name: str) -> bytes:
        with self._explained(name):
            return (self.root / name).read_bytes()

    def upload(self, name: str, source: BinaryIO) -> None:
        target = self.root / name
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("wb") as file:
                    shutil.copyfileobj(source, file)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"cannot write {target}: {describe(error)}") from error

    def size(self, name: str) -> int | None:
        path = self.root / name
        with self._explained(name):
            return path.stat().st_size if path.is_file() else None

    def names(self, folder: str) -> list[str]:
        top = self.root / folder
        files = (path for path in top.rglob("*") if path.is_file() and path.suffix != ".partial")
        return sorted(path.relative_to(top).as_posix() for path in files)

    def delete(self, name: str) -> None:
        with self._explained(name):
            (self.root / name).unlink(missing_ok=True)

    def local(self, name: str) -> Path:
        return self.root / name

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(self.address(name)) from None
        except OSError as error:
            raise StoreError(f"cannot use {self.address(name)}: {describe(error)}") from error


@cache
def _s3(endpoint: str | None) -> "S3Client":
    import boto3

    return boto3.Session().client("s3", endpoint_url=endpoint)


@dataclass(frozen=True)
class Bucket(Store):
    """Holds no credentials, so it can be sent to workers: each process finds its own in the AWS chain."""

    bucket: str
    prefix: str
    endpoint: str | None

    def address(self, name: str = "") -> str:
        return f"s3://{self.bucket}/{self._key(name)}"

    def read(self, name: str) -> bytes:
        with self._client(name) as s3:
            return s3.get_object(Bucket=self.bucket, Key=self._key(name))["Body"].read()

    def upload(self, name: str, source: BinaryIO) -> None:
        with self._client(name) as s3:
            s3.upload_fileobj(source, self.bucket, self._key(name))

    def size(self, name: str) -> int | None:
        try:
            with self._client(name) as s3:
                return s3.head_object(Bucket=self.bucket, Key=self._key(name))["ContentLength"]
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        top = f"{self._key(folder)}/".lstrip("/")
        with self._client(folder) as s3:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=top)
            return sorted(item["Key"].removeprefix(top) for page in pages for item in page.get("Contents", []))

    def delete(self, name: str) -> None:
        with self._client(name) as s3:
            s3.delete_object(Bucket=self.bucket, Key=self._key(name))

    def local(self, name: str) -> Path:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        copies = Folder(caches / "rsic" / key_of(self.endpoint, self.bucket, self.prefix))
        if not copies.exists(name):
            with self._client(name) as s3:
                body: Any = s3.get_object(Bucket=self.bucket, Key=self._key(name))["Body"]
                copies.upload(name, body)
        return copies.local(name)

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}".strip("/")

    @contextmanager
    def _client(self, name: str) -> Iterator["S3Client"]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _s3(self.endpoint)
        except (BotoCoreError, ClientError, ValueError) as error:
            if isinstance(error, ClientError) and error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                raise FileNotFoundError(self.address(name)) from None
            raise StoreError(f"cannot use {self.address(name)}: {describe(error)}") from error


def open_store(address: str | os.PathLike[str]) -> Store:
    """Open a folder or `s3://BUCKET/PREFIX`. Nothing is created until the first write."""
    scheme, is_url, rest = str(address).partition("://")
    if not is_url:
        return Folder(Path(address).expanduser().resolve())
    bucket, _, prefix = rest.partition("/")
    if scheme.lower() != "s3" or not bucket or set(bucket) & set("@:") or "?" in rest:
        # The address is not repeated: it may hold a secret.
        raise InputError(
            f"this {scheme}:// address is not supported. Give a folder or s3://BUCKET/PREFIX; "
            "credentials and AWS_ENDPOINT_URL go in the environment."
        )
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return Bucket(bucket, prefix.strip("/"), endpoint)
