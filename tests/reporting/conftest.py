import shutil

import pytest

from tests.cluster.browsing import browser_page
from tests.helpers import HOSTILE, draw_dataset, edit_images, finished_run, tiny_spec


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
