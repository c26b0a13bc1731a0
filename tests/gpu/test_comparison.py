"""The suite can fail, and it runs on a bare machine."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from rsic.admin.gpu_check import differences, training
from tests.gpu.cases import config_of

ABSENT = ("ray", "pyarrow", "boto3", "pydantic", "rich", "scipy", "rasterio", "faiss", "psutil")


@pytest.mark.parametrize("model", ["StateOnTheCpu", "GradientOnTheCpu"])
def test_a_tensor_that_was_left_on_the_cpu_is_caught(gpu, model):
    assert differences(partial(training, config_of(model)), torch.device("cpu"), tolerance=0) == []
    with pytest.raises(RuntimeError, match="same device"):
        training(config_of(model), gpu)


def test_a_result_that_is_wrong_by_a_hundredth_is_caught(gpu):
    assert "gradients differ by" in " ".join(differences(partial(training, config_of("WrongOnTheGpu")), gpu))


@pytest.mark.parametrize(
    ("expected", "found"),
    [(["a road"], ["a river"]), (np.ones(2), np.array([1, np.nan])), (np.full(2, np.nan), np.full(2, np.nan))],
)
def test_other_captions_and_values_that_are_no_numbers_are_caught(expected, found):
    results = iter([{"results": expected}, {"results": found}])
    (message,) = differences(lambda _: next(results), torch.device("cpu"))
    assert message.startswith("results differ")


@pytest.mark.soak
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("pytest --confcutdir=tests/gpu -p no:cacheprovider tests/gpu -k saved_model", " passed"),
        ("tests.benchmarks.gpu --trials=1 --epochs=2 --images=16 --width=8", "fp32: "),
    ],
    ids=["tests", "benchmark"],
)
def test_it_runs_with_only_torch_and_timm(arguments, expected, tmp_path):
    for absent in ABSENT:
        (tmp_path / f"{absent}.py").write_text(f"raise ModuleNotFoundError(name={absent!r})")
    env, root = os.environ | {"PYTHONPATH": str(tmp_path)}, Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-m", *arguments.split()], cwd=root, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and expected in done.stdout, done.stdout + done.stderr
