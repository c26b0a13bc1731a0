"""Files of safetensors that check themselves. The checksum is in the header's metadata, which any reader accepts."""

import json
import zlib
from typing import Any

from rsic.store.base import Store

_METADATA, _CHECKSUM = "__metadata__", "crc32"


def write_tensors(store: Store, name: str, data: bytes) -> None:
    """`data` is a file of safetensors."""
    tensors, metadata, values = _parts(data)
    header = json.dumps({_METADATA: metadata | {_CHECKSUM: _checksum(tensors, values)}} | tensors).encode()
    header += b" " * (-len(header) % 8)
    store.write(name, b"".join([len(header).to_bytes(8, "little"), header, values]))


def read_tensors(store: Store, name: str) -> bytes:
    """Raises `Damaged`, also if the file is missing."""
    data = store.read_needed(name)
    with store.checking(name):
        check_tensors(data)
    return data


def check_tensors(data: bytes) -> bool:
    """Raises ValueError if the file is damaged. False if it has no checksum, so that only its length is known."""
    try:
        tensors, metadata, values = _parts(data)
        length = max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
        is_whole = length == len(values) and all({"dtype", "shape"} <= tensor.keys() for tensor in tensors.values())
        checksum = metadata.get(_CHECKSUM)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError("its header cannot be read") from None
    if not is_whole:
        raise ValueError("it is cut off, or its header is wrong")
    if checksum not in (None, checksum and _checksum(tensors, values)):
        raise ValueError("its checksum is wrong")
    return checksum is not None


def _parts(data: bytes) -> tuple[dict[str, Any], dict[str, str], memoryview]:
    end = 8 + int.from_bytes(data[:8], "little")
    tensors = json.loads(data[8:end])
    return tensors, tensors.pop(_METADATA, None) or {}, memoryview(data)[end:]


def _checksum(tensors: dict[str, Any], values: memoryview) -> str:
    return f"{zlib.crc32(values, zlib.crc32(json.dumps(tensors, sort_keys=True).encode())):08x}"
