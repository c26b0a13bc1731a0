"""A folder or an S3 bucket behind one interface."""

from pathlib import Path

from rsic.errors import InputError
from rsic.store.base import Damaged, DiskFull, Entry, Json, Store, StoreAway, StoreError, StrPath, key_of
from rsic.store.bucket import Bucket, open_bucket
from rsic.store.folder import Folder, cache_folder

__all__ = [
    "DEFAULT_STORE",
    "Bucket",
    "Damaged",
    "DiskFull",
    "Entry",
    "Folder",
    "Json",
    "Store",
    "StoreAway",
    "StoreError",
    "StrPath",
    "cache_folder",
    "key_of",
    "open_store",
]

DEFAULT_STORE = "rsic-store"


def open_store(address: StrPath) -> Store:
    """Open a folder or `s3://BUCKET/PREFIX`. Nothing is created until the first write."""
    scheme, is_url, rest = str(address).partition("://")
    if not is_url and str(address).lower().startswith("s3:"):
        raise InputError("an address on S3 begins with s3://, with two slashes.")
    if not is_url:
        return Folder(Path(address).expanduser().resolve())
    bucket, _, prefix = rest.partition("/")
    if scheme.lower() != "s3" or not bucket or set(bucket) & set("@:") or "?" in rest:
        # The address is not repeated: it may contain credentials.
        raise InputError(
            f"this {scheme}:// address is not supported. Use a folder or s3://BUCKET/PREFIX; "
            "credentials and AWS_ENDPOINT_URL go in the environment."
        )
    return open_bucket(bucket, prefix.strip("/"))
