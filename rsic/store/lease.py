"""Leases: locks that expire. Only one process at a time uses a run's name, or computes an unfinished result.

`leases/NAME/N.json` is created exclusively, and renewed while its holder is alive. A successor creates N + 1, so if
several processes find the holder dead, only one wins. On a store that cannot create a file exclusively, they bid.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import psutil

from rsic.errors import InputError, Note, RsicError
from rsic.progress import Progress
from rsic.store.base import CannotLock, Damaged, Store, StoreError

FORMAT = 1
RENEW_SECONDS = 5.0
LAPSE_SECONDS = 60.0
RETRY_SECONDS = (2.0, 6.0)
PRUNING = "_prune"
"""No run's name begins with an underscore."""
_UNNAMED = {"train": "rsic.train", "evaluate": "rsic evaluate", "verify": "rsic verify"}
"""Commands that are not runs. Any number may run at once, so each has its own lease: `_KIND-RANDOM`."""

Record = dict[str, Any]
_SHAPE = {"holder": str, "host": str, "pid": int, "renewed": float | int, "claims": list}


class LeaseLost(RsicError):
    """Another process has taken over the run, so this one must write nothing more."""


def live_leases(store: Store) -> dict[str, Record]:
    """The unexpired leases, by name. This relies on the machines' clocks; taking over a lease does not."""
    names = {file.partition("/")[0] for file in store.names("leases")}
    records = ((name, _newest(store, name)[1]) for name in sorted(names))
    return {name: r for name, r in records if r and not _has_exited(r) and time.time() - r["renewed"] < LAPSE_SECONDS}


def live_runs(store: Store) -> dict[str, Record]:
    return {name: record for name, record in live_leases(store).items() if not name.startswith("_")}


def holder_of(record: Record) -> str:
    return f"process {record['pid']} on {record['host']}"


def unnamed_work(name: str) -> str | None:
    """The command that holds this lease, if the lease is from `at_work`."""
    return _UNNAMED.get(name[1:].partition("-")[0]) if name.startswith("_") else None


@contextmanager
def at_work(store: Store, kind: str, progress: Progress) -> Iterator["Lease"]:
    """Hold a lease for a command that is not a run. It waits for any prune, and no prune starts until it ends."""
    name = f"_{kind}-{uuid.uuid4().hex}"
    try:
        with Lease(store, name, progress.note) as lease:
            lease.take()
            lease.wait_to_claim(set, progress.stage)
            yield lease
    finally:
        store.drop_if_empty(f"leases/{name}")


