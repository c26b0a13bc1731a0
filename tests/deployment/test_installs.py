"""The smaller installs, each from the package index into a clean environment."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import rsic
from tests.helpers import ROOT, finished_run, pretrained_spec, tiny_model_spec, tiny_spec, write_spec
from tests.mosaics import layer, save, square, write_scenes

pytestmark = pytest.mark.soak


class Install:
    def __init__(self, folder, extra):
        self.folder, source = folder / "venv", folder / "source"
        shutil.copytree(ROOT / "rsic", source / "rsic")
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, source)
        subprocess.run([sys.executable, "-m", "venv", self.folder], check=True)
        # pip compiles by default, and the size should include that.
        environment = {key: value for key, value in os.environ.items() if key not in ("PIP_COMPILE", "PYTHONPATH")}
        command = ["pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", f"{source}{extra}"]
        self._options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
        done = self.run(*command)
        assert not done.returncode, done.stderr
        self.packages = {each["name"].lower() for each in json.loads(self.run("pip", "list", "--format=json").stdout)}
        self.bytes = sum(path.lstat().st_blocks * 512 for path in self.folder.rglob("*"))
        print(f"rsic{extra} has {len(self.packages)} packages and {self.bytes / 1e6:,.0f} MB")

    def run(self, program, *arguments):
        return subprocess.run([self.folder / "bin" / program, *map(str, arguments)], **self._options)

    def succeed(self, *arguments):
        done = self.run("rsic", *arguments)
        assert not done.returncode, done.stderr
        return done.stdout

    def refuse(self, extra, *arguments):
        done = self.run("rsic", *arguments)
        assert done.returncode == 2 and f"rsic[{extra}]" in done.stderr and "Traceback" not in done.stderr, done.stderr


@pytest.fixture
def install(tmp_path):
    yield lambda extra: Install(tmp_path, extra)
    shutil.rmtree(tmp_path / "venv")


def test_the_plain_install_scores_in_under_500_mb_without_torch(install, model, scenes, tmp_path):
    plain, (predictions,) = install(""), model.parent.glob("trials/*/test.json")
    assert plain.bytes < 500e6 and plain.packages.isdisjoint({"torch", "ray"})
    assert json.loads(plain.succeed("score", predictions, scenes, "--json")) == rsic.score(predictions, scenes)
    assert "no clear difference" in plain.succeed("compare", predictions, predictions, scenes, "--no-meteor")
    assert "no clear difference" not in plain.succeed("compare", model.parent, predictions)  # a run has one seed
    assert "150 compared" in plain.succeed("audit", scenes)
    plain.refuse("caption", "caption", model, scenes / "images/0.png")
    plain.refuse("cpu", "run", write_spec(tmp_path, tiny_spec(scenes)))


def test_the_caption_extra_captions_searches_and_compares_without_ray(install, model, scenes, tiny, tmp_path):
    captioning, scene = install("[caption]"), write_scenes(scenes, tmp_path / "scenes", 10)
    assert captioning.packages.isdisjoint({"ray", "optuna", "tensorboard", "matplotlib", "faiss-cpu"})
    models = [model]
    for name, spec in {
        "retrieval": tiny_model_spec(scenes, "retrieval", backbone="test_resnet"),
        "vlm": pretrained_spec(scenes, tiny("smolvlm"), epochs=1),
    }.items():
        finished_run(spec | {"name": name}, tmp_path / "store")
        models.append(tmp_path / f"store/runs/{name}/best")
    for each in models:
        (record,) = json.loads(captioning.succeed("caption", each, image := scenes / "images/9.png", "--json"))
        assert [record["caption"]] == rsic.load(each).caption(image)
    captioning.succeed("caption", model, scene, "--query", "grass", "--top", 2, "--map", "a.html", "-o", "a.gpkg")
    captioning.succeed("caption", model, scene, "--at", save(layer([square(1)]), tmp_path / "b.shp"), "-o", "b.parquet")
    assert all((tmp_path / name).stat().st_size for name in ("a.html", "a.gpkg", "b.parquet"))
    assert "Verdict" in captioning.succeed("compare", *models[:2], "--dataset", scenes, "--no-meteor")
    captioning.refuse("cpu", "run", write_spec(tmp_path, tiny_spec(scenes)))
    captioning.refuse("cpu", "caption", model, scene, "--distributed", "-o", "tiles")
