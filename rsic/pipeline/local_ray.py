"""The Ray that a run starts for itself. It stays on this machine, and leaves nothing behind."""

import gc
import os
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from rsic.errors import InputError, RsicError, describe

# Decoded images wait here for the backbone. A small store keeps reading from running far ahead of it.
OBJECT_STORE_BYTES_PER_CPU = 128 * 1024**2
OBJECT_STORE_BYTES_PER_GPU = 1024**3

_ENDING = (signal.SIGINT, signal.SIGTERM)
_UNUSED_PORT = -1
# A socket's path has 103 bytes at most on macOS, and Ray adds up to 68 to this folder's.
_LONGEST_TEMP_BYTES = 35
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


def start_ray(stack: ExitStack, cpus: int | None, verbose: bool) -> None:
    import ray
    from ray._private import ray_constants
    from ray._private.accelerators import NvidiaGPUAcceleratorManager
    from ray._private.node import Node
    from ray._private.utils import get_num_cpus

    if not shutil.which("bash"):
        raise InputError("Ray starts its workers with bash, which is not on PATH. Add its folder, such as /bin.")
    stack.enter_context(patch.dict(os.environ, _EMBEDDED))
    temp = Path(os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp")
    if len(os.fsencode(temp)) > _LONGEST_TEMP_BYTES:
        link = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rsic-", dir="/tmp")), "tmp")
        temp.mkdir(parents=True, exist_ok=True)
        link.symlink_to(temp.absolute())
        os.environ["RAY_TMPDIR"] = str(link)
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))  # Ray read the variable on import
    # The dashboard's server and the autoscaler take seconds to start, and the third passes on the workers' output.
    for unused in ["start_api_server", "start_monitor", *["start_log_monitor"] * (not verbose)]:
        stack.enter_context(patch.object(Node, unused, lambda *_, **__: None))
    stack.enter_context(patch.object(Node, "start_raylet", _without_waiting(Node.start_raylet)))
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
        try:
            ray.init(
                "local",
                num_cpus=cpus,
                object_store_memory=min(object_store, psutil.virtual_memory().available // 4),
                include_dashboard=False,
                log_to_driver=verbose,
                configure_logging=verbose,
                runtime_env={"env_vars": {"HOME": real_home}},
            )
        except Exception as error:  # Ray raises a bare one when its start takes too long
            raise RsicError(
                f"Ray did not start: {describe(error)}\nIf the machine is busy, run the same command again. "
                f"Ray's logs are in the latest session's folder in {temp / 'ray'}."
            ) from error


def end_helpers() -> None:
    """Ray Data's own actors outlive their work, and take from the trials' cores. Only for a Ray that is ours alone."""
    import ray

    for actor in ray.util.list_named_actors(all_namespaces=True):
        ray.kill(ray.get_actor(**actor))


def _without_waiting(start_raylet: Callable[..., None]) -> Callable[..., None]:
    """A raylet dies unless its dashboard agent names its ports in time, which on a busy machine it does not."""
    core = import_module("ray._raylet")  # its stubs lack these names

    def start(node: Any, *arguments: Any, **options: Any) -> None:
        for port in (
            core.METRICS_AGENT_PORT_NAME,
            core.METRICS_EXPORT_PORT_NAME,
            core.DASHBOARD_AGENT_LISTEN_PORT_NAME,
        ):
            core.persist_port(node.get_session_dir_path(), node.node_id, port, _UNUSED_PORT)
        start_raylet(node, *arguments, **options)

    return start


def shut_down_ray() -> None:
    """Without garbage collection, which any thread may start, such as the one that writes the run's log.

    Ray Data leaves generators in reference cycles. If one is freed while Ray shuts down, it calls the core worker that
    has just ended, and Ray kills the process.
    """
    import ray

    was_enabled = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_enabled:
            gc.enable()


def _stop(others: set[psutil.Process]) -> None:
    """`ray.shutdown` leaves a busy worker to notice for itself that its node is gone."""
    with _uninterrupted():
        ours = set(psutil.Process().children(recursive=True)) - others
        shut_down_ray()
        for process in ours:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(ours, timeout=1)


@contextmanager
def signals_kept() -> Iterator[bool]:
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
        with signals_kept() as may_set:
            for number in _ENDING if may_set else ():
                signal.signal(number, lambda number, _: held.append(number))
            yield
    finally:
        if held:
            signal.raise_signal(held[0])
