"""Each command starts with no worker node, on both autoscalers. test_jobs.py covers v2 with declared workers."""

import json
import os
from unittest.mock import patch

import numpy as np
import pytest
import torch

import rsic
from rsic.store import open_store
from tests.cluster.sites import captions_in, local_site, undisturbed, witnessed_spec
from tests.helpers import wait_for
from tests.rasters import geotiff

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module", params=["v1 declared", "v1 undeclared", "v2 undeclared"])
def booted(request, tmp_path_factory, scenes):
    version, is_declared = request.param[:2], "undeclared" not in request.param
    flags = [f"--autoscaler={version}", "--gpus=1", "--idle-seconds=10"]
    with (
        patch.dict(os.environ, {} if is_declared else {"RSIC_WORKERS": ""}),
        local_site(tmp_path_factory.mktemp("site"), *flags) as site,
    ):
        site.is_declared = is_declared
        site.upload(scenes)
        yield site


@pytest.fixture
def site(booted):
    booted.witness.clear()
    wait_for(lambda: booted.workers() == [], 120)
    return booted


def test_a_run_fills_the_cluster_in_each_stage_and_lets_an_idle_worker_go(site, scenes, tmp_path):
    witness, spec = site.witness, witnessed_spec("grown", [0.0, 0.1], epochs=4)
    for trap in (("shard", 1), ("epoch", 1), ("epoch", 8)):
        witness.trap(*trap)
    job = site.submit("run", spec)
    for kind, gpus in (("shard", 1), ("epoch", 0.25)):
        steps = witness.caught(kind, 1, job.log, times=2)
        assert len({step["node"] for step in steps}) == 2 and {step["resources"]["GPU"] for step in steps} == {gpus}
        witness.release(kind, 1)
    wait_for(lambda: rsic.status("grown", site.store.address())["counts"].get("complete") == 1, 120, job.log)
    wait_for(lambda: len(site.workers()) == 1, 120, job.log)
    witness.release("epoch", 8)
    assert job.wait() == 0 and "Traceback" not in job.log(), job.log()
    assert len(witness.steps("epoch")) == 8 and captions_in(site.store, "grown") == undisturbed(spec, scenes, tmp_path)


def test_a_nightly_run_gets_its_worker(site):
    job = site.submit("nightly", witnessed_spec("night", [0.0], epochs=1))
    assert job.wait() == 0 and len(site.witness.steps("epoch")) == 1, job.log()


def test_doctor_waits_for_a_worker_checks_every_node_and_suggests_a_fix(site):
    job = site.submit("doctor", witnessed_spec("sick", [0.0], dataset="s3://rsic/nothing"), "--json")
    assert job.wait() == 1, job.log()
    report = json.loads(job.log()[job.log().index("{\n") :])
    assert len(report["nodes"]) == 2
    for node in report["nodes"]:
        results = {check["check"]: check["result"] for check in node["checks"]}
        lacks_its_gpu = "driver" not in node["node"] and not torch.cuda.is_available()
        failed = [name for name, result in results.items() if result != "ok"]
        assert failed == [*["GPU"] * lacks_its_gpu, "dataset"], node
        assert [check["check"] for check in node["checks"] if check["cure"]] == failed


def test_scenes_are_captioned_on_the_workers_that_come(site, model):
    bucket = open_store("s3://rsic/archive")
    for name in (folder := open_store(model)).names(""):
        bucket.write(f"model/{name}", folder.read(name))
    for seed in range(2):
        bucket.write(
            f"scenes/{seed}.tif", geotiff(np.random.default_rng(seed).integers(1, 255, (128, 256, 3), "uint8"))
        )
    paths = map(bucket.address, ("model", "scenes"))
    job = site.start("caption", *paths, "--tile=128", "--distributed", "-o", bucket.address("tiles"))
    assert job.wait() == 0 and "Captioned 4 tiles of 2 scenes" in job.log(), job.log()
    assert "Waiting for a node with 1 CPU" in job.log()


def test_a_trial_that_no_worker_can_hold_is_refused_or_waited_for_no_longer_than_the_limit(site):
    job = site.submit("run", witnessed_spec("large", [0.0], cpus_per_trial=3, node_timeout_minutes=0.2), "--fresh")
    if site.is_declared:
        assert job.wait() == 2 and "a trial needs 3 CPUs" in job.log(), job.log()
    else:
        assert job.wait() == 1 and "no node with 3 CPUs joined within 0.2 minutes" in job.log(), job.log()
    assert "cpus_per_trial" in job.log() and "Traceback" not in job.log() and site.witness.steps("shard") == []
