import shutil

import pytest
from PIL import Image

from rsic.data import synthetic
from tests.helpers import call_rsic, edit_images


@pytest.fixture
def folder(twenty_scenes, tmp_path, monkeypatch):
    """As an earlier demo left it."""
    monkeypatch.setattr(synthetic, "DEMO_IMAGES", 20)
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(twenty_scenes, tmp_path / "data/synthetic")


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_its_own_data_are_reused_and_not_written_again(folder):
    Image.open(image := folder / "images/3.png").copy().save(image, compress_level=1)  # as another Pillow might
    (folder / ".DS_Store").write_text("")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert synthetic.demo_spec(folder)["dataset"] == str(folder)
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


@pytest.mark.parametrize("cut", ["images/18.png", "dataset.json"])
def test_an_interrupted_drawing_is_finished(folder, twenty_scenes, cut):
    (folder / cut).write_bytes((folder / cut).read_bytes()[:500])
    for name in ("images/19.png", "dataset.json") if cut != "dataset.json" else ():
        (folder / name).unlink()
    synthetic.demo_spec(folder)
    assert files(folder) == files(twenty_scenes)


@pytest.mark.parametrize("name", ["dataset.json", "images/3.png", "images/mine.png", "test.txt"])
def test_a_users_change_is_refused_and_nothing_is_touched(folder, name):
    if name == "dataset.json":
        edit_images(folder, lambda images: images[0]["sentences"][0].update(raw="my own words"))
    else:
        shutil.copy(folder / "images/4.png", folder / name)
    (folder / "images/0.png").unlink()
    before = files(folder.parent.parent)
    done = call_rsic("demo")
    assert done.exit_code == 2 and f"changed since: {name}." in done.stderr
    assert files(folder.parent.parent) == before
