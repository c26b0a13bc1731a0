"""Reading a user's text file, whole or line by line, with a clear error for each way in which that can fail."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rsic.errors import InputError
from rsic.store import Store, StoreError, open_store

MAX_BYTES = 1024**3

_START_BYTES = 64 * 1024
_UNDECODED = re.compile("[\udc80-\udcff]")


def locate(address: str) -> tuple[Store, str]:
    folder, slash, name = address.rpartition("/")
    return open_store(folder + slash), name


def read_text(files: Store, name: str, if_absent: str = "Check the path.") -> str:
    with reading(files, name, if_absent):
        check_size(files, name)
        data = files.read(name)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _not_text(files, name, data.count(b"\n", 0, error.start) + 1) from None


def read_start(files: Store, name: str) -> str:
    """Enough of a file to tell what kind it is."""
    with reading(files, name), files.open(name) as source:
        data = source.read(_START_BYTES)
    return data.decode(json.detect_encoding(data), errors="replace")


def stream_lines(files: Store, name: str) -> Iterator[str]:
    """For a file that need not fit in memory."""
    with reading(files, name), files.open(name) as source:
        encoding, number = json.detect_encoding(source.read(4)), 0
        source.seek(0)
        text = io.TextIOWrapper(source, encoding, errors="surrogateescape")
        try:
            for number, line in enumerate(iter(partial(text.readline, MAX_BYTES), ""), 1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise _not_text(files, name, number)
                yield line
        except UnicodeDecodeError:
            raise _not_text(files, name, number + 1) from None


def lines_of(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def check_size(files: Store, name: str) -> None:
    if (size := files.size(name)) == 0:
        raise InputError(f"{files.address(name)} is empty. Copy it again.")
    if size and size > MAX_BYTES:
        raise InputError(
            f"{files.address(name)} is larger than 1 GiB, the limit for a caption file. Split the dataset."
        )


@contextmanager
def reading(files: Store, name: str, if_absent: str = "Check the path.") -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{files.address(name)} does not exist. {if_absent}") from None
    except StoreError as error:
        raise InputError(f"{error}\nCheck the address, and that you have permission to read it.") from error


def _not_text(files: Store, name: str, line: int) -> InputError:
    in_excel = ', which Excel calls "CSV UTF-8"' * name.lower().endswith(".csv")
    return InputError(f"{files.address(name)}, line {line}: not UTF-8. Save it as UTF-8{in_excel}.")
