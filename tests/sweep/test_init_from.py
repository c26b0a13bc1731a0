import shutil

import pytest
import safetensors.numpy

import rsic
from rsic.errors import InputError
from tests.helpers import OWN, draw_dataset, edit_images, finished_run, read_json, tiny_spec, write_spec


def continued(dataset, model, **changes):
    spec = {"name": "more", "dataset": str(dataset), "init_from": str(model), "epochs": 1, "learning_rate": 1e-9}
    return spec | {"meteor": False, "spice": False} | changes


@pytest.fixture
def new_scenes(tmp_path):
    draw_dataset(folder := tmp_path / "new", 20, seed=1)
    edit_images(folder, lambda images: [s["tokens"].append("aardvark") for i in images for s in i["sentences"]])
    return folder


def test_a_saved_model_keeps_its_weights_and_learns_new_words(model, new_scenes, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    finished_run(write_spec(tmp_path, continued(new_scenes, copy)), store := tmp_path / "store")
    old, new = (read_json(each / "model.json") for each in (model, store / "runs/more/best"))
    assert new["vocabulary"] == [*old["vocabulary"], "aardvark"] and new["backbone"] == old["backbone"]
    before, after = (
        safetensors.numpy.load_file(each / "model.safetensors") for each in (model, store / "runs/more/best")
    )
    for name, values in before.items():
        assert after[name][: len(values)] == pytest.approx(values, abs=1e-6)

    finished_run(continued(new_scenes, copy, learning_rate=0.02, batch_size=4, epochs=2), store)
    shutil.rmtree(copy)
    assert all(text.endswith("aardvark") for text in rsic.load(store / "runs/more").caption(new_scenes / "images"))
    assert rsic.evaluate("more", store)["trials"][0]["test"] and rsic.verify(store)["ok"]


def test_held_out_images_that_any_earlier_model_trained_on_are_reported(model, scenes, new_scenes, tmp_path):
    def findings(spec):
        finished_run(spec, tmp_path / "store")
        audit = read_json(tmp_path / "store/runs" / spec["name"] / "audit.json")
        return [text for text in audit["findings"] if "was trained on" in text]

    assert not findings(continued(new_scenes, model))
    trained = next(image for image in read_json(scenes / "dataset.json")["images"] if image["split"] == "train")
    tested = next(image for image in read_json(new_scenes / "dataset.json")["images"] if image["split"] == "test")
    shutil.copy(scenes / "images" / trained["filename"], new_scenes / "images" / tested["filename"])
    (warning,) = findings(continued(new_scenes, tmp_path / "store/runs/more", name="third"))
    assert f"1 test image of this run (ids {tested['imgid']})" in warning
    assert "1 test image of this run" in (tmp_path / "store/runs/third/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 64}, "hidden_size: the model in .* has 32"),
        ({"tokenizer": "subword"}, "tokenizer: the model in .* has words"),
        ({"lora_rank": 4}, "lora_rank: lstm, on pooled features, has no such setting"),
        ({"weights": "random"}, "weights: the backbone comes from"),
        ({"init_from": "absent"}, r"init_from: .*absent/model.json does not exist"),
    ],
)
def test_a_spec_that_does_not_fit_the_saved_model_is_refused(changes, message, model, twenty_scenes, tmp_path):
    with pytest.raises(InputError, match=message):
        finished_run(continued(twenty_scenes, model, **changes), tmp_path)


def test_own_code_must_be_named_and_a_run_cannot_replace_its_own_start(twenty_scenes, tmp_path):
    finished_run(tiny_spec(twenty_scenes, epochs=1, tokenizer="subword"), tmp_path)
    spec, backbone = continued(twenty_scenes, tmp_path / "runs/tiny/best"), {"backbone": f"{OWN}:tiny_backbone"}
    with pytest.raises(InputError, match="Name that file, unchanged"):
        finished_run(spec, tmp_path)
    with pytest.raises(InputError, match="this run would replace"):
        finished_run(spec | backbone | {"name": "tiny"}, tmp_path)
    assert finished_run(spec | backbone, tmp_path)["trials"][0]["config"]["tokenizer"] == "subword"
