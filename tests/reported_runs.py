"""Fixtures for the tests of reports, comparisons and the dashboard: stored runs, and a browser."""

import os
import shutil
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tests.cluster.browsing import browser_page
from tests.helpers import HOSTILE, OWN, draw_dataset, edit_images, finished_run, read_json, tiny_spec, write_json

CLASSES = ("Beach", "=farm <b>", "Port")


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A spec and its store: `lstm` and `soft`, each with `pce` and two gammas, on captions that all hold markup."""
    folder = tmp_path_factory.mktemp("reported")
    draw_dataset(scenes := folder / "it's 100%_scenes", 40)

    def plant(images):
        for sentence in (sentence for image in images for sentence in image["sentences"]):
            sentence["tokens"] = [*HOSTILE.split(), *sentence["tokens"]]

    edit_images(scenes, plant)
    spec = tiny_spec(scenes, model=["lstm", "soft"], loss=["pce", "tce"], gamma=[0.1, 0.3], grid_size=3)
    spec["keep_training_data"] = True
    spec |= {"early_stopping": "none", "epochs": 4}
    return spec, folder / "store", finished_run(spec, folder / "store")


@pytest.fixture
def store(swept, tmp_path):
    return shutil.copytree(swept[1], tmp_path / "store")


@pytest.fixture(scope="module")
def page():
    with browser_page() as opened:
        opened.faults = []
        opened.on("pageerror", opened.faults.append)
        opened.on("console", lambda message: opened.faults.append(message.text))
        opened.on("dialog", lambda dialog: opened.faults.append(dialog.message))
        yield opened


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    """Read-only: the runs `main` and `soft` on one dataset with classes, and `other` on a second dataset."""
    # Under xdist, the first process that needs them makes them for all.
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "paper"
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "spec.json").exists():
            write_json(folder / "spec.json", _run_for_a_paper(folder))
    results = {name: read_json(folder / f"store/runs/{name}/results.json") for name in ("main", "soft", "other")}
    places = {name: folder / name for name in ("store", "scenes", "elsewhere")}
    return SimpleNamespace(spec=read_json(folder / "spec.json"), **places, **results)


def _run_for_a_paper(folder):
    """Returns the spec of `main`."""
    draw_dataset(scenes := folder / "scenes", 200)
    draw_dataset(elsewhere := folder / "elsewhere", 40, seed=1)
    edit_images(scenes, lambda images: [i.update({"Class": CLASSES[i["imgid"] // 10 % 3]}) for i in images])
    images = [image for image in read_json(scenes / "dataset.json")["images"] if image["split"] == "test"]
    # Right on every third image, and with file names for ids.
    theirs = [
        {"file": i["filename"], "pred": "A lake." if i["imgid"] % 3 else i["sentences"][0]["raw"]} for i in images
    ]
    spec = tiny_spec(scenes, name="main", epochs=2, batch_size=64, seed=[0, 1], early_stopping="none", group_by="class")
    main = spec | {"loss": ["tce", f"{OWN}:useless"], "control": {"loss": "tce"}, "include": [{"model": "consensus"}]}
    main["outside"] = {"BLIP_2": str(write_json(folder / "theirs.json", theirs))}
    specs = [main, spec | {"name": "soft", "model": "soft", "grid_size": 2, "epochs": 1, "seed": [1, 0, 2]}]
    specs.append(tiny_spec(elsewhere, name="other", epochs=1))
    for each in specs:
        finished_run(each, folder / "store")
    return main


@pytest.fixture
def own_paper(paper, tmp_path):
    return shutil.copytree(paper.store, tmp_path / "paper-store")
