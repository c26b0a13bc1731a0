"""Each model from images to a saved model, with no Ray: a run whose trials are stored starts none."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import rsic
from rsic.spec.registry import RECIPES, is_pretrained
from rsic.store import open_store
from tests.helpers import OWN, draw_dataset, edit_images, read_json, tiny_model_spec

VARIANTS = [{"model": model} for model in RECIPES if not is_pretrained(model)] + [
    {"model": "updown", "plugin": "vt", "search": "approximate", "scst": "beam", "scst_epochs": 1},
    {"model": "nic", "plugin": "v", "rerank": "consensus", "no_repeat_ngram": 2},
    {"model": "consensus", "adapt_epochs": 1},
    {"model": "lstm", "temperature": 1.0},
]


@pytest.fixture(scope="module")
def few_scenes(tmp_path_factory):
    draw_dataset(folder := tmp_path_factory.mktemp("few"), 60)
    return folder


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


def finished(spec, store):
    """The results, and the stored test captions of the best trial."""
    rsic.train(spec, store)
    if spec.get("scst"):
        rsic.train({key: value for key, value in spec.items() if not key.startswith("scst")}, store)
    results = rsic.run(spec, store)
    return results, read_json(store / f"runs/tiny/trials/{results['best']['trial']}/test.json")


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: " ".join(map(str, variant.values())))
def test_its_saved_model_stands_alone_and_gives_the_stored_captions(few_scenes, store, tmp_path, variant):
    results, predictions = finished(tiny_model_spec(few_scenes, **variant), store)
    assert results["status"] == "complete" and results["trials"][0]["captions"]["test"]["mean_length"] > 2
    assert [0 < index["recall"] <= 1 for index in results["indexes"]] == [True] * ("search" in variant)
    captioner = rsic.load(shutil.copytree(store / "runs/tiny/best", tmp_path / "model"), trust_code=True)
    files, words = (
        [few_scenes / f"images/{row['image_id']}.png" for row in predictions],
        variant["model"] != "consensus",
    )
    assert captioner.caption(files) == [row["caption"] for row in predictions]

    (alone,) = captioner.describe(files[-1], confidence=True, words=int(words))
    assert alone["caption"] == predictions[-1]["caption"] and 0 < alone["confidence"] <= 1
    assert not words or " ".join(step["word"] for step in alone["steps"]).startswith(alone["caption"])


def test_only_training_images_are_indexed_and_none_retrieves_itself_or_its_copy(own_scenes, tmp_path):
    shutil.copy(own_scenes / "images/0.png", own_scenes / "images/1.png")
    shutil.copy(own_scenes / "images/0.png", own_scenes / "images/9.png")  # a test image
    finished(tiny_model_spec(own_scenes, "retrieval", epochs=1, keep_training_data=True), tmp_path)
    images = read_json(own_scenes / "dataset.json")["images"]
    index = read_json(tmp_path / "runs/tiny/best/index.json")
    training = {i["imgid"]: [" ".join(s["tokens"]) for s in i["sentences"]] for i in images if i["split"] == "train"}
    assert dict(zip(index["image_ids"], index["captions"], strict=True)) == training

    (split,), (file,) = map(read_json, tmp_path.glob("splits/*")), tmp_path.glob("indexes/*/nearest-*")
    nearest = safetensors.numpy.load_file(file)["array"]
    assert len(nearest) == 18 and nearest.min() >= 0
    assert [row for row, image in enumerate(nearest) if split["rows"][image] == row] == []


@pytest.mark.parametrize("model", ["retrieval", "fc-att", "consensus"])
def test_evaluating_on_other_images_captions_them_as_the_saved_model_does(few_scenes, store, own_scenes, model):
    finished(tiny_model_spec(few_scenes, model), store)
    for path in (own_scenes / "images").iterdir():
        path.write_bytes(path.read_bytes() + b"\0")  # so that no stored features serve
    evaluation = rsic.evaluate("tiny", store, dataset=own_scenes)
    predictions = open_store(evaluation["folder"]).local(evaluation["trials"][0]["predictions"])
    files = [own_scenes / f"images/{row['image_id']}.png" for row in read_json(predictions)]
    assert rsic.load(store / "runs/tiny/best", True).caption(files) == [r["caption"] for r in read_json(predictions)]


def test_sampling_takes_the_place_of_a_runs_beam(few_scenes, store):
    _, beamed = finished(tiny_model_spec(few_scenes, "nic"), store)
    evaluation = rsic.evaluate("tiny", store, {"temperature": 2})
    assert evaluation["settings"]["beam_width"] == 1
    assert read_json(open_store(evaluation["folder"]).local(evaluation["trials"][0]["predictions"])) != beamed


def test_consensus_on_stored_features_imports_neither_ray_nor_torch(few_scenes, store):
    rsic.train(spec := tiny_model_spec(few_scenes, "consensus"), store)
    script = f"import rsic, sys; print(rsic.run({spec | {'ridge': [2, 3]}!r}, {str(store)!r})['status'], *sys.modules)"
    status, *modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert status == "complete" and {"ray", "torch"}.isdisjoint(modules)


def test_precomputed_regions_need_no_images(own_scenes, tmp_path, caplog):
    shutil.rmtree(own_scenes / "images")
    (regions := tmp_path / "regions").mkdir()
    for image in range(20):
        np.savez(regions / f"{image}.npz", feat=np.random.default_rng(image).random((1 + image, 8)))
    spec = tiny_model_spec(own_scenes, "retrieval", backbone="bottom-up", bottom_up=str(regions), weights={})
    results, predictions = finished(spec, tmp_path)
    assert results["trials"][0]["config"]["features"] == "regions" and "the images were not read" in caplog.text
    captions = rsic.load(tmp_path / "runs/tiny/best").caption([regions / f"{r['image_id']}.npz" for r in predictions])
    assert captions == [row["caption"] for row in predictions]

    moved = shutil.copytree(regions, tmp_path / "moved")
    assert (
        rsic.evaluate("tiny", tmp_path, {"bottom_up": str(moved)})["trials"][0]["test"] == results["trials"][0]["test"]
    )
    with pytest.raises(rsic.InputError, match="--set bottom_up=FOLDER"):
        rsic.evaluate("tiny", tmp_path, dataset="another")
    np.savez(regions / "0.npz", feat=np.ones((3, 8)))
    assert rsic.train(spec, tmp_path)["id"] != results["best"]["trial"]


def test_a_users_model_can_read_cells(own_scenes, tmp_path):
    spec = tiny_model_spec(own_scenes, f"{OWN}:CellGru", features="grid", grid_size=3)
    assert rsic.train(spec, tmp_path)["epochs"] == 2


def test_a_grid_that_the_backbone_cannot_give_is_refused_before_extraction(own_scenes, tmp_path):
    with pytest.raises(rsic.InputError, match="grid_size: 15 is finer than the 14 x 14 grid"):
        rsic.train(tiny_model_spec(own_scenes, "soft", grid_size=15), tmp_path)
    with pytest.raises(rsic.InputError, match="returns no grid"):
        rsic.train(tiny_model_spec(own_scenes, "soft", backbone=f"{OWN}:flat_backbone"), tmp_path)
    assert not (tmp_path / "features").exists()


def test_test_captions_reach_no_models_captions(own_scenes, tmp_path):
    def replace_test_captions(images):
        for image in images[9::10]:
            image["sentences"] = [{"tokens": ["planted"]}]

    specs = [tiny_model_spec(own_scenes, model, adapt_epochs=1) for model in ("consensus", "retrieval")]
    before = [rsic.train(spec, tmp_path / "a") for spec in specs]
    edit_images(own_scenes, replace_test_captions)
    after = [rsic.train(spec, tmp_path / "b") for spec in specs]
    assert [(t["id"], t["predictions"]) for t in after] == [(t["id"], t["predictions"]) for t in before]
    assert after[0]["test"] != before[0]["test"]
