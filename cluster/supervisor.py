"""The process that runs the local cluster: SeaweedFS, a Ray head node, and workers or their autoscaler."""

import json
import os
import secrets
import shlex
import signal
import site
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, suppress
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from cluster.seaweed import Seaweed, free_ports
from cluster.shape import OBJECT_STORE_BYTES, Shape, own_disk
from rsic.pipeline.patches import environment

BUCKET = "rsic"


def supervise(folder: Path, shape: Shape) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith(("AWS_", "RAY_ADDRESS", "RAY_API", "RAY_AUTH"))]:
        del os.environ[name]
    with ExitStack() as stack:
        # Not in TMPDIR, which may be too long for Ray's socket paths.
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="rsic-", dir="/tmp"))
        shared = _credentials(folder)
        os.environ.update(shared)
        seaweed = stack.enter_context(Seaweed(folder / "s3", BUCKET))
        port = shape.port or free_ports(1)[0]
        shared |= {"AWS_ENDPOINT_URL": seaweed.endpoint, "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{port}"}
        # On every system, this keeps Ray and its commands on 127.0.0.1.
        shared["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.update(shared | _head_variables(folder / "head", scratch) | _worker_variables(shape))
        if scales := shape.autoscaler != "none":
            os.environ["RAY_enable_autoscaler_v2"] = str(int(shape.autoscaler == "v2"))  # noqa: SIM112

        # Ray reads the environment as it is imported.
        from ray.cluster_utils import Cluster

        from cluster.autoscaling import HEAD_VARIABLES, start_autoscaler

        stack.callback((cluster := Cluster(shutdown_at_exit=False)).shutdown)
        options: dict[str, Any] = {
            "object_store_memory": OBJECT_STORE_BYTES,
            "dashboard_agent_listen_port": 0,
            "wait": False,
        }
        with chdir(folder / "head"), environment(HEAD_VARIABLES if scales else {}):
            head = _add_node(
                cluster,
                num_cpus=0,
                num_gpus=0,
                include_dashboard=True,
                dashboard_host="127.0.0.1",
                dashboard_port=port,
                _system_config={"health_check_period_ms": 1000, "health_check_initial_delay_ms": 1000},
                no_monitor=scales,
                **options,
            )
        if scales:
            start_autoscaler(head, shape, folder, scratch)
        stack.callback(_end_autoscaled_workers, head)
        numbers = count(1)

        def add_worker() -> Any:
            (home := folder / "workers" / str(next(numbers))).mkdir(parents=True)
            # Each worker has its own folder, so it unpacks its own copy of a job's files.
            own: dict[str, Any] = options | {"env_vars": own_disk(home), "temp_dir": f"{scratch}/{home.name}"}
            with chdir(home):
                return _add_node(cluster, num_cpus=shape.cpus, num_gpus=shape.gpus, **own)

        workers = [add_worker() for _ in range(0 if scales else shape.workers)]
        cluster.wait_for_nodes(120)
        _write_env(folder / "env", shared)
        while _raylet(head).poll() is None and _monitor(head).poll() is None:
            state = {"address": cluster.address, "logs": scratch}
            state["workers"] = {worker.node_id: _raylet(worker).pid for worker in workers}
            (folder / "state.new").write_text(json.dumps(state))
            (folder / "state.new").replace(folder / "state.json")
            time.sleep(1)
            for lost in [worker for worker in workers if _raylet(worker).poll() is not None]:
                print(f"The worker {lost.node_id[:6]} has died. A new worker replaces it.", flush=True)
                cluster.remove_node(lost, allow_graceful=False)
                workers[workers.index(lost)] = add_worker()


def _add_node(cluster: Any, **options: Any) -> Any:
    """Retries, because a raylet allows its agents a fixed time to start, and a busy machine can exceed it."""
    while True:
        others = set(psutil.Process().children())
        try:
            return cluster.add_node(**options)
        except Exception as error:
            if "timed out during startup" not in str(error):
                raise
        print("A node took too long to start, so it is started again.", flush=True)
        for process in set(psutil.Process().children()) - others:
            kill_tree(process)
            process.wait()


def _end_autoscaled_workers(head: Any) -> None:
    """The workers are child processes of the autoscaler, and would keep running after it exits."""
    with suppress(psutil.NoSuchProcess):
        kill_tree(psutil.Process(_monitor(head).pid))


def kill_tree(process: psutil.Process) -> None:
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


def _credentials(folder: Path) -> dict[str, str]:
    (folder / "token").write_text(secrets.token_hex(32))
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(folder / "token"),
        "AWS_ACCESS_KEY_ID": "local",
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RSIC_STORE": f"s3://{BUCKET}/store",
    }


def _head_variables(home: Path, scratch: str) -> dict[str, str]:
    """Ray queries cloud metadata addresses unless its home has this file. The head node uses the user's weights."""
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home / ".cache"),
        "HF_HOME": os.environ.get("HF_HOME") or str(caches / "huggingface"),
        "TORCH_HOME": os.environ.get("TORCH_HOME") or str(caches / "torch"),
        "PYTHONUSERBASE": site.getuserbase(),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "RAY_TMPDIR": scratch,
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_enable_worker_prestart": "0",
        **dict(zip(("DASHBOARD_METRIC_PORT", "AUTOSCALER_METRIC_PORT"), map(str, free_ports(2)), strict=True)),
    }


def _worker_variables(shape: Shape) -> dict[str, str]:
    """Declares the workers to rsic. If the user has set RSIC_WORKERS, even to an empty value, that value is kept."""
    declared = os.environ.get("RSIC_WORKERS", f"cpus={shape.cpus},gpus={shape.gpus},max={shape.workers}")
    return {"RSIC_WORKERS": declared} | ({"RSIC_LOGICAL_GPUS": "1"} if shape.gpus else {})


def _write_env(file: Path, variables: dict[str, str]) -> None:
    lines = ["unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_S3 RAY_AUTH_TOKEN"]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    lines += [f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"']
    file.write_text("\n".join(lines) + "\n")


def _monitor(head: Any) -> Any:
    return head.all_processes["monitor"][0].process


def _raylet(node: Any) -> Any:
    return node.all_processes["raylet"][0].process
