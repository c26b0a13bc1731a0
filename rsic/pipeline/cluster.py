"""Joining a Ray cluster, or starting one that stays on this machine and leaves nothing behind."""

import os
import secrets
import signal
import site
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from rsic.errors import InputError, RsicError, describe
from rsic.store import Folder, Store

# Decoded images wait here for the backbone. A small store keeps reading from running far ahead of it.
OBJECT_STORE_BYTES_PER_CPU = 128 * 1024**2
OBJECT_STORE_BYTES_PER_GPU = 1024**3

_ENDING = (signal.SIGINT, signal.SIGTERM)
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would make Ctrl-C look like a finished sweep
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new one prints its banner at any verbosity
}
_EMBEDDED = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system, this keeps Ray on 127.0.0.1
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    # One for the life of the process, because Ray reads it once.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # Each stage starts workers with its own environment, so these would only take time and memory.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # There is no dashboard or other node to report to, and the reports take a trial's core.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    # The raylet's first call on its object store comes too early, and by default it tries again after a second.
    "RAY_raylet_client_connect_timeout_milliseconds": "50",
    "RAY_raylet_client_num_connect_attempts": "400",
}


def is_ray_job() -> bool:
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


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
    address = os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _ALWAYS))
        import ray

        if not verbose:
            from rsic.pipeline.quiet import quiet

            stack.enter_context(quiet())
        if is_ours := address == "local" and not ray.is_initialized():
            _start(stack, cpus, verbose)
        elif not ray.is_initialized():
            _join(stack, address, verbose)
        yield is_ours


def end_helpers() -> None:
    """Ray Data's own actors outlive their work, and take from the trials' cores. Only for a Ray that is ours alone."""
    import ray

    for actor in ray.util.list_named_actors(all_namespaces=True):
        ray.kill(ray.get_actor(**actor))


def _join(stack: ExitStack, address: str, verbose: bool) -> None:
    import ray

    stack.callback(ray.shutdown)
    try:
        with _signals_kept():
            ray.init(address, log_to_driver=verbose, configure_logging=verbose)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"cannot join the Ray cluster at RAY_ADDRESS={address} ({describe(error)}). Unset it to run here."
        ) from error


def _start(stack: ExitStack, cpus: int | None, verbose: bool) -> None:
    import ray
    from ray._private import ray_constants
    from ray._private.accelerators import NvidiaGPUAcceleratorManager
    from ray._private.node import Node
    from ray._private.utils import get_num_cpus

    stack.enter_context(patch.dict(os.environ, _EMBEDDED))
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # Ray read the variable on import
    # The dashboard's server and the autoscaler take seconds to start, and the third passes on the workers' output.
    for unused in ["start_api_server", "start_monitor", *["start_log_monitor"] * (not verbose)]:
        stack.enter_context(patch.object(Node, unused, lambda *_, **__: None))
    # Ray counts a container's quota but not the process's affinity, which taskset and Slurm set.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cpus = cpus or min(int(get_num_cpus(override_docker_cpu_warning=True)), allowed)
    gpus = NvidiaGPUAcceleratorManager.get_current_node_num_accelerators()
    object_store = max(cpus, 2) * OBJECT_STORE_BYTES_PER_CPU + gpus * OBJECT_STORE_BYTES_PER_GPU

    # Ray probes cloud metadata addresses unless this file lies in its home. Workers get the real home back, for ~/.aws.
    real_home = str(Path.home())
    home = stack.enter_context(tempfile.TemporaryDirectory(prefix="rsic-ray-"))
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    stack.callback(_stop, others=set(psutil.Process().children(recursive=True)))
    with patch.dict(os.environ, {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}), _uninterrupted():
        ray.init(
            "local",
            num_cpus=cpus,
            object_store_memory=min(object_store, psutil.virtual_memory().available // 4),
            include_dashboard=False,
            log_to_driver=verbose,
            configure_logging=verbose,
            runtime_env={"env_vars": {"HOME": real_home}},
        )


def _stop(others: set[psutil.Process]) -> None:
    """`ray.shutdown` leaves a busy worker to notice for itself that its node is gone."""
    import ray

    with _uninterrupted():
        ours = set(psutil.Process().children(recursive=True)) - others
        ray.shutdown()
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(ours, timeout=1)


@contextmanager
def _signals_kept() -> Iterator[bool]:
    """`ray.init` makes SIGTERM exit at once. Gives whether this thread may set handlers."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _ENDING if is_main}
    try:
        yield is_main
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back: a Ray that is half started or half stopped leaves processes behind."""
    held: list[int] = []
    try:
        with _signals_kept() as may_set:
            for number in _ENDING if may_set else ():
                signal.signal(number, lambda number, _: held.append(number))
            yield
    finally:
        if held:
            signal.raise_signal(held[0])
