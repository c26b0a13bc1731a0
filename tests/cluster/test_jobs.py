"""`ray job submit` on the cluster of `make cluster`. One sweep loses a worker twice and then its driver."""

import ipaddress
import json
import os
import signal
import zipfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.error import HTTPError

import psutil
import pytest
import torch

import rsic
from rsic.upkeep.runs import read_log
from tests.cluster.browsing import browser_page, tensorboard
from tests.cluster.sites import SHARDS, captions_in, control, local_site, undisturbed, witnessed_spec
from tests.helpers import ROOT, survivors, wait_for

SPEC = witnessed_spec("shaken", [0.0, 0.1], seed=0)
LABELS = [f"backbone loss smoothing={smoothing}" for smoothing in (0.0, 0.1)]


@pytest.fixture(scope="module")
def site(tmp_path_factory, scenes):
    with local_site(tmp_path_factory.mktemp("site"), "--gpus=1") as site:
        site.upload(scenes)
        yield site


@pytest.fixture(scope="module")
def shaken(site):
    witness, store = site.witness, site.store.address()
    for trap in (("shard", 2), ("epoch", 4), ("epoch", 11)):
        witness.trap(*trap)
    first = site.submit("run", SPEC)
    for trap in (("shard", 2), ("epoch", 4)):
        step = witness.caught(*trap, first.log)[0]
        title = " ".join(psutil.Process(step["pid"]).cmdline())
        site.kill_worker(step["node"])
        witness.release(*trap)

    witness.caught("epoch", 11, first.log)
    wait_for(lambda: "It resumes" in read_log("shaken", store), 120, first.log)
    wait_for(lambda: site.store.names("runs/shaken/tensorboard"), 30, first.log)
    live = rsic.status("shaken", store)
    (lease,) = site.store.names("leases")
    os.kill(json.loads(site.store.read(f"leases/{lease}"))["pid"], signal.SIGKILL)
    assert first.wait() != 0
    killed = rsic.status("shaken", store)
    witness.release("epoch", 11)

    second = site.submit("run", SPEC)
    assert second.wait() == 0, second.log()
    return SimpleNamespace(first=first, second=second, live=live, killed=killed, title=title)


def test_the_sweep_ends_with_the_captions_of_an_undisturbed_one(site, shaken, scenes, tmp_path):
    assert captions_in(site.store, "shaken") == undisturbed(SPEC, scenes, tmp_path)


def test_each_fault_repeats_one_shard_or_one_epoch_of_each_trial_that_it_hits(site, shaken):
    assert len(site.witness.steps("shard")) == SHARDS + 1, shaken.first.log()
    assert 2 * 8 + 1 < len(site.witness.steps("epoch")) <= 2 * 8 + 1 + 2
    assert len({step["node"] for step in site.witness.steps("epoch")}) > 1


def test_extractors_and_trials_ask_for_the_workers_logical_gpus(site, shaken):
    asked = [{step["resources"]["GPU"] for step in site.witness.steps(kind)} for kind in ("shard", "epoch")]
    assert asked == [{1}, {0.25}]


def test_the_store_alone_shows_the_run_live_killed_and_finished(site, shaken):
    assert (shaken.live["status"], shaken.killed["status"]) == ("running", "interrupted")
    assert [trial["label"] for trial in shaken.live["trials"]] == LABELS
    assert 0 < sum(trial["epochs"] for trial in shaken.live["trials"]) < 16
    (listed,) = rsic.runs(site.store.address())
    assert (listed["status"], listed["counts"]) == ("complete", {"complete": 2})
    assert site.store.names("leases") == []


def test_the_logs_are_plain_lines_and_are_kept_in_the_store(site, shaken):
    stored = read_log("shaken", site.store.address())
    shown = shaken.first.log() + shaken.second.log()
    assert not any(text in shown for text in ("\x1b", "\r", "Traceback")), shown
    for text in ("its upload is read", "left the cluster", "It resumes from its last epoch", f"{LABELS[1]}: epoch 8/8"):
        assert text in shown and text in stored


def test_workers_get_the_weights_from_the_store_and_share_no_cache(site, shaken):
    homes = list((site.folder / "workers").iterdir())
    assert len(homes) == 4 and sum(bool(list(home.rglob("features.npy"))) for home in homes) >= 2
    assert len([name for name in site.store.names("backbones") if name.endswith(".safetensors")]) == 1


