"""A run's scores, and scoring it again. Its trials are trained in this process, so `rsic.run` starts no Ray."""

import shutil
from types import SimpleNamespace

import pytest

import rsic
from rsic.store import open_store
from tests.helpers import OWN, draw_dataset, edit_images, read_json, tiny_spec, write_json


def run(spec, store):
    for loss in spec["loss"]:
        rsic.train(spec | {"loss": loss}, store)
    return rsic.run(spec, store)


@pytest.fixture(scope="module")
def finished(scenes, tmp_path_factory):
    store, spec = tmp_path_factory.mktemp("finished"), tiny_spec(scenes, loss=["pce", "tce"])
    return SimpleNamespace(store=store, spec=spec, results=run(spec, store))


@pytest.fixture
def store(finished, tmp_path):
    return shutil.copytree(finished.store, tmp_path / "store")


def untouchable(store):
    patterns = ["trials/*/*.safetensors", "trials/*/trial.json", "runs/tiny/results.json", "runs/tiny/best/*"]
    return {path: path.read_bytes() for pattern in patterns for path in store.glob(pattern)}


def assert_scores_are_those_of_rsic_score(results, folder, dataset, **options):
    for trial in results["trials"]:
        for split, field in (("val", "val_predictions"), ("test", "predictions")):
            alone = rsic.score(f"{folder}/{trial[field]}", dataset, meteor=False, spice=False, **options)
            assert (alone["scores"], alone["intervals"]) == (trial[split], trial["intervals"][split])
            assert (alone["split"], alone["signature"]) == (split, results["signatures"][split])


def test_a_runs_scores_are_those_of_rsic_score(finished, scenes):
    assert_scores_are_those_of_rsic_score(finished.results, finished.store / "runs/tiny", scenes)


def test_a_run_has_baselines_and_caption_statistics(finished, scenes):
    constant, nearest, reference = finished.results["baselines"]
    ids = [
        row["image_id"]
        for row in read_json(finished.store / "runs/tiny" / finished.results["trials"][0]["predictions"])
    ]
    assert (
        constant["test"]
        == rsic.score(dict.fromkeys(ids, constant["caption"]), scenes, meteor=False, spice=False)["scores"]
    )
    assert nearest["test"]["cider"] > 2 * constant["test"]["cider"] and nearest["captions"]["test"]["copied"] == 1
    assert constant["signatures"] == finished.results["signatures"] != reference["signatures"]
    for trial in finished.results["trials"]:
        texts = [row["caption"] for row in read_json(finished.store / "runs/tiny" / trial["predictions"])]
        statistics = trial["captions"]["test"]
        assert (statistics["distinct"], statistics["mean_length"]) == (
            len(set(texts)),
            len(" ".join(texts).split()) / 15,
        )


def test_the_test_split_chooses_no_baseline(finished, scenes, store, tmp_path):
    other = shutil.copytree(scenes, tmp_path / "other")
    road = [{"tokens": ["a", "straight", "road", "on", "yellow", "sand"]}]
    edit_images(other, lambda images: [image.update(sentences=road) for image in images[9:100:10]])
    assert (
        rsic.evaluate("tiny", store, dataset=other)["baselines"][0]["caption"]
        == finished.results["baselines"][0]["caption"]
    )


def test_with_no_change_it_repeats_the_runs_scores(finished, store):
    again = rsic.evaluate(store / "runs/tiny")
    assert [again[key] for key in ("ranking", "baselines")] == [
        finished.results[key] for key in ("ranking", "baselines")
    ]


def test_other_decoding_settings_train_nothing_and_equal_a_run_with_them(finished, scenes, store):
    before, settings = untouchable(store), {"beam_width": 3, "length_penalty": 2}
    beam = rsic.evaluate("tiny", store, settings)
    short = rsic.evaluate("tiny", store, {"max_words": 2})
    assert untouchable(store) == before and beam["folder"] != short["folder"]
    assert {trial["captions"]["test"]["mean_length"] for trial in short["trials"]} == {2}
    assert_scores_are_those_of_rsic_score(beam, beam["folder"], scenes)

    results = rsic.run(finished.spec | settings, store)
    assert results["ranking"] == beam["ranking"] != finished.results["ranking"]
    assert len(list(store.glob("runs/tiny/history/1/evaluations/*/results.json"))) == 2
    predictions = read_json(store / f"runs/tiny/trials/{results['best']['trial']}/test.json")
    captions = rsic.load(store / "runs/tiny/best", True).caption(
        [scenes / f"images/{p['image_id']}.png" for p in predictions]
    )
    assert captions == [row["caption"] for row in predictions]


