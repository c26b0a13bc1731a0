"""`ray job submit` on the cluster of `make cluster`, with Ray's autoscaler, a head without CPUs, and no worker yet."""

import ipaddress
import json
import os
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError

import psutil
import pytest

import rsic
from rsic.sweep.status import read_log
from tests.cluster.sites import SHARDS, captions_in, control, local_site, undisturbed, witnessed_spec
from tests.helpers import ROOT, survivors, wait_for

SPEC = witnessed_spec("grown", [0.0, 0.1], seed=0, epochs=4, precision="auto")
LABELS = [f"backbone loss smoothing={smoothing}" for smoothing in (0.0, 0.1)]


@pytest.fixture(scope="module")
def site(tmp_path_factory, scenes):
    """With a short idle time, a busy machine would replace the nodes between stages. test_autoscaling.py has that."""
    with local_site(tmp_path_factory.mktemp("site"), "--autoscaler=v2", "--gpus=1", "--idle-seconds=60") as site:
        site.upload(scenes)
        yield site


@pytest.fixture(scope="module")
def grown(site):
    """Each stage is paused until both workers have started it."""
    witness, store, at_first = site.witness, site.store.address(), site.workers()
    for kind in ("shard", "epoch"):
        witness.trap(kind, 1)
    job = site.submit("run", SPEC)
    wait_for(lambda: "Waiting for a node" in str(site.stage_of("grown")), 300, job.log)
    extracting = witness.caught("shard", 1, job.log, times=2)
    witness.release("shard", 1)
    training = witness.caught("epoch", 1, job.log, times=2)
    wait_for(lambda: rsic.status("grown", store)["counts"] == {"running": 2}, 60, job.log)
    live = rsic.status("grown", store)
    witness.release("epoch", 1)
    assert job.wait() == 0, job.log()
    at_once = {"shard": extracting, "epoch": training}
    return SimpleNamespace(job=job, at_first=at_first, at_once=at_once, live=live)


def test_the_sweep_goes_from_no_worker_to_a_report_with_the_captions_of_one_process(site, grown, scenes, tmp_path):
    assert grown.at_first == []
    assert captions_in(site.store, "grown") == undisturbed(SPEC | {"precision": "bf16"}, scenes, tmp_path)
    assert b"The worst cases" in site.store.read("runs/grown/report.html")


def test_extraction_and_trials_each_fill_the_cluster_and_repeat_nothing(site, grown):
    assert [len({step["node"] for step in steps}) for steps in grown.at_once.values()] == [2, 2]
    assert (len(site.witness.steps("shard")), len(site.witness.steps("epoch"))) == (SHARDS, 2 * 4)


def test_the_work_asks_for_the_workers_gpus_and_auto_precision_follows_it(site, grown):
    asked = [{step["resources"]["GPU"] for step in site.witness.steps(kind)} for kind in ("shard", "epoch")]
    assert asked == [{1}, {0.25}]
    trials = site.store.read_record("runs/grown/results.json", 1)["trials"]
    assert {trial["config"]["precision"] for trial in trials} == {"bf16"}


def test_the_store_alone_shows_a_trial_running_in_its_first_epoch_and_the_run_finished(site, grown):
    assert grown.live["status"] == "running"
    assert [(t["label"], t["status"], t["epochs"]) for t in grown.live["trials"]] == [(n, "running", 0) for n in LABELS]
    (listed,) = rsic.runs(site.store.address())
    assert (listed["status"], listed["counts"]) == ("complete", {"complete": 2})
    assert site.store.names("leases") == []


def test_the_logs_are_plain_lines_and_are_kept_in_the_store(site, grown):
    stored, shown = read_log("grown", site.store.address()), grown.job.log()
    assert not any(text in shown for text in ("\x1b", "\r", "Traceback")), shown
    waiting = "Waiting for a node with 1 CPU, for up to 20 minutes"
    for text in ("its upload is read", waiting, "joined the cluster", f"{LABELS[1]}: epoch 4/4"):
        assert text in shown and text in stored


def test_a_store_that_the_job_would_lose_is_refused(site):
    job = site.submit("run", SPEC, "--store", "rsic-store")
    assert job.wait() == 2 and "which Ray deletes" in job.log()


@pytest.mark.parametrize(("token", "code"), [("", 401), ("another", 403)])
def test_the_jobs_api_needs_the_token(site, token, code):
    assert isinstance(site.get("/api/jobs/"), list)
    with pytest.raises(HTTPError) as refusal:
        site.get("/api/jobs/", token)
    assert refusal.value.code == code


def test_no_secret_is_in_a_log_a_runtime_environment_or_the_store(site, grown):
    logs = [path.read_bytes() for path in Path(site.state()["logs"]).glob("*/session_2*/logs/**/*") if path.is_file()]
    shown = [
        json.dumps(site.get(path)).encode()
        for path in ("/api/jobs/", "/api/v0/actors?detail=1", "/api/v0/runtime_envs")
    ]
    stored = [site.store.read(name) for name in site.store.names("") if not name.startswith("datasets/")]
    assert len(logs) > 20 and len(stored) > 20 and b"working_dir" in shown[0]
    for secret in (os.environ["AWS_SECRET_ACCESS_KEY"], site.token):
        assert not any(secret.encode() in data for data in [*logs, *shown, *stored, site.said.encode()])


def test_the_workers_are_released_once_they_are_idle(site, grown):
    assert len(site.get("/api/v0/nodes")["data"]["result"]["result"]) >= 3
    wait_for(lambda: site.workers() == [], 180)


@pytest.mark.parametrize(("flag", "said"), [("--cpus=2", "cluster-stop"), ("--port=99999", "must be from 0 to 65535")])
def test_invalid_flags_are_refused(site, flag, said):
    command = [sys.executable, "-m", "cluster.local", "start", f"--folder={site.folder}", flag]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and said in done.stderr and "Traceback" not in done.stderr


def test_the_checkout_is_far_below_rays_upload_limit(tmp_path):
    from ray._private.runtime_env.packaging import create_package

    create_package(str(ROOT), tmp_path / "sent.zip", include_gitignore=True)
    assert "jobs/ucm-tce.yaml" in zipfile.ZipFile(tmp_path / "sent.zip").namelist()
    assert (tmp_path / "sent.zip").stat().st_size < 5 * 1024**2


def test_the_cluster_keeps_to_loopback_and_stops_completely(site):
    """This test must run last."""
    supervisor = psutil.Process(int((site.folder / "pid").read_text()))
    processes, addresses = [supervisor, *supervisor.children(recursive=True)], set()
    for process in processes:
        with suppress(psutil.Error):
            addresses |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
    assert addresses and all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses), addresses
    assert "ray job submit" in site.said and len(processes) > 10
    control("stop", site.folder)
    assert survivors(processes) == []
