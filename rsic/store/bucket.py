"""A store in an S3 bucket."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from rsic.errors import InputError, describe
from rsic.store.base import Entry, Store, StoreAway, StoreError, key_of
from rsic.store.folder import Folder, cache_folder

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

S3_PATIENCE_SECONDS = 120
ONE_PART_BYTES = 8 * 1024**2

_READ_AHEAD_BYTES = 1024**2
_S3_PAUSE_SECONDS = 2
_REFUSALS = {"403", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "NoSuchBucket"}
_REFUSALS |= {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError"}


class _Refused(StoreError, InputError):
    """The address or the credentials are wrong."""


@cache
def _s3(endpoint: str | None) -> "S3Client":
    client = _impatient_s3(endpoint)
    client.meta.events.register("needs-retry.s3", _Patience())
    return client


def _impatient_s3(endpoint: str | None) -> "S3Client":
    import boto3
    from botocore.config import Config

    config = Config(connect_timeout=5, max_pool_connections=64, retries={"mode": "standard"})
    return boto3.Session().client("s3", endpoint_url=endpoint, config=config)


class _Patience:
    """boto3's own retries are spent within seconds, and no setting bounds them by time.

    The time is shared by a process's requests, so a run that gives up does not wait again for each of its last writes.
    """

    def __init__(self) -> None:
        self._away_since: float | None = None

    def __call__(self, attempts: int, response: Any, caught_exception: Exception | None, **_: object) -> Any:
        if not (_is_no_answer(caught_exception) or (response and response[0].status_code in (500, 502, 503, 504))):
            self._away_since = None
            return None
        since = self._away_since = self._away_since or time.monotonic()
        waited = max(time.monotonic() - since, attempts * _S3_PAUSE_SECONDS)
        return _S3_PAUSE_SECONDS if waited <= S3_PATIENCE_SECONDS else None


def _is_no_answer(error: BaseException | None) -> bool:
    from botocore import exceptions

    return isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError)


@cache
def greet(endpoint: str | None, bucket: str) -> None:
    """A server that has never answered is likelier mistyped than away, so it is not waited for."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        _impatient_s3(endpoint).head_bucket(Bucket=bucket)
    except (BotoCoreError, ClientError, ValueError) as error:
        if _is_no_answer(error):
            raise InputError(
                f"the S3 server of s3://{bucket} does not answer ({type(error).__name__}). "
                "Check the network and AWS_ENDPOINT_URL."
            ) from error


@dataclass(frozen=True)
class Bucket(Store):
    """Holds no credentials, so it can be sent to workers: each process finds its own in the AWS chain."""

    bucket: str
    prefix: str
    endpoint: str | None

    def address(self, name: str = "") -> str:
        return f"s3://{self.bucket}/{self._key(name)}"

    def read(self, name: str, **part: Any) -> bytes:
        from botocore.exceptions import BotoCoreError

        with self._client(name) as s3:
            body = s3.get_object(Bucket=self.bucket, Key=self._key(name), **part)["Body"]
            with suppress(BotoCoreError):  # boto3 retries a request, but not a body that breaks off
                return body.read()
            return s3.get_object(Bucket=self.bucket, Key=self._key(name), **part)["Body"].read()

    def open(self, name: str) -> BinaryIO:
        if (size := self.size(name)) is None:
            raise FileNotFoundError(self.address(name))
        return io.BufferedReader(_Ranges(self, name, size), _READ_AHEAD_BYTES)

    def write(self, name: str, data: bytes) -> None:
        if len(data) > ONE_PART_BYTES:
            super().write(name, data)
            return
        with self._client(name) as s3:
            s3.put_object(Bucket=self.bucket, Key=self._key(name), Body=data)

    def upload(self, name: str, source: BinaryIO) -> None:
        with self._client(name) as s3:
            s3.upload_fileobj(source, self.bucket, self._key(name))

    def create(self, name: str, data: bytes) -> None:
        with self._client(name) as s3:
            try:
                s3.put_object(Bucket=self.bucket, Key=self._key(name), Body=data, IfNoneMatch="*")
            except s3.exceptions.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (409, 412):
                    raise

    def size(self, name: str) -> int | None:
        try:
            with self._client(name) as s3:
                return s3.head_object(Bucket=self.bucket, Key=self._key(name))["ContentLength"]
        except FileNotFoundError:
            return None

    def revision(self, name: str) -> str:
        with self._client(name) as s3:
            return s3.head_object(Bucket=self.bucket, Key=self._key(name))["ETag"]

    def entries(self, folder: str) -> dict[str, Entry]:
        found = self._list(folder, "Contents", "Key")
        return {name: Entry(item["Size"], item["ETag"].strip('"')) for name, item in found.items()}

    def files(self, folder: str) -> list[str]:
        return sorted(self._list(folder, "Contents", "Key", Delimiter="/"))

    def folders(self, folder: str) -> list[str]:
        return sorted(name.rstrip("/") for name in self._list(folder, "CommonPrefixes", "Prefix", Delimiter="/"))

    def delete(self, name: str) -> None:
        with self._client(name) as s3:
            s3.delete_object(Bucket=self.bucket, Key=self._key(name))

    def local(self, name: str) -> Path:
        from filelock import FileLock

        copies = self.copies
        if not copies.exists(name):
            # A node's trials start together, and one download serves them all.
            copies.grow(lock := f"{name}.lock", b"")
            with FileLock(copies.local(lock)), self._client(name) as s3, copies.writing(name):
                if not copies.exists(name):
                    s3.download_file(self.bucket, self._key(name), copies.address(name))
        return copies.local(name)

    @property
    def copies(self) -> Folder:
        """Where this machine keeps what `local` gave."""
        return cache_folder(key_of(self.endpoint, self.bucket, self.prefix))

    def _list(self, folder: str, part: str, field: str, **options: Any) -> dict[str, Any]:
        top = f"{self._key(folder)}/".lstrip("/")
        with self._client(folder) as s3:
            pages: Any = s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=top, **options)
            return {item[field].removeprefix(top): item for page in pages for item in page.get(part, [])}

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
            if _is_no_answer(error):
                raise StoreAway(
                    f"the S3 server of s3://{self.bucket} gave no answer for {S3_PATIENCE_SECONDS} s. "
                    "Run the same command when it is back."
                ) from error
            message = f"cannot use {self.address(name)}: {describe(error)}"
            if (
                error.response["Error"]["Code"] if isinstance(error, ClientError) else type(error).__name__
            ) in _REFUSALS:
                cure = "Check the bucket's name, your AWS credentials and any AWS_ENDPOINT_URL."
                raise _Refused(f"{message}\n{cure}") from error
            raise StoreError(message) from error


class _Ranges(io.RawIOBase):
    def __init__(self, bucket: Bucket, name: str, size: int) -> None:
        self._bucket, self._name, self._size, self._at = bucket, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        end = min(self._at + len(buffer), self._size)
        data = self._bucket.read(self._name, Range=f"bytes={self._at}-{end - 1}") if end > self._at else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
