"""How a run's own Ray starts and ends."""

import os
import subprocess
import sys

import pytest

from tests.helpers import call_rsic, run_rsic, tiny_spec, write_spec

# As in a run, Ray's generators lie in reference cycles, and a second thread works while Ray shuts down.
FREED_BY_ANOTHER_THREAD = """
import gc, sys, threading, time
from unittest.mock import patch
from rsic.pipeline.cluster import ray_cluster

def litter():
    while True:
        cycle = [generators.pop()] if generators else []
        cycle.append(cycle)
        del cycle
        [[] for _ in range(1000)]
        time.sleep(0.001)

def nothing():
    yield

if sys.argv[1] == "collecting":
    patch("gc.disable").start()
with ray_cluster(cpus=1, verbose=False):
    import ray
    stream = ray.remote(num_cpus=2)(nothing)
    generators = [stream.remote() for _ in range(3000)]
    threading.Thread(target=litter, daemon=True).start()
print("ended")
"""


def shut_down(how, **variables):
    command = [sys.executable, "-c", FREED_BY_ANOTHER_THREAD, how]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=300)


def test_ray_starts_in_a_long_tmpdir_and_ends_while_another_thread_frees_its_objects(tmp_path):
    (long := tmp_path / ("scratch" * 12)).mkdir()
    done = shut_down("as rsic does", TMPDIR=str(long))
    assert (done.returncode, done.stdout) == (0, "ended\n"), done.stderr
    assert list(long.glob("ray/session_2*/logs/raylet.out")), "Ray's files belong in TMPDIR"


@pytest.mark.soak
def test_a_collection_in_another_thread_would_kill_the_process_as_ray_shuts_down():
    done = shut_down("collecting")
    assert done.returncode and "core worker has already been shutdown" in done.stdout + done.stderr


def test_without_bash_the_run_says_so_before_ray_starts(own_scenes, tmp_path):
    spec = write_spec(tmp_path, tiny_spec(own_scenes))
    done = call_rsic("run", spec, "--store", tmp_path / "store", env={"PATH": str(tmp_path)})
    assert done.exit_code == 2 and "Ray starts its workers with bash, which is not on PATH" in done.stderr


@pytest.mark.soak
def test_workers_that_cannot_start_end_the_run_with_the_cause(own_scenes, tmp_path):
    (tmp_path / "bash").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "bash").chmod(0o755)
    spec = write_spec(tmp_path, tiny_spec(own_scenes, node_timeout_minutes=1))
    broken = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    done = run_rsic("run", spec, "--store", tmp_path / "store", env=broken, timeout=150)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert "Waiting for Ray to start a worker process" in done.stderr and "raylet.err" in done.stderr
