"""Real weights from the Hugging Face Hub, on real UCM and real Ray."""

import os

import pytest
import transformers
from PIL import Image

import rsic
from tests.benchmarks.vlm import MODEL, write_subset
from tests.helpers import read_json, real_data, run_rsic, write_spec
from tests.pretrained.reference import generated

pytestmark = pytest.mark.soak
QUICK = {"name": "real", "meteor": False, "spice": False}


@pytest.fixture(scope="module")
def ucm(tmp_path_factory):
    return write_subset(real_data("ucm"), tmp_path_factory.mktemp("ucm"), train=21, held_out=4)


def test_smolvlm_learns_on_workers_without_internet_and_its_merged_model_agrees(ucm, tmp_path):
    spec = QUICK | {"dataset": str(ucm), "model": MODEL, "image_size": 256, "epochs": [0, 2], "batch_size": 10}
    rsic.fetch(spec, store := tmp_path / "store")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    done = run_rsic("run", write_spec(tmp_path, spec), "--store", store, env=offline, timeout=1_500)
    assert done.returncode == 0 and "plain path" not in done.stderr, done.stderr
    results = read_json(store / "runs/real/results.json")
    (trial,) = (each for each in results["trials"] if each["config"]["epochs"])
    assert trial["history"][1]["loss"] < trial["history"][0]["loss"]
    assert len(results["inputs"]["base_models"][MODEL]["commit"]) == 40

    about = rsic.export(store / "runs/real/best", merged=tmp_path / "merged")
    network = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "merged")
    processor, file = transformers.AutoProcessor.from_pretrained(tmp_path / "merged"), real_data("geotiff/ucm_151.tif")
    (caption,) = rsic.load(store / "runs/real/best").caption([file])
    assert generated(network, processor, about["text"], Image.open(file)).strip() == caption
    assert caption[0].isupper()


@pytest.mark.parametrize("language_model", ["gpt2", "SmolLM2-135M"])
def test_a_prefix_makes_a_real_language_model_write_captions(language_model, ucm, tmp_path):
    spec = QUICK | {"dataset": str(ucm), "model": "prefix", "language_model": language_model, "batch_size": 10}
    trial = rsic.train(spec, tmp_path)
    assert trial["history"][-1]["val_loss"] < trial["history"][0]["val_loss"]
    assert all(len(each["caption"].split()) > 3 for each in trial["predictions"])
