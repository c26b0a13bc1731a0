"""On the cluster of `make cluster`, one sweep loses a worker twice and then its driver."""

import json
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

import rsic
from rsic.sweep.status import read_log
from tests.cluster.browsing import browser_page, tensorboard
from tests.cluster.sites import SHARDS, captions_in, local_site, undisturbed, witnessed_spec
from tests.helpers import wait_for

pytestmark = pytest.mark.soak

SPEC = witnessed_spec("shaken", [0.0, 0.1], seed=0)
LABELS = [f"backbone loss smoothing={smoothing}" for smoothing in (0.0, 0.1)]


@pytest.fixture(scope="module")
def site(tmp_path_factory, scenes):
    with local_site(tmp_path_factory.mktemp("site")) as site:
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
        site.kill_worker(step["node"])
        witness.release(*trap)

    trainer = witness.caught("epoch", 11, first.log)[0]["pid"]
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
    return SimpleNamespace(first=first, second=second, live=live, killed=killed, trainer=trainer)


def test_the_sweep_ends_with_the_captions_of_an_undisturbed_one(site, shaken, scenes, tmp_path):
    assert captions_in(site.store, "shaken") == undisturbed(SPEC, scenes, tmp_path)


def test_each_fault_repeats_one_shard_or_one_epoch_of_each_trial_that_it_hits(site, shaken):
    assert len(site.witness.steps("shard")) == SHARDS + 1, shaken.first.log()
    assert 2 * 8 + 1 < len(site.witness.steps("epoch")) <= 2 * 8 + 1 + 2
    assert len({step["node"] for step in site.witness.steps("epoch")}) > 1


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
    assert len(homes) == 4 and sum(bool(list(home.rglob("shards/*/*.npy"))) for home in homes) >= 2
    assert len([name for name in site.store.names("backbones") if name.endswith(".safetensors")]) == 1


def test_an_actors_log_names_its_trials(site, shaken):
    logs = Path(site.state()["logs"]).glob(f"*/session_2*/logs/worker-*-{shaken.trainer}.err")
    assert any(f"This actor now trains {label}." in log.read_text() for log in logs for label in LABELS)


def test_a_browser_shows_the_actors_on_the_dashboard_and_the_curves_in_tensorboard(site, shaken, tmp_path):
    with tensorboard(site.store.address("runs/shaken/tensorboard"), tmp_path / "log") as url, browser_page() as page:
        page.goto(f"{site.url}/#/actors")
        page.get_by_role("dialog").locator("input").fill(site.token)
        page.get_by_role("dialog").get_by_role("button", name="Submit").click()
        page.get_by_text("trials of shaken").first.wait_for()

        page.goto(f"{url}/#timeseries")
        for text in (*LABELS, "best_val_cider"):
            page.get_by_text(text).first.wait_for()
        page.goto(f"{url}/#hparams")
        table = page.locator("tf-hparams-table-view")
        table.get_by_text("0.10000", exact=True).wait_for()
        assert all(table.get_by_text(column, exact=True).count() for column in ("smoothing", "best_val_cider"))
