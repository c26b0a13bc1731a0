from dataclasses import replace

import pytest
import torch

import rsic
from rsic.admin import gpu_check
from rsic.admin.doctor import Examination, Finding, examine, versions
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.vision.backbones import BackboneRequest
from tests.gpu.fake_cuda import fake_cuda
from tests.helpers import tiny_spec


def failures(report):
    (node,) = report["nodes"]
    found = {check["check"]: f"{check['detail']} {check['cure']}" for check in node["checks"] if check["cure"]}
    assert report["ok"] == (not found) and len(node["checks"]) == 6
    return found


def test_a_sound_machine_passes_and_nothing_is_left_in_the_store(own_scenes, tmp_path):
    assert failures(rsic.doctor(tiny_spec(own_scenes), tmp_path / "store")) == {}
    assert open_store(tmp_path / "store").entries("") == {}


def test_each_fault_fails_its_own_check_with_a_fix(own_scenes, tmp_path, monkeypatch):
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


def gpu_finding(store, gpus):
    asked = Examination(open_store(store), [], [], versions(), probe=None)
    return next(finding for finding in examine(asked, gpus, is_driver=False) if finding.check == "GPU")


def test_a_gpu_trains_beside_the_cpu_and_each_one_that_ray_counts_must_be_there(tmp_path, monkeypatch):
    monkeypatch.setenv("RSIC_LOGICAL_GPUS", "1")
    with fake_cuda():
        assert gpu_finding(tmp_path, 1) == Finding("GPU", "ok", "1 x fake GPU; training agrees with the CPU")
        monkeypatch.setattr(gpu_check, "QUICK_MODELS", ())
        short = gpu_finding(tmp_path, 2)
    assert short.result == "failed" and "there is no cuda:1" in short.detail and "gpus_per_trial: 0" in short.cure


@pytest.mark.parametrize(
    ("fault", "detail", "cure"),
    [
        (None, "disagrees with the CPU: lstm: gradients differ", "another build"),
        (RuntimeError("Failed to find C compiler"), "training fails on cuda:0", "another build"),
        (torch.OutOfMemoryError(), "memory is full", "nvidia-smi"),
    ],
)
def test_a_gpu_whose_backward_pass_is_faulty_fails(tmp_path, monkeypatch, fault, detail, cure):
    def planted(loss):
        if loss.is_cuda and fault:
            raise fault
        torch.autograd.backward(loss * (1.01 if loss.is_cuda else 1))

    monkeypatch.setattr(gpu_check, "QUICK_MODELS", ("lstm",))
    with fake_cuda():
        monkeypatch.setattr(torch.Tensor, "backward", planted)
        found = gpu_finding(tmp_path, 1)
    assert found.result == "failed" and detail in found.detail and cure in found.cure


@pytest.mark.parametrize("fresh", [False, True])
def test_after_a_fetch_no_run_builds_the_weights_again(own_scenes, tmp_path, monkeypatch, fresh):
    (address,) = rsic.fetch(tiny_spec("not/here/yet"), tmp_path).values()
    monkeypatch.delattr(BackboneRequest, "build")
    plan = make_plan(load_spec(tiny_spec(own_scenes)), open_store(tmp_path), Progress(), fresh)
    assert [plan.store.address(features.backbone.weights_file) for features in plan.features.values()] == [address]
