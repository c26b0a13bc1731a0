"""Each entry point computes where it is told to, and says what to do about a GPU that it cannot use."""

import shutil
import sys
from unittest.mock import Mock, patch

import pytest
import torch

import rsic
from rsic import device
from rsic.device import choose_device, full_gpu_reported
from tests.gpu.fake_cuda import fake_cuda
from tests.helpers import call_rsic, finished_run, tiny_model_spec, tiny_spec

OLD_DRIVER = RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please update your GPU")
FULL = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.fixture
def claim(monkeypatch):
    monkeypatch.setattr(device, "keep_freed_memory", lambda: None)
    return lambda has_gpu: device.Hardware.granted(1, has_gpu).claim()


def numerics():
    cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
    return {
        "TF32": cudnn.allow_tf32 or cuda.matmul.allow_tf32,
        "fused attention": cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled(),
        "any algorithm": not torch.are_deterministic_algorithms_enabled(),
        "Triton": "_native" in torch._C._dispatch_dump("aten::bmm"),
    }


@pytest.fixture
def one_gpu():
    torch.backends.python_native.enable_dispatch_keys("CUDA")
    with fake_cuda():
        assert numerics()["TF32"] and numerics()["any algorithm"]
        yield


def test_a_worker_takes_a_gpu_only_if_ray_granted_it(one_gpu, claim):
    before = numerics()
    assert claim(False).type == "cpu" and numerics() == before
    assert claim(True).type == "cuda" and not any(numerics().values())


@pytest.mark.parametrize(
    ("cuda", "error", "told"),
    [
        ("13.0", OLD_DRIVER, r"(?s)too old \(found version 12040\)\.\n.*CUDA 13.0, which needs NVIDIA driver 580"),
        (None, AssertionError("Torch not compiled with CUDA enabled"), "Install a PyTorch that is built with CUDA"),
        ("13.0", RuntimeError("CUDA error: out of memory"), "memory is full"),
    ],
)
def test_a_granted_gpu_that_cannot_be_used_says_how_to_fix_it(claim, monkeypatch, cuda, error, told):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=error))
    with patch.dict("os.environ"):
        with pytest.raises(rsic.RsicError, match=told) as refusal:
            claim(True)
        assert "gpus_per_trial: 0" in str(refusal.value)
        monkeypatch.setenv("RSIC_LOGICAL_GPUS", "1")
        assert claim(True).type == "cpu"
        with pytest.raises(rsic.InputError, match="--device cpu"):
            choose_device("cuda")


@pytest.mark.parametrize("device", ["gpu", "", "cuda:-1", "cuda:01", "cpu:0", "mps", "cuda:1", "cuda:256"])
def test_a_bad_device_is_refused_before_anything_is_read(one_gpu, device):
    for entry_point in (rsic.load, rsic.evaluate):
        with pytest.raises(rsic.InputError, match=r"Give auto, cpu, cuda or cuda:N|sees 1 GPU, so there is no cuda:"):
            entry_point("no/such/folder", device=device)


def test_caption_uses_its_device(model, scenes, one_gpu):
    before = numerics()
    on_the_cpu = call_rsic("caption", model, image := scenes / "images/9.png", "--device", "cpu")
    assert on_the_cpu.exit_code == 0 and numerics() == before
    assert call_rsic("caption", model, image).stdout == on_the_cpu.stdout and not any(numerics().values())


def test_the_evaluate_command_takes_a_device():
    done = call_rsic("evaluate", "no-such-run", "--device", "gpu")
    assert done.exit_code == 2 and "Give auto, cpu, cuda or cuda:N" in done.stderr


def test_evaluate_uses_its_device(model, own_scenes, tmp_path, one_gpu):
    def scores(device):
        store = shutil.copytree(model.parents[2], tmp_path / device)
        return rsic.evaluate("tiny", store, dataset=own_scenes, device=device)["trials"][0]["test"]

    (own_scenes / "images/9.png").write_bytes((own_scenes / "images/9.png").read_bytes() + b"\0")  # to be extracted
    before = numerics()
    on_the_cpu = scores("cpu")
    assert numerics() == before
    assert scores("cuda:0") == on_the_cpu and not any(numerics().values())


@pytest.mark.parametrize(
    "place",
    [
        "torch.nn.Module.to",
        "rsic.models.lstm.Lstm.to",
        "rsic.vision.extractor.normalised",
        "rsic.models.lstm.Lstm.step",
    ],
)
def test_a_full_gpu_is_not_a_damaged_model(model, scenes, place):
    with patch(place, side_effect=FULL):
        done = call_rsic("caption", model, scenes / "images/9.png")
    assert done.exit_code == 1 and done.stderr.startswith("error: the GPU's memory is full")
    assert "--device cpu" in done.stderr


def test_a_trial_that_fills_the_gpu_says_so(own_scenes, tmp_path):
    with (
        patch("rsic.training.loop.optimizer_step", side_effect=FULL),
        pytest.raises(rsic.RsicError, match="batch_size"),
    ):
        rsic.train(tiny_spec(own_scenes), tmp_path)
    with pytest.raises(rsic.RsicError, match="memory is full"), full_gpu_reported():
        raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
    with pytest.raises(RuntimeError, match="another fault"), full_gpu_reported():
        raise RuntimeError("another fault")


def test_retrieval_and_doctor_load_no_faiss_beside_torch(own_scenes, tmp_path, monkeypatch):
    """On macOS, their two OpenMP runtimes would crash the process."""
    monkeypatch.setitem(sys.modules, "faiss", None)  # importing it now fails
    monkeypatch.setattr("rsic.sweep.planning.need_faiss", lambda: None)
    spec = tiny_model_spec(own_scenes, "retrieval", epochs=1)
    (trial,) = finished_run(spec, tmp_path)["trials"]
    assert len(rsic.load(tmp_path / "runs/tiny", True).caption(own_scenes / "images/9.png")) == 1
    assert rsic.evaluate("tiny", tmp_path, {"beam_width": 1})["trials"][0]["id"] == trial["id"]
    assert rsic.doctor(spec, tmp_path)["ok"]
