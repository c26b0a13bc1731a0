"""A store in an S3 bucket."""

import io
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from rsic.errors import InputError, describe
from rsic.store import s3_client
from rsic.store.base import CannotLock, Entry, Store, StoreAway, StoreError, key_of
from rsic.store.folder import Folder, cache_folder

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

ONE_PART_BYTES = 8 * 1024**2

_READ_AHEAD_BYTES, _SHORT_READ_BYTES = 1024**2, 128 * 1024
_REFUSALS = {"403", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "NoSuchBucket"}
_REFUSALS |= {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound", "ParamValidationError"}
_ADVICE = (
    "Check the bucket's name, your AWS credentials and any AWS_ENDPOINT_URL. "
    "To read a public bucket, set AWS_NO_SIGN_REQUEST=YES; for a requester-pays bucket, AWS_REQUEST_PAYER=requester."
)
_UNSIGNED_ADVICE = (
    "The request was not signed, because AWS_NO_SIGN_REQUEST is set. Check the address. "
    "If it is not public, unset that variable and check your AWS credentials."
)


class _Refused(StoreError, InputError):
    """The address or the credentials are wrong."""


@dataclass(frozen=True)
class MultipartUpload:
    """An unfinished upload. Its parts are billed, but a listing of files does not show them."""

    name: str
    id: str
    size: int
    modified: float | None
    """When it began or last received a part, if the server reports that."""


@dataclass(frozen=True)
class Bucket(Store):
    """It holds no credentials, so it can be sent to workers. Each process uses the AWS credential chain."""

    bucket: str
    prefix: str
    endpoint: str | None
    is_public: bool = False
    """Reads from a public bucket are not signed. Writes always are."""
    requester_pays: bool = False
    opening: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False, kw_only=True)

    @property
    def is_remote(self) -> bool:
        return True

    def address(self, name: str = "") -> str:
        return f"s3://{self.bucket}/{self._key(name)}"

    def read(self, name: str, **part: Any) -> bytes:
        return self.read_if(name, lambda _: None, **part)

    def read_if(self, name: str, admit: Callable[[int], None], **part: Any) -> bytes:
        """The answer's header has the size, so this needs no extra request."""
        from botocore.exceptions import BotoCoreError

        with self._reader(name) as s3:
            answer = s3.get_object(Bucket=self.bucket, Key=self._key(name), **part)
            # boto3 retries a request, but not a body that breaks off.
            with closing(answer["Body"]) as body, suppress(BotoCoreError):
                admit(answer.get("ContentLength", 0))
                return body.read()
            return s3.get_object(Bucket=self.bucket, Key=self._key(name), **part)["Body"].read()

    def open_for_seeking(self, name: str) -> BinaryIO:
        return self.open(name, _SHORT_READ_BYTES)

    def open(self, name: str, ahead: int = _READ_AHEAD_BYTES) -> BinaryIO:
        if (size := self.size(name)) is None:
            raise FileNotFoundError(self.address(name))
        return io.BufferedReader(_RangeReader(self, name, size), ahead)

    def write(self, name: str, data: bytes) -> None:
        if len(data) > ONE_PART_BYTES:
            super().write(name, data)
            return
        with self._client(name) as s3:
            s3.put_object(Bucket=self.bucket, Key=self._key(name), Body=data)

    def upload(self, name: str, source: BinaryIO) -> None:
        with self._client(name) as s3:
            s3.upload_fileobj(source, self.bucket, self._key(name))

    def link(self, name: str, source: str) -> None:
        """The server copies it, so a large file never passes through this machine."""
        with self._client(source) as s3:
            s3.copy({"Bucket": self.bucket, "Key": self._key(source)}, self.bucket, self._key(name))

    def create(self, name: str, data: bytes) -> None:
        with self._client(name) as s3:
            try:
                s3.put_object(Bucket=self.bucket, Key=self._key(name), Body=data, IfNoneMatch="*")
            except s3.exceptions.ClientError as error:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"]
                if status == 501 or error.response["Error"]["Code"] == "NotImplemented":
                    raise CannotLock("its server refuses conditional writes") from error
                if status not in (409, 412):
                    raise

    def check_lockable(self) -> None:
        """Try a conditional write, because some servers accept the condition and then ignore it."""
        with self.probe() as name:
            self.create(name, b"second")
            if self.read(name) == b"second":
                raise CannotLock("its server ignores conditional writes")

    def size(self, name: str) -> int | None:
        try:
            with self._reader(name) as s3:
                return s3.head_object(Bucket=self.bucket, Key=self._key(name))["ContentLength"]
        except FileNotFoundError:
            return None

    def revision(self, name: str) -> str:
        with self._reader(name) as s3:
            return s3.head_object(Bucket=self.bucket, Key=self._key(name))["ETag"]

    def modified(self, name: str) -> float:
        with self._reader(name) as s3:
            return s3.head_object(Bucket=self.bucket, Key=self._key(name))["LastModified"].timestamp()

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

        copies = self._copies
        if not copies.exists(name):
            # A node's trials start together, and one download serves them all.
            copies.grow(lock := f"{name}.lock", b"")
            with FileLock(copies.local(lock)), self._reader(name) as s3, copies.writing(name):
                if not copies.exists(name):
                    s3.download_file(self.bucket, self._key(name), copies.address(name))
        return copies.local(name)

    def discard_copy(self, name: str) -> None:
        self._copies.delete(name)

    @property
    def _copies(self) -> Folder:
        return cache_folder(key_of(self.endpoint, self.bucket, self.prefix))

    def multipart_uploads(self) -> list[MultipartUpload]:
        found, top = [], self._top("")
        with self._client("") as s3:
            pages = s3.get_paginator("list_multipart_uploads").paginate(Bucket=self.bucket, Prefix=top)
            uploads = [upload for page in pages for upload in page.get("Uploads", [])]
        for upload in uploads:
            name, upload_id = upload["Key"].removeprefix(top), upload["UploadId"]
            with suppress(FileNotFoundError), self._client(name) as s3:  # it may have ended since
                listed = s3.get_paginator("list_parts").paginate(
                    Bucket=self.bucket, Key=upload["Key"], UploadId=upload_id
                )
                parts = [part for page in listed for part in page.get("Parts", [])]
                latest = max((part["LastModified"] for part in parts), default=upload.get("Initiated"))
                size = sum(part["Size"] for part in parts)
                found.append(MultipartUpload(name, upload_id, size, latest.timestamp() if latest else None))
        return found

    def abort(self, upload: MultipartUpload) -> None:
        with suppress(FileNotFoundError), self._client(upload.name) as s3:
            s3.abort_multipart_upload(Bucket=self.bucket, Key=self._key(upload.name), UploadId=upload.id)

    def can_list(self) -> bool:
        try:
            with self._reader("") as s3:
                s3.list_objects_v2(Bucket=self.bucket, Prefix=self._top(""), MaxKeys=1)
        except StoreAway:
            raise
        except (StoreError, FileNotFoundError):
            return False
        return True

    def _list(self, folder: str, part: str, key: str, **options: Any) -> dict[str, Any]:
        top = self._top(folder)
        with self._reader(folder) as s3:
            pages: Any = s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=top, **options)
            return {item[key].removeprefix(top): item for page in pages for item in page.get(part, [])}

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}".strip("/")

    def _top(self, folder: str) -> str:
        return f"{self._key(folder)}/".lstrip("/")

    def _reader(self, name: str) -> AbstractContextManager["S3Client"]:
        return self._client(name, is_signed=not self.is_public)

    @contextmanager
    def _client(self, name: str, is_signed: bool = True) -> Iterator["S3Client"]:
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield s3_client.client(self.endpoint, is_signed, self.requester_pays and is_signed)
        except (BotoCoreError, ClientError, ValueError) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else type(error).__name__
            if code in ("404", "NoSuchKey", "NoSuchUpload"):
                raise FileNotFoundError(self.address(name)) from None
            if s3_client.is_connection_error(error):
                raise StoreAway(
                    f"the S3 server of s3://{self.bucket} did not answer for {s3_client.RETRY_SECONDS} s. "
                    "Run the same command when it is back."
                ) from error
            message = f"cannot use {self.address(name)}: {describe(error)}"
            if code in _REFUSALS:
                raise _Refused(f"{message}\n{_ADVICE if is_signed else _UNSIGNED_ADVICE}") from error
            raise StoreError(message) from error


def open_bucket(name: str, prefix: str) -> Bucket:
    """The environment is read here, so that workers reach the bucket as the driver does."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    # These two variables follow GDAL. boto3 reads neither.
    may_be_public = os.environ.get("AWS_NO_SIGN_REQUEST", "").lower() not in ("", "no", "false", "off", "0")
    if (payer := os.environ.get("AWS_REQUEST_PAYER", "").lower()) not in ("", "requester"):
        raise InputError('AWS_REQUEST_PAYER can only be "requester". Set it to that, or unset it.')
    signed = Bucket(name, prefix, endpoint, requester_pays=bool(payer))
    s3_client.check_reachable(endpoint, name, not may_be_public)
    return _unsigned_if_public(signed) if may_be_public else signed


@cache
def _unsigned_if_public(signed: Bucket) -> Bucket:
    """Decide for each bucket, because a run may have a public dataset and a private store.

    A bucket that nobody may list counts as public, since some let anyone read a file by its name.
    """
    public = replace(signed, is_public=True)
    return public if public.can_list() or not signed.can_list() else signed


class _RangeReader(io.RawIOBase):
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
