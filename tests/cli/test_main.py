import io
import shutil
import subprocess
import sys

import pytest
from rich.console import Console

import rsic
from rsic.cli.console import Display
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.sweep.stages import Sweep
from tests.helpers import OWN, call_rsic, edit_images, tiny_spec, write_spec


def test_help_imports_no_slow_library():
    script = "import sys, rsic.cli.main; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"torch", "ray", "pydantic", "scipy", "PIL", "boto3"} & set(imported) == set()
    assert "..." not in call_rsic("--help").stdout.partition("Commands:")[2], "a summary is cut off"
    assert "--dry-run" in call_rsic("run", "--help").stdout


def test_a_dry_run_lists_what_is_stored_and_writes_nothing(own_scenes, tmp_path):
    store = tmp_path / "store"
    rsic.train(tiny_spec(own_scenes), store)
    before = sorted(store.rglob("*"))
    spec = write_spec(tmp_path, tiny_spec(own_scenes, backbone=[f"{OWN}:tiny_backbone", "vgg16"], loss=["pce", "tce"]))
    lines = [
        " ".join(line.split()) for line in call_rsic("run", spec, "--store", store, "--dry-run").stdout.splitlines()
    ]
    assert lines[:3] == [
        "tiny: 4 trials on 16 train, 2 val, 2 test images",
        f"{OWN}:tiny_backbone features: stored",
        "vgg16 features: to extract (pooled), except for what other runs have stored",
    ]
    assert lines[-4:] == [
        "tiny_backbone pce 3/3 reuse",
        "vgg16 pce 0/3 train",
        "tiny_backbone tce gamma=0.1 0/3 train",
        "vgg16 tce gamma=0.1 0/3 train",
    ]
    assert sorted(store.rglob("*")) == before


def lose_images(folder):
    (folder / "images/1.png").unlink()
    (folder / "images/2.png").unlink()
    (folder / "images/3.png").write_bytes((folder / "images/3.png").read_bytes()[:-500])


def lose_train(folder):
    edit_images(folder, lambda images: [image.update(split="val") for image in images if image["split"] == "train"])


@pytest.mark.parametrize(
    ("damage", "flags", "named"),
    [
        (lose_images, [], ["1.png is missing", "2.png is missing", "3.png is truncated"]),
        (lambda folder: shutil.rmtree(folder / "images"), [], ["images is missing or empty"]),
        (None, ["--dry-run", "--set", "backbone=test_resnet", "--set", "weights=spec.yaml"], ["does not hold weights"]),
        (lose_train, [], ["the train split is empty"]),
        (lambda folder: edit_images(folder, lambda images: images[4].pop("sentences")), [], ["4.png", "no caption"]),
        (None, ["--set", "gamma=1"], ["gamma: 1 should be less than 1"]),
        (None, ["--set", "dataset=[bold]x"], ["[bold]x/dataset.json does not exist"]),
        (None, ["--store", "spec.yaml/store"], ["cannot be written"]),
    ],
)
def test_bad_input_gets_one_message_before_ray_starts(own_scenes, tmp_path, monkeypatch, damage, flags, named):
    monkeypatch.chdir(tmp_path)
    if damage:
        damage(own_scenes)
    done = call_rsic("run", write_spec(tmp_path, tiny_spec(own_scenes, loss="tce")), *flags)
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and "Traceback" not in done.stderr
    assert [text for text in named if text not in done.stderr] == []


def test_a_terminal_shows_a_bar_and_a_table_that_fits(own_scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    spec = load_spec(tiny_spec(own_scenes, seed=list(range(30))))
    schedule = Sweep(make_plan(spec, open_store(tmp_path / "store"), Progress())).schedule
    screen = io.StringIO()
    with Display(Console(file=screen, force_terminal=True, color_system=None, width=80, height=15)) as display:
        display.counted("Extracting features", "images", 64, 200)
        display.trials(schedule.rows)
    assert all(text in screen.getvalue() for text in ("64/200", "left", "tiny_backbone pce seed=9", "and 20 more"))