def test_another_dataset_needs_only_its_held_out_images_and_has_its_own_signature(finished, store, tmp_path, caplog):
    draw_dataset(other := tmp_path / "other", 60, seed=1)
    (other / "images/0.png").unlink()
    results = rsic.evaluate("tiny", store, {"text": "raw"}, dataset=other)
    assert "another signature" in caplog.text and results["images"] == {"val": 6, "test": 6}
    assert_scores_are_those_of_rsic_score(results, results["folder"], other, text="raw")
    predictions = read_json(other / results["folder"] / f"trials/{finished.results['best']['trial']}/test.json")
    captions = rsic.load(store / "runs/tiny/best", True).caption(
        [other / f"images/{p['image_id']}.png" for p in predictions]
    )
    assert captions == [row["caption"] for row in predictions]


def test_a_file_with_no_splits_is_all_test_and_training_images_in_it_are_left_out(scenes, store, tmp_path, caplog):
    shutil.copytree(scenes / "images", tmp_path / "images")
    images = [{"id": i, "file_name": f"{i}.png"} for i in (7, 8, 9)]
    coco = {"images": images, "annotations": [{"image_id": i, "caption": f"A road {i}."} for i in (7, 8, 9)]}
    results = rsic.evaluate("tiny", store, dataset=write_json(tmp_path / "coco.json", coco))
    assert results["images"] == {"test": 2} and "left out 1 image that the models were trained on" in caplog.text
    assert "two references" in results["baselines"][-1]["reason"]


def test_test_false_keeps_test_scores_out_of_sight_until_asked(finished, tmp_path):
    results = run(finished.spec | {"test": False}, tmp_path)
    for row in [
        *results["trials"],
        *results["ranking"],
        *results["baselines"],
        *rsic.evaluate("tiny", tmp_path)["trials"],
    ]:
        assert row["val"] and not row["test"] and list(row["intervals"]) == ["val"] and not row.get("predictions")
    assert not list(tmp_path.rglob("test.json")) and len(list(tmp_path.glob("trials/*/captions-*"))) == 2
    assert rsic.evaluate("tiny", tmp_path, {"test": True})["ranking"] == finished.results["ranking"]


def test_a_run_on_s3(finished, s3):
    source, bucket = open_store(finished.store), open_store(s3)
    for name in source.names(""):
        bucket.write(name, source.read(name))
    results = rsic.evaluate(f"{s3}/runs/tiny/", overrides={"beam_width": 2})
    assert_scores_are_those_of_rsic_score(results, results["folder"], finished.spec["dataset"])


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("tinny", {}, 'Did you mean "tiny"'),
        ("/", {}, "does not exist|not a run's folder"),
        ("tiny", {"epochs": 9}, "cannot set epochs"),
        ("tiny", {"beam": 3}, 'Did you mean "beam_width"'),
        ("tiny", {"max_words": [3, 4]}, "takes one value"),
        ("tiny", {"dataset": "absent"}, "Pass --dataset"),
    ],
)
def test_bad_input_is_named(finished, name, overrides, message):
    with pytest.raises(rsic.InputError, match=message):
        rsic.evaluate(name, finished.store, overrides)


def test_own_code_that_has_changed_is_refused(own_scenes, tmp_path):
    code = shutil.copy(OWN, tmp_path / "mine.py")
    run(tiny_spec(own_scenes, model=f"{code}:Gru", loss=["pce"], epochs=1), tmp_path)
    code.write_text(code.read_text().replace("tanh", "relu"))
    with pytest.raises(rsic.InputError, match="has changed since the run"):
        rsic.evaluate("tiny", tmp_path)


def test_the_audit_and_a_missing_java_are_told_before_training(own_scenes, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(rsic.RsicError, match="the loss is nan"):
        rsic.train(tiny_spec(own_scenes, meteor=True, loss=f"{OWN}:unsound", loss_args={"fault": "nan"}), tmp_path)
    assert (
        "METEOR will be null: Java is not on PATH" in caplog.text and "identical to a training caption" in caplog.text
    )
