"""What the last release stored still opens, under the same keys and with the same answers. `write.py` made it."""

import contextlib
import json
import os
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import rsic
from rsic.errors import InputError
from rsic.store import StoreError, key_of, open_store
from rsic.vision.features import open_features
from tests.helpers import call_rsic, read_json, zero_second_half
from tests.rasters import geotiff

RUNS = ["lstm", "soft", "updown", "retrieval", "consensus"]
METRICS = ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"]


@pytest.fixture
def answers(tmp_path):
    """The test runs within a copy of the archive, as its specs have relative paths."""
    with tarfile.open(Path(__file__).with_name("store.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    with contextlib.chdir(tmp_path):
        yield read_json(Path("answers.json"))


def computed():
    """A file that is written again, even with the same bytes, has another time."""
    folders = (Path("store", top) for top in ("features", "shards", "trials", "indexes", "backbones"))
    return {file: file.stat().st_mtime_ns for folder in folders for file in folder.rglob("*") if file.is_file()}


def scores(trials, split):
    return {(trial["id"], metric): trial[split][metric] for trial in trials for metric in METRICS}


@pytest.mark.parametrize("name", RUNS)
def test_a_saved_model_gives_the_same_captions(answers, name):
    expected = answers["runs"][name]["records"]
    model = rsic.load(f"store/runs/{name}/best", trust_code=True)
    found = model.describe([record["image"] for record in expected], confidence=True)
    for record, then in zip(found, expected, strict=True):
        assert {key: record[key] for key in then} == pytest.approx(then, abs=1e-3)


def test_a_saved_model_keeps_its_nearest_images_and_any_size_and_flags_what_needs_no_training_images(answers):
    model = rsic.load("store/runs/lstm/best", trust_code=True)
    (record,) = model.describe("data/images/3.png", nearest=1)
    captions = [one["raw"] for one in read_json(Path("data/dataset.json"))["images"][3]["sentences"]]
    assert record["nearest"] == [{"id": 3, "image": "images/3.png", "similarity": 1.0, "captions": captions}]

    large = np.asarray(Image.open("data/images/3.png").resize((512, 512)))
    Path("scene.tif").write_bytes(geotiff(large))
    assert len(model.caption([large, "scene.tif"])) == 2
    assert call_rsic("caption", "store/runs/lstm", "scene.tif", "--trust-code", "-o", "map.geojson").exit_code == 0
    assert [tile["properties"]["width"] for tile in read_json(Path("map.geojson"))["features"]] == [256] * 4

    noise = np.random.default_rng(0).integers(0, 256, large.shape, "uint8")
    records = model.describe([large * 0, large * (np.arange(512) < 40)[:, None], large // 2 + 127, noise])
    assert [record["reason"] for record in records] == ["blank", "nearly empty", "cloud", "noise"]


def test_running_its_spec_again_takes_the_training_data_out_of_a_saved_model(answers):
    released, before = answers["runs"]["lstm"], computed()
    rsic.run(released["spec"], "store")
    assert set(read_json(Path("store/runs/lstm/best/index.json"))) == {"format", "digests"} and computed() == before
    captions = rsic.load("store/runs/lstm", True).caption([record["image"] for record in released["records"]])
    assert captions == [record["caption"] for record in released["records"]]


def test_an_archive_that_it_began_is_resumed(answers):
    """The folder is written here as the release wrote it, which would need Ray."""
    saved, scene = read_json(Path("store/runs/lstm/best/model.json")), Path("scene.tif")
    scene.write_bytes(geotiff(np.ones((300, 300, 3), "uint8")))
    settings = {"format": 1, "model": key_of(saved), "tile size": {"side": 256, "is_in_metres": False}}
    settings |= {"beam": saved["decoding"], "bands or stretch": saved["rendering"]}
    (tiles := open_store("tiles")).write_json("_rsic.json", settings)
    tally = {"scene": "scene.tif", "captioned": 4, "empty": 0, "unfamiliar": 1, "error": None}
    record = {"format": 1, "revision": open_store(".").revision(scene.name), "tally": tally}
    table = pyarrow.table({"caption": ["a road"] * 4}, metadata={"rsic": json.dumps(record)})
    pyarrow.parquet.write_table(table, tiles.local(f"scene-{key_of(str(scene.resolve()))}.parquet"))
    done = call_rsic("caption", "store/runs/lstm", scene, "--trust-code", "--distributed", "-o", "tiles")
    told = ["1 of 1 scenes were captioned before", "begun by rsic 0.1.0", "Unfamiliar: 1 unlike the training images"]
    assert done.exit_code == 0 and [text for text in told if text not in done.stderr] == []


@pytest.mark.parametrize("name", RUNS)
def test_stored_trials_decode_to_the_same_scores_and_a_rerun_computes_nothing(answers, name):
    released, before = answers["runs"][name], computed()
    then = read_json(Path("store/runs", name, "results.json"))
    # With other keys this would train in this process, where `run` would start Ray.
    assert rsic.train(released["spec"], "store")["id"] in [trial["id"] for trial in then["trials"]]
    assert computed() == before

    Path("store/runs", name).rename("aside")  # or the rerun might only repeat its results
    now = rsic.run(released["spec"], "store")
    assert computed() == before and (now["status"], now["best"]) == ("complete", then["best"])
    for split in ("val", "test"):
        assert scores(now["trials"], split) == pytest.approx(scores(then["trials"], split))
    for file in (trial[split] for trial in then["trials"] for split in ("predictions", "val_predictions")):
        assert read_json(Path("store/runs", name, file)) == read_json(Path("aside", file))

    Path("aside").rename("store/runs/released")
    trials = rsic.evaluate("released", "store", released["decoding"])["trials"]
    assert scores(trials, "test") == pytest.approx(scores(released["evaluated"], "test"))


def test_its_features_are_extracted_again_when_truncated(answers):
    spec, store = answers["runs"]["lstm"]["spec"], open_store("store")
    (backbone,) = read_json(Path("store/runs/lstm/results.json"))["inputs"]["backbones"].values()
    expected = np.array(open_features(store, key := backbone["features"]))
    os.truncate(file := store.local(f"features/{key}/features.npy"), 200)
    with pytest.raises(StoreError, match=r"features\.npy is damaged"):
        open_features(store, key)
    rsic.evaluate("lstm", "store", {"beam_width": 2})
    assert not file.exists() and rsic.train(spec, "store")["status"] == "complete"
    np.testing.assert_allclose(open_features(store, key)[:], expected, atol=1e-4)


def test_it_passes_verify_which_finds_the_damage_that_shows_without_checksums(answers):
    found = rsic.verify("store")
    assert found["ok"] and 0 < found["unchecked"] < found["files"]
    (backbone,) = read_json(Path("store/runs/soft/results.json"))["inputs"]["backbones"].values()
    zeroed = [f"features/{backbone['features']}/features.npy", "runs/soft/best/backbone.safetensors"]
    for name in zeroed:
        zero_second_half(Path("store", name))
    assert [each["file"] for each in rsic.verify("store")["damaged"]] == [
        str(Path("store", n).resolve()) for n in zeroed
    ]


def test_prune_keeps_the_weights_of_a_trial_whose_record_has_a_wrong_digit(answers):
    file = Path("store/trials", read_json(Path("store/runs/soft/results.json"))["best"]["trial"], "trial.json")
    (record := read_json(file))["history"][record["best_epoch"] % len(record["history"])]["val_cider"] += 9
    file.write_text(json.dumps(record))
    assert rsic.prune("store", note=(notes := []).append) == {} and "do not agree" in notes[0]


def test_a_saved_model_keeps_its_preprocessing_for_the_kind_of_files_that_it_may_have_trained_on(answers):
    def similarity(data):
        Path("image.tif").write_bytes(data)
        model = rsic.load("store/runs/lstm", trust_code=True, note=notes.append)
        return next(iter(model.describe("image.tif", confidence=True)))["similarity"]

    values, notes = np.asarray(Image.open("data/images/3.png")) // 17, []
    assert similarity(geotiff(values, nbits=4)) == similarity(geotiff(values * 17)) and not notes
    (index := Path("store/runs/lstm/best/index.json")).write_text(index.read_text().replace(".png", ".tif"))
    assert similarity(geotiff(values, nbits=4)) == similarity(geotiff(values)) != similarity(geotiff(values * 17))
    assert len(notes) == 1 and "keeps the preprocessing of rsic 0.1.0" in notes[0]


def test_its_runs_are_listed_reported_resumed_and_not_pruned(answers):
    assert [run["status"] for run in rsic.runs("store")] == ["complete"] * (len(RUNS) + 1)
    assert rsic.prune("store") == {}
    before, cider = computed(), rsic.status("lstm", "store")["best"]["val_cider"]
    assert f"{cider:.3f}" in rsic.report("lstm", "store", format="md")
    assert rsic.run(answers["runs"]["lstm"]["spec"], "store")["ranking"][0]["val"]["cider"] == pytest.approx(cider)
    assert computed() == before


def test_its_runs_are_compared_and_put_in_one_table(answers):
    found = rsic.compare("lstm", "consensus", store="store")
    for side, name in (("a", "lstm"), ("b", "consensus")):
        stored = read_json(Path(f"store/runs/{name}/results.json"))["ranking"][0]["test"]
        assert [found[side]["scores"][each] for each in METRICS] == pytest.approx([stored[each] for each in METRICS])
    assert all(f"{name}: " in rsic.report(RUNS, "store", form) for form in ("html", "md", "tex") for name in RUNS)


def test_its_nightly_ledger_is_checked_accepted_and_added_to(answers):
    spec = answers["nightly"]
    released = rsic.check_nights(spec, "store", hours=999_999)
    assert (released["verdict"], rsic.accept_night(spec, "store")["run"]) == ("passed", released["run"])
    with pytest.raises(InputError, match="gone"):
        rsic.run_night(spec, "store", {"dataset": "gone"})
    page = Path("store/nightly/regions/trend.html").read_text()
    assert f'<th>{released["run"]}<td data-title="verdict" class="passed">' in page and 'class="incomplete">' in page


@pytest.mark.soak  # it starts Ray
def test_a_new_nightly_run_is_judged_against_its_baseline(answers):
    baseline = rsic.check_nights(answers["nightly"], "store", hours=999_999)
    night = rsic.run_night(answers["nightly"], "store")
    assert night["baseline"] == baseline["run"], night["reasons"]
    assert night["measures"]["val_cider"] == pytest.approx(baseline["measures"]["val_cider"])
    assert [row["difference"] for row in night["quality"]] == pytest.approx([0])
