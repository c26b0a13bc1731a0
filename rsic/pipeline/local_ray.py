"""The local Ray that a run starts when there is no cluster. It stays on this machine and leaves no process behind."""

import logging
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from rsic.device import no_garbage_collection
from rsic.errors import InputError, RsicError, describe
from rsic.pipeline import patches

# Decoded images wait in the object store for the backbone. A small one keeps the readers from running far ahead.
OBJECT_STORE_BYTES_PER_CPU = 128 * 1024**2
OBJECT_STORE_BYTES_PER_GPU = 1024**3

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A socket's path has at most 103 bytes on macOS, and Ray appends up to 68 to the path of its temporary folder.
_MAX_TEMP_PATH_BYTES = 35
_VARIABLES = {
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    # Ray reads the token once per process, so every start must use the same one.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


def start_local_ray(stack: ExitStack, cpus: int | None, verbose: bool) -> None:
    """Ray stops when the stack closes."""
    if not shutil.which("bash"):
        raise InputError("Ray starts its workers with bash, which is not on PATH. Add its folder, such as /bin.")
    stack.enter_context(patches.environment(_VARIABLES))
    stack.enter_context(patches.loopback_only())
    private_home = stack.enter_context(patches.no_cloud_metadata_queries())
    stack.enter_context(patches.faster_local_ray(verbose))
    temp = Path(os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp")
    if len(os.fsencode(temp)) > _MAX_TEMP_PATH_BYTES:
        link = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rsic-", dir="/tmp")), "tmp")
        temp.mkdir(parents=True, exist_ok=True)
        link.symlink_to(temp.absolute())
        os.environ["RAY_TMPDIR"] = str(link)
    # Ray respects a container's CPU quota, but not the CPU affinity that taskset and Slurm set.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpus, gpus = cpus or min(patches.container_cpus() or allowed, allowed), len([*Path("/dev").glob("nvidia[0-9]*")])
    object_store = max(cpus, 2) * OBJECT_STORE_BYTES_PER_CPU + gpus * OBJECT_STORE_BYTES_PER_GPU
    real_home = str(Path.home())  # the workers need it for ~/.aws

    stack.callback(_stop_local_ray, others=set(psutil.Process().children(recursive=True)))
    with patches.environment(private_home), _signals_deferred():
        try:
            init_ray(
                "local",
                verbose,
                num_cpus=cpus,
                object_store_memory=min(object_store, psutil.virtual_memory().available // 4),
                include_dashboard=False,
                runtime_env={"env_vars": {"HOME": real_home}},
            )
        except Exception as error:  # Ray raises a plain Exception when it takes too long to start
            raise RsicError(
                f"Ray did not start: {describe(error)}\nIf the machine is busy, run the same command again. "
                f"Ray's logs are in the newest session folder in {temp / 'ray'}."
            ) from error


def init_ray(address: str, verbose: bool, **options: Any) -> None:
    """Call `ray.init`, but keep the log level and the signal handlers. Ray's handler exits at once on SIGTERM."""
    import ray

    with _signal_handlers_restored():
        ray.init(address, log_to_driver=verbose, logging_level=logging.getLogger("ray").level, **options)


def kill_ray_data_actors() -> None:
    """Ray Data's service actors keep running and take CPU time from the trials. Call this only on the local Ray."""
    import ray

    for actor in ray.util.list_named_actors(all_namespaces=True):
        ray.kill(ray.get_actor(**actor))


def shut_down_ray() -> None:
    """Garbage collection is off meanwhile, because any thread can start it, such as the one that writes the run's log.

    If it frees one of Ray's generators during the shutdown, the generator calls into Ray, and Ray kills the process.
    """
    import ray

    with no_garbage_collection():
        ray.shutdown()


def _stop_local_ray(others: set[psutil.Process]) -> None:
    """After `ray.shutdown`, a busy worker would keep running until it notices that its node is gone."""
    with _signals_deferred():
        started = set(psutil.Process().children(recursive=True)) - others
        shut_down_ray()
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(started, timeout=1)


@contextmanager
def _signal_handlers_restored() -> Iterator[bool]:
    """Yields whether this thread may set signal handlers."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS if is_main}
    try:
        yield is_main
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Delay Ctrl-C and SIGTERM, because a Ray that is half started or half stopped leaves processes behind."""
    received: list[int] = []
    try:
        with _signal_handlers_restored() as may_set:
            for number in _STOP_SIGNALS if may_set else ():
                signal.signal(number, lambda number, _: received.append(number))
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
