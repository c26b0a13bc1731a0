"""The real command on real Ray. Each start of Ray takes many seconds, so tests share sweeps where they can."""

import ipaddress
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import rsic
from rsic.store import open_store
from rsic.vision.features import open_features
from tests.helpers import (
    OWN,
    read_json,
    rsic_command,
    survivors,
    tiny_spec,
    write_spec,
)


def watch(process, until=lambda: False):
    """Follow a command until it exits or `until` holds. Return its processes, their addresses and Ray's settings."""
    seen = SimpleNamespace(processes=set(), addresses=set(), usage=set())
    deadline = time.monotonic() + 400
    while process.poll() is None and not until():
        assert time.monotonic() < deadline, "the command hangs"
        with suppress(psutil.Error):
            members = {member.pid: member for member in [process, *process.children(recursive=True)]}
            seen.processes.update(members.values())
            # Asking each process would read the kernel's tables once for each, which takes half a core.
            ours = [each for each in psutil.net_connections() if each.pid in members]
            seen.addresses |= {end.ip for each in ours for end in (each.laddr, each.raddr) if end}
            for member in members.values():
                # Ray's other processes get the raylet's settings. The dashboard's server, which reports, never starts.
                assert not any(part.endswith("dashboard.py") for part in member.cmdline())
                if member.name() == "raylet" and (env := member.environ()):
                    probes_metadata = not Path(env["HOME"], "ray_bootstrap_config.yaml").exists()
                    seen.usage.add((env["RAY_USAGE_STATS_ENABLED"], probes_metadata))
        time.sleep(0.8)
    return seen


@pytest.fixture(scope="module")
def swept(scenes, tmp_path_factory):
    """Two backbones of different input sizes, two losses of the table, a hopeless one and two seeds."""
    folder = tmp_path_factory.mktemp("swept")
    loss = shutil.copy(OWN, folder / "mine.py")
    backbones, losses = [f"{OWN}:tiny_backbone", "test_resnet"], ["pce", "tce", f"{loss}:useless"]
    spec = tiny_spec(scenes, backbone=backbones, weights="random", loss=losses, seed=[0, 1], epochs=5, grace_epochs=3)
    arguments = ["run", write_spec(folder, spec), "--store", folder / "store"]
    with (folder / "out").open("w") as out, (folder / "err").open("w") as err:
        process = psutil.Popen(rsic_command(*arguments), stdout=out, stderr=err)
        seen = watch(process)
    out, err = (folder / "out").read_text(), (folder / "err").read_text()
    assert process.returncode == 0, err
    store = folder / "store"
    results = read_json(store / "runs/tiny/results.json")
    return SimpleNamespace(spec=spec, store=store, results=results, seen=seen, out=out, err=err)


@pytest.fixture
def store_copy(swept, tmp_path):
    return shutil.copytree(swept.store, tmp_path / "store")


def test_the_sweep_is_ranked_scored_and_printed(swept):
    results = swept.results
    assert (results["format"], results["status"], len(results["trials"] + results["skipped"])) == (1, "complete", 12)
    for trial in results["trials"]:
        curve = [epoch["val_cider"] for epoch in trial["history"]]
        assert trial["val"]["cider"] == pytest.approx(curve[trial["best_epoch"] - 1]) == max(curve)
        assert len(read_json(swept.store / "runs/tiny" / trial["predictions"])) == 15
        assert trial["status"] == "stopped" or f"{trial['test']['cider']:.3f}" in swept.out
    assert {bool(row["val"]) for row in results["ranking"] if row["status"] == "stopped"} == {False}
    assert results["ranking"][0]["val"]["cider"] > 2
    assert all(text in swept.out for text in ("±", "nearest image, test_resnet", "stopped at epoch 3"))
    assert read_json(swept.store / "runs/tiny" / results["audit"])["splits"] == results["images"]


def test_hopeless_trials_stop_and_controls_finish(swept):
    def outcomes(loss):
        trials = (trial for trial in swept.results["trials"] if trial["config"]["loss"].endswith(loss))
        return [(trial["status"], trial["epochs"]) for trial in trials]

    assert outcomes("useless") == [("stopped", 3)] * 2
    assert outcomes("pce") == [("complete", 5)] * 4
    page = (swept.store / "runs/tiny/report.html").read_text()
    assert "useless seed=0: stopped at epoch 3" in page and "The worst cases" in page and "report.html" in swept.out


def test_ray_is_silent_stays_on_loopback_and_leaves_nothing(swept):
    ours = (
        "Loading",
        "Starting Ray",
        "Starting the workers",
        "Extracting",
        "Training",
        "tiny_backbone ",
        "test_resnet ",
    )
    ours += ("Scoring", "Auditing", "note: ", "Captioning", "Making the report")
    assert [line for line in swept.err.splitlines() if not line.startswith(ours)] == []
    assert swept.out.startswith("\ntiny, ranked")
    addresses = [ipaddress.ip_address(address.removeprefix("::ffff:")) for address in swept.seen.addresses]
    assert addresses and all(address.is_loopback for address in addresses), addresses
    assert swept.seen.usage == {("0", False)}
    assert len(swept.seen.processes) > 5 and survivors(swept.seen.processes) == []


