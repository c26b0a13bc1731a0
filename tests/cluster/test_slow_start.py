"""Nodes whose agents never start."""

import pytest

from tests.cluster.sites import local_site
from tests.helpers import run_rsic, tiny_spec, wait_for, write_spec
from tests.stalling import DASHBOARD_AGENT, RUNTIME_ENV_AGENT, stall_file


@pytest.fixture
def stall(tmp_path, monkeypatch):
    return stall_file(tmp_path, monkeypatch)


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