class Lease(ExitStack):
    def __init__(self, store: Store, name: str, note: Note) -> None:
        super().__init__()
        self._store, self._name, self._note = store, name, note
        self._me = {"format": FORMAT, "holder": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
        self._number = 0
        self._claims: list[str] = []
        self._waiting: str | None = None
        self._expired: Record | None = None
        self._successor: Record | None = None
        self._renewing = threading.Lock()

    def wait_until_free(self) -> int:
        """Raise if the name's holder is alive, or else return the number of the last lease. This writes nothing."""
        number, record = _newest(self._store, self._name)
        if record is None or record == self._expired or _has_exited(record):
            return number
        seconds = min(max(LAPSE_SECONDS - (time.time() - record["renewed"]), 2.2 * RENEW_SECONDS), LAPSE_SECONDS)
        self._note(f"{self._name} is held by {holder_of(record)}. Waiting up to {seconds:.0f} s to see if it is alive.")
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 10)
            if (latest := _newest(self._store, self._name)[1]) is None or _has_exited(latest):
                break
            if latest != record:
                advice = "" if self._name == PRUNING else ", or give this run another name with --set name=NAME"
                raise InputError(f"{self._name} is already running, as {holder_of(latest)}. Let it finish{advice}.")
        self._expired = record
        return number

    def take(self) -> None:
        if self._number:
            return
        create = self._creator()
        while not self._number:
            number = self.wait_until_free() + 1
            create(_file(self._name, number), json.dumps(self._record()).encode())
            newest, record = _newest(self._store, self._name)
            if record and record["holder"] == self._me["holder"]:
                self._number = number
            elif newest > number:
                self._store.delete(_file(self._name, number))
        self.callback(self._release)
        self.enter_context(every(RENEW_SECONDS, self._renew))
        for earlier in _numbers(self._store, self._name):
            if earlier < self._number:
                self._store.delete(_file(self._name, earlier))

    def claim(self, keys: Collection[str]) -> str | None:
        """Claim these results, or return the name of a run that is computing one of them."""
        # A claim is written before the others are read, so of two concurrent claims, at least one sees the other.
        for claims in ([], sorted(keys)):
            if claims != self._claims:
                self._claims = claims
                self._renew()
            for name, record in live_leases(self._store).items():
                if name != self._name and (name == PRUNING or not set(record["claims"]).isdisjoint(keys)):
                    self._claims = []
                    self._renew()
                    return name
        return None

    def wait_to_claim(self, unfinished: Callable[[], Collection[str]], report: Note) -> None:
        """Wait until no prune is running, and no other process is computing what is still `unfinished`."""
        waited_for = None
        while rival := self.claim(unfinished()):
            if rival != waited_for:
                who = unnamed_work(rival) or f"the run {rival}"
                shared = f"{who}, which is computing some of the same features or trials"
                report(f"Waiting for {'rsic prune' if rival == PRUNING else shared}")
            waited_for = rival
            time.sleep(random.uniform(*RETRY_SECONDS))

    def announce(self, text: str | None) -> None:
        """Show in `rsic status` what the run is waiting for. None clears it."""
        self._waiting = text
        with suppress(RsicError):  # the next renewal writes it
            self._renew()

    def check(self) -> None:
        if self._successor is not None:
            raise LeaseLost(
                f"{self._name} was taken over by another process, because this one did not renew its lease."
            )

    def _creator(self) -> Callable[[str, bytes], None]:
        try:
            self._store.check_lockable()
        except CannotLock as reason:
            self._note(
                f"the store {self._store.address()} cannot lock: {reason}. Runs take turns through plain files "
                "instead, which is safe only if the server lists a new file at once. "
                "If it does not, start one run or prune at a time."
            )
            return partial(_create_in_turn, self._store)
        return self._store.create

    def _record(self) -> Record:
        return self._me | {"renewed": time.time(), "claims": self._claims, "waiting": self._waiting}

    def _renew(self) -> None:
        with self._renewing:
            if self._number and self._successor is None:
                record = _newest(self._store, self._name)[1] or {}
                if record.get("holder") == self._me["holder"]:
                    self._store.write_json(_file(self._name, self._number), self._record())
                else:
                    self._successor = record

    def _release(self) -> None:
        number, self._number = self._number, 0
        if self._successor is None:
            with suppress(StoreError):  # the lease then expires
                self._store.delete(_file(self._name, number))


def _create_in_turn(store: Store, file: str, data: bytes) -> None:
    """`Store.create` from plain writes. A process writes its bid before it lists the others, so no two both win."""
    folder = file.rpartition("/")[0]
    first_seen: dict[str, float] = {}
    while not store.exists(file):
        store.write(bid := f"{folder}/{uuid.uuid4().hex}.bid", b"")
        try:
            rivals = {f"{folder}/{name}" for name in store.names(folder) if name.endswith(".bid")} - {bid}
            if not rivals:
                if not store.exists(file):
                    store.write(file, data)
                return
        finally:
            store.delete(bid)
        for rival in rivals:
            if time.monotonic() - first_seen.setdefault(rival, time.monotonic()) > LAPSE_SECONDS:
                store.delete(rival)  # its process was killed
        time.sleep(random.uniform(0, RENEW_SECONDS))


def _file(name: str, number: int) -> str:
    return f"leases/{name}/{number}.json"


def _numbers(store: Store, name: str) -> list[int]:
    stems = (file.removesuffix(".json") for file in store.names(f"leases/{name}"))
    return [int(stem) for stem in stems if stem.isdecimal()]


def _newest(store: Store, name: str) -> tuple[int, Record | None]:
    number = max(_numbers(store, name), default=0)
    try:
        return number, store.read_record(_file(name, number), FORMAT, shape=_SHAPE) if number else None
    except Damaged:  # it counts as expired, and its holder stops at its next renewal
        return number, {"holder": "", "host": "", "pid": 0, "renewed": 0.0, "claims": []}


def _has_exited(record: Record) -> bool:
    """This can be known only for a holder on this machine."""
    try:
        return record["host"] == socket.gethostname() and psutil.Process(record["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeat an action in a thread. Store errors are ignored, since the run's own work will report them."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            with suppress(RsicError):
                action()

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join(5)