def test_ray_computes_what_one_process_does(swept, tmp_path):
    best = next(trial for trial in swept.results["trials"] if trial["id"] == swept.results["best"]["trial"])
    for backbone in swept.spec["backbone"]:
        rsic.train(swept.spec | {"backbone": backbone, "loss": "pce", "seed": 0, "epochs": 1}, tmp_path)
    for key in open_store(tmp_path).folders("features"):
        on_ray, here = (open_features(open_store(store), key)[:] for store in (swept.store, tmp_path))
        np.testing.assert_allclose(on_ray, here, atol=1e-5)
    alone = rsic.train(swept.spec | {key: best["config"][key] for key in ("backbone", "loss", "seed")}, tmp_path)
    assert alone["id"] == best["id"]
    assert alone["predictions"] == read_json(swept.store / "runs/tiny" / best["predictions"])


def test_the_best_model_gives_the_stored_captions(swept, scenes):
    predictions = read_json(swept.store / f"runs/tiny/trials/{swept.results['best']['trial']}/test.json")
    captioner = rsic.load(swept.store / "runs/tiny/best", trust_code=True)
    captions = captioner.caption([scenes / f"images/{row['image_id']}.png" for row in predictions])
    assert captions == [row["caption"] for row in predictions]
    kinds = {path.name.removesuffix(".rsic").rpartition(".")[2] for path in swept.store.rglob("*") if path.is_file()}
    assert kinds == {"json", "md", "npy", "safetensors", "log", "tfevents", "html"}


def test_a_second_run_gives_the_same_results_without_ray_or_timm(swept, store_copy):
    script = f"import rsic, sys; rsic.run({swept.spec!r}, {str(store_copy)!r}); print(*sys.modules)"
    assert {"ray", "timm"}.isdisjoint(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert read_json(store_copy / "runs/tiny/results.json") == swept.results
    assert not (store_copy / "runs/tiny/history").exists()


@pytest.mark.soak
def test_ctrl_c_leaves_no_process_and_loses_no_epoch(swept, store_copy, tmp_path):
    spec = swept.spec | {"backbone": f"{OWN}:tiny_backbone", "loss": "pnce", "seed": 0, "epochs": 60, "cpus": 2}
    command = rsic_command("run", write_spec(tmp_path, spec), "--store", store_copy, "--set", "name=cut")
    before = set(store_copy.glob("trials/*/trial.json"))
    with (tmp_path / "err").open("w") as err:
        # As a terminal does: the signal goes to the whole group, and is not ignored.
        listen = {"process_group": 0, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
        process = psutil.Popen(command, stderr=err, **listen)
        seen = watch(process, until=lambda: "epoch 2/" in (tmp_path / "err").read_text())
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 1
    assert survivors(seen.processes) == []
    said = (tmp_path / "err").read_text()
    assert "up to 1 at a time, on 2 cores each" in said and "Interrupted" in said and "Traceback" not in said
    assert read_json(store_copy / "runs/cut/results.json")["status"] == "incomplete"
    assert "The run was interrupted" in (store_copy / "runs/cut/report.html").read_text()
    (record,) = set(store_copy.glob("trials/*/trial.json")) - before
    stored = read_json(record)["history"]
    assert 2 <= len(stored) < 60
    assert rsic.train(spec | {"cpus": 1}, store_copy)["history"][: len(stored)] == stored


@pytest.mark.soak
@pytest.mark.parametrize("where", ["folder", "s3"])
def test_damage_that_a_worker_finds_is_computed_again(twenty_scenes, tmp_path, request, where):
    spec, address = tiny_spec(twenty_scenes), request.getfixturevalue("s3") if where == "s3" else tmp_path / "store"
    expected = rsic.train(spec | {"seed": 1}, tmp_path / "clean")["history"][-1]["loss"]
    rsic.train(spec, address)
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)  # the workers' copies of the bucket's files are sound
    store = open_store(address)
    damaged = [name for name in store.names("") if name.startswith(("shards/", "backbones/")) and "json" not in name]
    for name in damaged:
        store.write(name, (data := store.read(name))[: len(data) // 2].ljust(len(data), b"\0"))
    command = rsic_command("run", write_spec(tmp_path, spec | {"seed": 1}), "--store", address)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert len(damaged) == 2 and all(f"{name} is damaged" in done.stderr for name in damaged)
    (trial,) = json.loads(store.read("runs/tiny/results.json"))["trials"]
    assert trial["history"][-1]["loss"] == pytest.approx(expected)
    assert rsic.verify(address)["ok"]
