"""Keeping open rasters safe from the caller's threads. GDAL crashes or reads wrong pixels if two share one."""

import threading
import weakref
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from rsic.vision.rendering import BadImage

CLOSED = "is a closed dataset"

T = TypeVar("T")

_LOCKS = weakref.WeakKeyDictionary[Any, Any]()


class LockedDataset:
    """The caller's dataset of rasterio, which one thread at a time uses."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._lock = dataset, _LOCKS.setdefault(dataset, threading.Lock())

    def __getattr__(self, name: str) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            with self._alone():
                return value(*arguments, **options)

        with self._alone():
            value = getattr(self._dataset, name)
        return call if callable(value) else value

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            if self._dataset.closed:
                raise BadImage(f"{CLOSED}; read all the records within its `with` block")
            yield


def in_own_thread(items: Generator[T, None, None]) -> Iterator[T]:
    """rasterio ties an open scene to its thread. With this, any thread may continue the iteration, or drop it."""
    steps = SimpleQueue[Future[T] | None]()

    def serve() -> None:
        with closing(items):
            for step in iter(steps.get, None):
                try:
                    step.set_result(next(items))
                except BaseException as error:
                    step.set_exception(error)

    def stop() -> None:
        steps.put(None)
        thread.join()

    # An executor's thread would end at exit without closing the scene of an unfinished iteration.
    (thread := threading.Thread(target=serve, name="scene", daemon=True)).start()
    stop_once = weakref.finalize(thread, stop)
    try:
        with suppress(StopIteration):
            while True:
                steps.put(step := Future[T]())
                yield step.result()
    finally:
        stop_once()
