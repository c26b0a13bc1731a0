import shutil

import pytest

import rsic
from tests.helpers import draw_dataset, tiny_model_spec


@pytest.fixture(scope="package")
def finished(tmp_path_factory):
    """A spec with every kind of stored result, and a store with its run. Nothing is left for Ray to do."""
    folder = tmp_path_factory.mktemp("finished")
    draw_dataset(folder / "scenes", 20)
    spec = tiny_model_spec(folder / "scenes", "retrieval", adapt_epochs=1, scst="beam", scst_epochs=1)
    rsic.train(spec, folder / "store")
    rsic.run(spec, folder / "store")
    return spec, folder / "store"


@pytest.fixture
def store(finished, tmp_path):
    return shutil.copytree(finished[1], tmp_path / "store")
