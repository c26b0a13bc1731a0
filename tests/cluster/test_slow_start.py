"""On a busy machine Ray's agents start late, and their raylet does not wait for long. Here they never start."""

import subprocess
import sys

import pytest

from tests.cluster.sites import local_site
from tests.helpers import run_rsic, tiny_spec, wait_for, write_spec

DASHBOARD_AGENT, RUNTIME_ENV_AGENT = "dashboard/agent.py", "runtime_env/agent/main.py"
STALL = """
import os, pathlib, sys, time
raylet = os.getppid()
order = pathlib.Path(__file__).with_name("stall")
if order.exists() and any(argument.endswith(order.read_text()) for argument in sys.orig_argv):
    order.unlink()
    while os.getppid() == raylet:
        time.sleep(0.5)
    os._exit(1)
"""
ONE_TASK = """
from rsic.pipeline.cluster import ray_cluster
with ray_cluster(cpus=1, verbose=True):
    import ray
    print(ray.get(ray.remote(lambda: 6 * 7).remote()))
"""


@pytest.fixture
def stall(tmp_path, monkeypatch):
    """A file. The next Python program that it names deletes it, and hangs for as long as its parent lives."""
    (folder := tmp_path / "path").mkdir()
    (folder / "sitecustomize.py").write_text(STALL)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder / "stall"


def test_a_runs_own_ray_does_not_wait_for_the_dashboards_agent(stall):
    stall.write_text(DASHBOARD_AGENT)
    done = subprocess.run([sys.executable, "-c", ONE_TASK], capture_output=True, text=True, timeout=300)
    assert "42" in done.stdout.split() and not stall.exists(), done.stderr


@pytest.mark.soak
def test_a_ray_that_cannot_start_gives_one_message(stall, scenes, tmp_path):
    stall.write_text(RUNTIME_ENV_AGENT)
    done = run_rsic("run", write_spec(tmp_path, tiny_spec(scenes)), "--store", tmp_path / "store")
    assert done.returncode == 1 and "Ray did not start" in done.stderr and "Traceback" not in done.stderr, done.stderr


@pytest.mark.soak
def test_the_local_cluster_starts_a_slow_head_and_a_slow_replacement_again(stall, tmp_path):
    stall.write_text(DASHBOARD_AGENT)
    with local_site(tmp_path, "--workers=1") as site:
        said = (site.folder / "log").read_text
        stall.write_text(DASHBOARD_AGENT)
        (lost,) = site.state()["workers"]
        site.kill_worker(lost)
        wait_for(lambda: lost not in site.state()["workers"], 200, said)
        assert said().count("is started again") == 2 and f"{lost[:6]} has died" in said()
        nodes = site.get("/api/v0/nodes")["data"]["result"]["result"]
        assert sorted(node["state"] for node in nodes) == ["ALIVE", "ALIVE", "DEAD"]
