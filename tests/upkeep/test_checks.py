from dataclasses import replace

import pytest
import torch

import rsic
from rsic.spec_file import load_spec
from rsic.store import open_store
from rsic.sweep.plan import make_plan
from rsic.sweep.progress import Progress
from rsic.upkeep.checks import Examination, examine
from rsic.upkeep.environment import versions
from rsic.vision.fetching import BackboneRequest
from tests.helpers import tiny_spec


def failures(report):
    (node,) = report["nodes"]
    found = {check["check"]: f"{check['detail']} {check['cure']}" for check in node["checks"] if check["cure"]}
    assert report["ok"] == (not found) and len(node["checks"]) == 6
    return found


def test_a_sound_machine_passes_and_nothing_is_left_in_the_store(own_scenes, tmp_path):
    assert failures(rsic.doctor(tiny_spec(own_scenes), tmp_path / "store")) == {}
    assert open_store(tmp_path / "store").entries("") == {}


def test_each_fault_fails_its_own_check_with_a_cure(own_scenes, tmp_path, monkeypatch):
    spec = tiny_spec(own_scenes, meteor=True)
    (weights,) = rsic.fetch(spec, tmp_path / "store").values()
    with open(weights, "ab") as file:  # noqa: PTH123
        file.write(b"0")
    (own_scenes / "images/0.png").unlink()
    monkeypatch.setenv("PATH", "")
    found = failures(rsic.doctor(spec, tmp_path / "store"))
    assert list(found) == ["weights", "Java", "dataset"]
    assert "rsic fetch" in found["weights"] and "apt install" in found["Java"] and "0.png" in found["dataset"]
    assert "Give --store a writable" in failures(rsic.doctor(None, own_scenes / "dataset.json/store"))["store"]


def test_a_worker_is_held_to_the_drivers_versions_and_store_and_to_rays_gpus(tmp_path):
    asked = Examination(open_store(tmp_path), [], [], versions(), probe=None)
    gpus = torch.cuda.device_count()
    assert {finding.result for finding in examine(asked, gpus, is_driver=False)} == {"ok", "skipped"}
    asked = replace(asked, versions=versions() | {"timm": "0.1"}, probe="written-elsewhere")
    found = {f.check: f.detail for f in examine(asked, gpus + 1, is_driver=False) if f.result == "failed"}
    assert list(found) == ["versions", "GPU", "store"] and "0.1 on the driver" in found["versions"]


@pytest.mark.parametrize("fresh", [False, True])
def test_after_a_fetch_no_run_builds_the_weights_again(own_scenes, tmp_path, monkeypatch, fresh):
    (address,) = rsic.fetch(tiny_spec("not/here/yet"), tmp_path).values()
    monkeypatch.delattr(BackboneRequest, "build")
    plan = make_plan(load_spec(tiny_spec(own_scenes)), open_store(tmp_path), Progress(), fresh)
    assert [plan.store.address(features.backbone.weights_file) for features in plan.features.values()] == [address]
