"""Working on a Ray cluster: the caller's, a job's, or one that a run starts for itself."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from unittest.mock import patch

from rsic.errors import InputError, RsicError, describe
from rsic.pipeline.local_ray import shut_down_ray, signals_kept, start_ray
from rsic.store import Folder, Store

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would make Ctrl-C look like a finished sweep
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints its banner at any verbosity
}


def is_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def has_cluster() -> bool:
    """Whether work goes to a Ray that rsic does not start."""
    ray = sys.modules.get("ray")
    return (os.environ.get("RAY_ADDRESS") or "local") != "local" or bool(ray and ray.is_initialized())


def cause_of(error: Exception) -> Exception:
    """What a worker raised, from within Ray's own error."""
    return getattr(error, "cause", None) or error


@contextmanager
def worker_errors(work: str, advice: str) -> Iterator[None]:
    """rsic's own errors pass as they are, and any other ends in the advice."""
    from ray.exceptions import RayError

    try:
        yield
    except RayError as error:
        if isinstance(cause := cause_of(error), RsicError):
            raise cause from None
        raise RsicError(f"{work} failed: {describe(cause)}\n{advice}") from error


def refuse_a_store_in_the_job(store: Store) -> None:
    if is_ray_job() and isinstance(store, Folder) and "working_dir_files" in store.root.parts:
        raise InputError(
            "the store lies in this job's copy of the working directory, which Ray deletes. Give --store "
            "s3://BUCKET/PREFIX or the absolute path of a shared folder, or set RSIC_STORE on the head."
        )


@contextmanager
def outside_the_jobs_folder() -> Iterator[None]:
    """A worker on the driver's machine unpacks the working directory anew, and Tune fails in a deleted one."""
    with tempfile.TemporaryDirectory(prefix="rsic-") as folder, chdir(folder) if is_ray_job() else nullcontext():
        yield


@contextmanager
def ray_cluster(cpus: int | None, verbose: bool) -> Iterator[bool]:
    """Use the caller's Ray, or the one at RAY_ADDRESS (which a Ray job sets), or start one. Gives whether it did."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ALWAYS))
        import ray

        if not verbose:
            from rsic.pipeline.quiet import quiet

            stack.enter_context(quiet())
        if is_ours := not has_cluster():
            start_ray(stack, cpus, verbose)
        elif not ray.is_initialized():
            _join(stack, os.environ["RAY_ADDRESS"], verbose)
        yield is_ours


def _join(stack: ExitStack, address: str, verbose: bool) -> None:
    import ray

    stack.callback(shut_down_ray)
    try:
        with signals_kept():
            ray.init(address, log_to_driver=verbose, configure_logging=verbose)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"cannot join the Ray cluster at RAY_ADDRESS={address} ({describe(error)}). Unset it to run here."
        ) from error
