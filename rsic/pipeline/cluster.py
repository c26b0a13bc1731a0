"""Connecting to Ray (the caller's, a cluster or a local one), running as a Ray job, and Ray's errors and output."""

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext, redirect_stdout
from typing import Any, TextIO

from rsic.errors import InputError, RsicError, describe
from rsic.pipeline import patches
from rsic.pipeline.local_ray import init_ray, shut_down_ray, start_local_ray
from rsic.store import Folder, Store

_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's handler makes Ctrl-C look like a finished sweep
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at every verbosity
}


@contextmanager
def ray_cluster(cpus: int | None, verbose: bool) -> Iterator[bool]:
    """Use the caller's Ray, or the one at RAY_ADDRESS (which a Ray job sets), or start a local one.

    Yields whether it started a local one.
    """
    with ExitStack() as stack:
        stack.enter_context(patches.environment(_VARIABLES))
        import ray

        if not verbose:
            stack.enter_context(_ray_output_hidden())
        if is_local := not has_cluster():
            start_local_ray(stack, cpus, verbose)
        elif not ray.is_initialized():
            stack.callback(shut_down_ray)
            try:
                init_ray(address := os.environ["RAY_ADDRESS"], verbose)
            except (OSError, ValueError, ray.exceptions.RayError) as error:
                raise InputError(
                    f"cannot connect to the Ray cluster at RAY_ADDRESS={address} ({describe(error)}). "
                    "To run on this machine, unset RAY_ADDRESS."
                ) from error
        yield is_local


def has_cluster() -> bool:
    """Whether the work goes to a Ray that rsic does not start."""
    ray = sys.modules.get("ray")
    return (os.environ.get("RAY_ADDRESS") or "local") != "local" or bool(ray and ray.is_initialized())


def is_ray_job() -> bool:
    return patches.JOB_VARIABLE in os.environ


def refuse_a_store_in_the_job(store: Store) -> None:
    if is_ray_job() and isinstance(store, Folder) and patches.JOB_FOLDER in store.root.parts:
        raise InputError(
            "the store is in this job's copy of the working directory, which Ray deletes. Pass --store "
            "s3://BUCKET/PREFIX or the absolute path of a shared folder, or set RSIC_STORE on the head node."
        )


@contextmanager
def outside_the_jobs_folder() -> Iterator[None]:
    """A worker on the driver's node replaces the job's working directory, and Tune fails in a deleted directory."""
    with tempfile.TemporaryDirectory(prefix="rsic-") as folder, chdir(folder) if is_ray_job() else nullcontext():
        yield


def cause_of(error: Exception) -> Exception:
    """The exception that a worker raised, without Ray's wrapper."""
    return getattr(error, "cause", None) or error


@contextmanager
def worker_errors(work: str, advice: str) -> Iterator[None]:
    """Raise a worker's `RsicError` unchanged, and turn any other error of Ray into one that ends with the advice."""
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        if isinstance(cause := cause_of(error), RsicError):
            raise cause from None
        raise RsicError(f"{work} failed: {describe(cause)}\n{advice}") from error


@contextmanager
def _ray_output_hidden() -> Iterator[None]:
    level = (logger := logging.getLogger("ray")).level
    logger.setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(_WithoutRayErrors(sys.stdout)):
            yield
    finally:
        logger.setLevel(level)


class _WithoutRayErrors:
    """For each process or node that dies, a thread of Ray prints pages of logs to stdout, which may carry JSON."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return len(text) if threading.current_thread().name == patches.ERROR_THREAD else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
