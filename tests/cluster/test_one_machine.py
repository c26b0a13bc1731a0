"""Faults and scale, with the Ray that `rsic run` starts for itself."""

import os
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import suppress

import psutil
import pytest

import rsic
from rsic.store import open_store
from tests.cluster.sites import SHARDS, WITNESS, Witness, captions_in, undisturbed, witnessed_spec
from tests.helpers import read_json, rsic_command, run_rsic, survivors, tiny_spec, wait_for, write_spec

pytestmark = pytest.mark.soak


@pytest.fixture
def witness(tmp_path, monkeypatch):
    shutil.copy(WITNESS, tmp_path)
    monkeypatch.setenv("WITNESS", str(tmp_path / "witness"))
    return Witness(tmp_path / "witness")


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "none", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def start(folder, spec, store):
    with (folder / "err").open("w") as err:
        return psutil.Popen(rsic_command("run", write_spec(folder, spec), "--store", store), stderr=err)


def test_a_full_disk_ends_the_run_with_advice_and_loses_nothing(witness, small_disk, scenes, tmp_path):
    spec, store, said = (
        witnessed_spec("full", [0.0, 0.1], dataset=str(scenes)),
        small_disk / "store",
        (tmp_path / "err").read_text,
    )
    witness.trap("epoch", 7)
    process = start(tmp_path, spec, store)
    witness.caught("epoch", 7, said)
    (unnamed := store / "features" / ("0" * 16)).mkdir()
    with suppress(OSError), (unnamed / "features.npy").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    witness.release("epoch", 7)
    assert process.wait(120) == 1 and "rsic prune" in said() and "Traceback" not in said(), said()

    assert rsic.prune(store)["features"]["files"] == 1
    assert start(tmp_path, spec, store).wait(300) == 0, said()
    assert len(witness.steps("shard")) == SHARDS and 16 < len(witness.steps("epoch")) <= 16 + 2
    assert captions_in(open_store(store), "full") == undisturbed(spec, scenes, tmp_path / "calm")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM], ids=lambda ending: ending.name)
def test_a_resume_leaves_a_stopped_trial_alone_and_a_new_value_trains_alone(witness, scenes, tmp_path, ending):
    def epochs():
        return Counter(step["smoothing"] for step in witness.steps("epoch"))

    spec = witnessed_spec("asha", [0.0, 1.0, 0.1], dataset=str(scenes), cpus=1, early_stopping="asha", grace_epochs=4)
    store, said = tmp_path / "store", (tmp_path / "err").read_text
    witness.trap("epoch", 8 + 4 + 2)
    process = start(tmp_path, spec, store)
    witness.caught("epoch", 8 + 4 + 2, said)
    ours = process.children(recursive=True)
    process.send_signal(ending)
    assert process.wait(60) == (1 if ending == signal.SIGTERM else -ending)
    wait_for(lambda: not survivors(ours), 90)
    assert rsic.status("asha", store)["status"] == ("incomplete" if ending == signal.SIGTERM else "interrupted")
    witness.release("epoch", 8 + 4 + 2)

    assert start(tmp_path, spec, store).wait(300) == 0, said()
    trials = {t["config"]["loss_args"]["smoothing"]: t for t in read_json(store / "runs/asha/results.json")["trials"]}
    assert (before := epochs()) == {0.0: 8, 1.0: 4, 0.1: trials[0.1]["epochs"] + 1} and trials[1.0][
        "status"
    ] == "stopped"
    spec["loss_args"]["smoothing"].append(0.2)
    assert start(tmp_path, spec, store).wait(300) == 0, said()
    assert list(epochs() - before) == [0.2] and len(witness.steps("shard")) == SHARDS


def test_a_killed_search_keeps_its_sampled_configurations(witness, scenes, tmp_path):
    spec = witnessed_spec("search", {"uniform": [0, 0.5]}, dataset=str(scenes), budget={"trials": 10}, epochs=3)
    store, said = tmp_path / "store", (tmp_path / "err").read_text
    witness.trap("epoch", 23)
    process = start(tmp_path, spec, store)
    witness.caught("epoch", 23, said)
    ours = process.children(recursive=True)
    process.kill()
    wait_for(lambda: not survivors(ours), 90)
    drawn = read_json(store / "runs/search/status.json")["draws"]
    witness.release("epoch", 23)
    assert start(tmp_path, spec, store).wait(300) == 0, said()
    results = read_json(store / "runs/search/results.json")
    assert len(drawn) >= 8 and results["draws"][: len(drawn)] == drawn and len(results["trials"]) == 10
    assert len(witness.steps("epoch")) <= 30 + len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("smoothings", "settings", "threads"), [([0.0], {}, 2), ([0.0, 0.1], {}, 1), ([0.0], {"cpus_per_trial": 1}, 1)]
)
def test_spare_cores_go_to_the_trials(witness, scenes, tmp_path, smoothings, settings, threads):
    spec = witnessed_spec("spare", smoothings, dataset=str(scenes), epochs=1, cpus=2, **settings)
    assert start(tmp_path, spec, tmp_path / "store").wait(300) == 0, (tmp_path / "err").read_text()
    assert {(step["threads"], step["resources"]["CPU"]) for step in witness.steps("epoch")} == {(threads, threads)}


def test_a_hung_trial_shows_as_running_and_then_fails_alone(witness, scenes, tmp_path):
    spec = witnessed_spec("hung", [0.0, 0.1], dataset=str(scenes), epochs=2, cpus=1, epoch_timeout_minutes=0.4)
    store, said = tmp_path / "store", (tmp_path / "err").read_text
    witness.trap("epoch", 1)
    process = start(tmp_path, spec, store)
    (step,) = witness.caught("epoch", 1, said)
    wait_for(lambda: rsic.status("hung", store)["counts"] == {"running": 1, "waiting": 1}, 15, said)
    wait_for(lambda: not psutil.pid_exists(step["pid"]), 60, said)
    witness.release("epoch", 1)
    assert process.wait(300) == 1 and "epoch 1 took longer than epoch_timeout_minutes (0.4)" in said(), said()
    assert rsic.status("hung", store)["counts"] == {"failed": 1, "complete": 1} and "Traceback" not in said()
    assert start(tmp_path, spec, store).wait(300) == 0, said()


def test_a_backbone_that_kills_every_worker_ends_the_run(scenes, tmp_path):
    deadly = "import os, sys, torch\nclass Net(torch.nn.AdaptiveAvgPool2d):\n"
    deadly += "    def forward(self, x): return os._exit(1) if len(x) > 4 else super().forward(x)\n"
    (tmp_path / "deadly.py").write_text(f"{deadly}def net(pretrained): return Net(2)\n")
    process = start(tmp_path, tiny_spec(scenes, backbone="deadly.py:net", cpus=1), tmp_path / "store")
    assert process.wait(900) == 1 and "extraction failed" in (tmp_path / "err").read_text()


def test_a_sweep_of_200_tiny_trials_completes(scenes, tmp_path):
    spec = tiny_spec(
        scenes, loss="tce", gamma=[n / 100 for n in range(1, 51)], seed=[0, 1, 2, 3], early_stopping="none"
    )
    done = run_rsic("run", write_spec(tmp_path, spec), "--store", tmp_path / "store")
    assert done.returncode == 0, done.stderr[-2000:]
    assert rsic.status("tiny", tmp_path / "store")["counts"] == {"complete": 200}
    assert len(list((tmp_path / "store/runs/tiny/tensorboard").iterdir())) == 200
