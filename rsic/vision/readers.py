"""Reading many image files in threads. All the readers of a process share one limit on their memory."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

from rsic.device import return_freed_memory
from rsic.store import Store, StoreAway, StoreError
from rsic.store.base import read_ahead
from rsic.vision.rendering import BadImage

READERS = 8
MOST_BYTES = 512 * 1024**2
MISSING = "is missing"
USE_TILES = "cut it into tiles, as `rsic caption --tile` does"

T = TypeVar("T")


class Budget:
    """Bytes that threads borrow. A thread that needs more than there is waits until it is alone."""

    def __init__(self, size: int) -> None:
        self.size, self._lent, self._returned = size, 0, threading.Condition()

    @contextmanager
    def borrowed(self, amount: int) -> Iterator[None]:
        with self._returned:
            self._returned.wait_for(lambda: not self._lent or self._lent + amount <= self.size)
            self._lent += amount
        try:
            yield
        finally:
            with self._returned:
                self._lent -= amount
                self._returned.notify_all()


# A reader borrows from each once, in this order, so no two can wait for each other.
FILES, PIXELS = Budget(MOST_BYTES), Budget(1024**3)
_reader = threading.local()


def reserve_pixels(amount: int) -> None:
    """Wait for room to decode an image. It is held until `inspect_file` returns, as its caller uses the pixels."""
    if loans := vars(_reader).pop("loans", None):
        loans.enter_context(PIXELS.borrowed(amount))
        if amount > PIXELS.size / READERS:
            loans.callback(return_freed_memory)


def computing_readers(stores: Iterable[Store]) -> int:
    """The number of decoding threads. With a bucket they mostly wait. With a disk, more than the cores is slower."""
    return READERS if any(files.is_remote for files in stores) else min(os.cpu_count() or 1, READERS)


def inspect_files(
    files: Store, names: Sequence[str], inspect: Callable[[bytes], T], readers: int = READERS
) -> list[T | BadImage]:
    """The result of `inspect` on each file's bytes, or what is wrong with the file."""
    return in_threads(partial(inspect_file, files, inspect), names, readers)


def in_threads(read: Callable[[Any], T], items: Iterable[Any], readers: int) -> list[T]:
    if readers == 1:
        return list(map(read, items))
    with ThreadPoolExecutor(readers) as pool:
        return list(read_ahead(pool, read, items, 4 * readers))


def inspect_file(files: Store, inspect: Callable[[bytes], T], name: str) -> T | BadImage:
    def admit(size: int) -> None:
        if size > MOST_BYTES:
            raise BadImage(f"is larger than 512 MiB, the limit for an image; {USE_TILES}")
        loans.enter_context(FILES.borrowed(size))

    with ExitStack() as loans:
        try:
            _reader.loans = loans
            with store_errors():
                return inspect(files.read_if(name, admit))
        except BadImage as error:
            return BadImage(str(error))  # without its traceback, which holds the file's bytes
        finally:
            vars(_reader).pop("loans", None)


@contextmanager
def store_errors() -> Iterator[None]:
    """A missing or unreadable file raises BadImage. An unreachable store is not the image's fault."""
    try:
        yield
    except FileNotFoundError:
        raise BadImage(MISSING) from None
    except StoreAway:
        raise
    except StoreError as error:
        raise BadImage(f"cannot be read ({error.__cause__})") from None