def test_doctor_checks_every_node_and_gives_a_cure(site, shaken):
    job = site.submit("doctor", SPEC | {"name": "sick", "dataset": "s3://rsic/nothing"}, "--json")
    assert job.wait() == 1
    report = json.loads(job.log()[job.log().index("{\n") :])
    assert len(report["nodes"]) == 3
    for node in report["nodes"]:
        results = {check["check"]: check["result"] for check in node["checks"]}
        lacks_its_gpu = "driver" not in node["node"] and not torch.cuda.is_available()
        failed = [name for name, result in results.items() if result != "ok"]
        assert failed == [*["GPU"] * lacks_its_gpu, "dataset"], node
        assert [check["check"] for check in node["checks"] if check["cure"]] == failed


def test_a_store_that_the_job_would_lose_is_refused(site):
    job = site.submit("run", SPEC, "--store", "rsic-store")
    assert job.wait() == 2 and "which Ray deletes" in job.log()


@pytest.mark.parametrize(("token", "code"), [("", 401), ("another", 403)])
def test_the_jobs_api_needs_the_token(site, token, code):
    assert isinstance(site.get("/api/jobs/"), list)
    with pytest.raises(HTTPError) as refusal:
        site.get("/api/jobs/", token)
    assert refusal.value.code == code


def test_no_secret_is_in_a_log_a_runtime_environment_or_the_store(site, shaken):
    logs = [path.read_bytes() for path in Path(site.state()["logs"]).glob("*/session_2*/logs/**/*") if path.is_file()]
    shown = [
        json.dumps(site.get(path)).encode()
        for path in ("/api/jobs/", "/api/v0/actors?detail=1", "/api/v0/runtime_envs")
    ]
    stored = [site.store.read(name) for name in site.store.names("") if not name.startswith("datasets/")]
    assert len(logs) > 20 and len(stored) > 20 and b"working_dir" in shown[0]
    for secret in (os.environ["AWS_SECRET_ACCESS_KEY"], site.token):
        assert not any(secret.encode() in data for data in [*logs, *shown, *stored, site.said.encode()])


def test_a_browser_shows_the_labels_on_the_dashboard_and_the_curves_in_tensorboard(site, shaken, tmp_path):
    actors = site.get("/api/v0/actors?detail=1")["data"]["result"]["result"]
    job = shaken.second.details()["job_id"]
    with tensorboard(site.store.address("runs/shaken/tensorboard"), tmp_path / "log") as url, browser_page() as page:
        page.goto(f"{site.url}/#/actors")
        page.get_by_role("dialog").locator("input").fill(site.token)
        page.get_by_role("dialog").get_by_role("button", name="Submit").click()
        page.get_by_text("trials of shaken").first.wait_for()
        actor = next(actor for actor in actors if actor["job_id"] == job and actor["repr_name"])
        page.goto(f"{site.url}/#/actors/{actor['actor_id']}")
        page.get_by_text("Tasks History").click()
        page.get_by_text("backbone loss smoothing=").first.wait_for()
        assert shaken.title.strip().removeprefix("ray::") in LABELS, "the Cluster page lists each process by its title"

        page.goto(f"{url}/#timeseries")
        for text in (*LABELS, "best_val_cider"):
            page.get_by_text(text).first.wait_for()
        page.goto(f"{url}/#hparams")
        table = page.locator("tf-hparams-table-view")
        table.get_by_text("0.10000", exact=True).wait_for()
        assert all(table.get_by_text(column, exact=True).count() for column in ("smoothing", "best_val_cider"))


def test_the_checkout_is_far_below_rays_upload_limit(tmp_path):
    from ray._private.runtime_env.packaging import create_package

    create_package(str(ROOT), tmp_path / "sent.zip", include_gitignore=True)
    assert "jobs/ucm-tce.yaml" in zipfile.ZipFile(tmp_path / "sent.zip").namelist()
    assert (tmp_path / "sent.zip").stat().st_size < 5 * 1024**2


def test_the_cluster_keeps_to_loopback_and_stops_whole(site):
    """This one goes last."""
    supervisor = psutil.Process(int((site.folder / "pid").read_text()))
    processes, addresses = [supervisor, *supervisor.children(recursive=True)], set()
    for process in processes:
        with suppress(psutil.Error):
            addresses |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
    assert addresses and all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses), addresses
    assert "ray job submit" in site.said and len(processes) > 10
    control("stop", site.folder)
    assert survivors(processes) == []
