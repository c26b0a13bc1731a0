"""Paths and builders that many tests use."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from typer.testing import CliRunner

import rsic
from rsic.cli.main import app
from rsic.data.synthetic import drawn_files
from rsic.device import Hardware
from rsic.jobs import Executor
from rsic.spec.registry import REGION_BACKBONES, recipe_of
from rsic.spec.settings import TrialConfig, defaults
from rsic.workers import HERE

ROOT = Path(__file__).parent.parent
OWN = ROOT / "tests/own_code.py"
CPU = Hardware("cpu")
HOSTILE = r"=1+1 <script>alert(1)</script> 50% a_b | \end{x}"


def real_data(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"the public data ../shared/data/{name} is absent")
    return path


def need(programs, absence):
    """The first of these that is on PATH. In CI, a test may not skip for want of one."""
    if not (found := next(filter(None, map(shutil.which, programs)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(absence)
    return found


def need_java():
    need(["java"], "Java is not on PATH")


def need_seaweed():
    need(["weed"], "SeaweedFS (weed) is not on PATH; make test installs it where there is micromamba or conda")


def wait_for(condition, seconds, explain=str):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Not within {seconds} s:\n{explain()[-4000:]}")
        time.sleep(0.5)
    return found


def survivors(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def tiny_spec(dataset, **changes):
    """A trial that takes under a second."""
    sizes = {"embedding_size": 16, "hidden_size": 32, "batch_size": 32, "learning_rate": 0.02, "epochs": 3}
    named = {"name": "tiny", "dataset": str(dataset), "backbone": f"{OWN}:tiny_backbone"}
    return named | sizes | {"meteor": False, "spice": False} | changes


def pretrained_spec(dataset, model, **changes):
    """For a tiny vision-language model."""
    spec = {"name": "tiny", "dataset": str(dataset), "model": model, "epochs": 2, "learning_rate": 0.01, "lora_rank": 4}
    return spec | {"image_size": 32, "max_words": 6, "meteor": False, "spice": False} | changes


def write_spec(folder, spec):
    return write_json(folder / "spec.yaml", spec)


def rsic_command(*arguments):
    return [sys.executable, "-m", "rsic", *map(str, arguments)]


def run_rsic(*arguments, timeout=400, **options):
    return subprocess.run(rsic_command(*arguments), capture_output=True, text=True, timeout=timeout, **options)


def call_rsic(*arguments, env=None):
    """The command within this process, which spares its imports."""
    return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)


@contextmanager
def without_ray(executor=Executor):
    """Within this, a run's jobs go to the executor of this process."""
    with (
        patch("rsic.pipeline.run.executor_for", lambda sweeps, _: nullcontext(executor(sweeps[0].progress, CPU))),
        patch("rsic.pipeline.run.RayWorkers", lambda *_: HERE),
    ):
        yield


def finished_run(spec, store):
    with without_ray():
        return rsic.run(spec, store)


def read_json(path):
    return json.loads(path.read_text())


def write_json(path, record):
    path.write_text(json.dumps(record))
    return path


def zero_second_half(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def edit_images(folder, change):
    """Apply `change` to the list of images in a dataset's caption file."""
    document = read_json(folder / "dataset.json")
    change(document["images"])
    write_json(folder / "dataset.json", document)


def tiny_model_spec(dataset, model, **changes):
    """The same for any model of the table, with only the sizes that it obeys."""
    sizes = {"layers": 1, "heads": 2, "feed_forward_size": 16, "epochs": 2, "learning_rate": 0.02, "batch_size": 15}
    spec = tiny_spec(dataset, model=model, **sizes)
    obeyed = defaults({"model": model, "plugin": changes.get("plugin")}, "paper")
    kept = {key: value for key, value in spec.items() if key in obeyed or key not in TrialConfig.__annotations__}
    backbone = "test_resnet" if recipe_of(model).needs_classes else spec["backbone"]
    reads_cells = "pooled" not in recipe_of(model).reads or changes.get("plugin") in ("v", "vt")
    grid = {"grid_size": 2} if reads_cells and changes.get("backbone") not in REGION_BACKBONES else {}
    return kept | {"model": model, "backbone": backbone, "weights": "random"} | grid | changes


def draw_dataset(folder, images, seed=0):
    """Write `dataset.json` and `images/` in the Karpathy layout, split 80/10/10."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, data in drawn_files(images, seed):
        (folder / name).write_bytes(data)
