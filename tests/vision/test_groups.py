"""Overlapping tiles, and images with one value of `split_by`, stay together."""

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import rsic
from rsic.data.dataset import SPLITS
from rsic.data.loading import read_dataset
from rsic.metrics.scores import Scorer
from rsic.metrics.significance import intervals, paired_test
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.vision import groups
from tests.helpers import call_rsic, finished_run, read_json, tiny_model_spec, tiny_spec, write_json
from tests.places import chips, ground, places_in, write_table
from tests.sweep.test_splits import splits_of


@pytest.mark.parametrize("kind", ["footprints", "png", "turned", "16 bits"])
def test_drawn_splits_keep_the_chips_of_a_place_together(tmp_path, kind):
    splits = splits_of(chips(tmp_path, kind), tmp_path / "store")
    assert [(len(splits[name]), len(places_in(splits[name]))) for name in SPLITS] == [(64, 16), (8, 2), (8, 2)]


@pytest.mark.parametrize("kind", ["footprints", "png"])
def test_the_audit_reports_overlap_across_given_splits(tmp_path, kind):
    def split(place, chip):
        return "test" if place == 0 or (place < 4 and chip == 3) else "train"

    audit = rsic.audit(chips(tmp_path, kind, 6, split=split, scene=lambda place, _: place), split_by="scene")
    pairs = [(pair["image"][:-4], pair["twin"][:-4]) for pair in audit["overlapping_images"]]
    assert [image for image, _ in pairs] == [f"images/{place}-3" for place in (1, 2, 3)]
    assert all(image[:-1] == twin[:-1] for image, twin in pairs) and audit["groups_across_splits"] == ["1", "2", "3"]
    assert "3 pairs of overlapping images across splits" in call_rsic("audit", tmp_path).output


@pytest.mark.parametrize(("scenes", "sizes"), [(20, [64, 8, 8]), (4, [40, 20, 20])])
def test_split_by_keeps_a_columns_values_together(tmp_path, scenes, sizes):
    chips(tmp_path, "apart", Scene_ID=lambda place, chip: [f"{place % scenes}", f"{place % scenes}.0"][chip % 2])
    splits = splits_of(tmp_path, tmp_path / "store", split_by="scene id")
    assert [len(splits[name]) for name in SPLITS] == sizes
    assert sum(len({int(place) % scenes for place in places_in(split)}) for split in splits.values()) == scenes


@pytest.mark.parametrize(
    "document",
    [
        {"images": [{"filename": f"{n}.png", "Scene": f"s{n // 2}", "sentences": [{"raw": "a"}]} for n in range(3)]},
        {
            "images": [{"id": n, "file_name": f"{n}.png", "scene": f"S{n // 2}"} for n in range(3)],
            "annotations": [{"id": 9 - n, "image_id": n, "caption": "a"} for n in range(3)],
        },
        [{"image_id": f"{n}.png", "caption": "a", "scene": f"s{n // 2}"} for n in range(3)],
        [{"file_name": f"{n}.png", "caption": "a", "scene": f" s{n // 2}"} for n in range(3)],
    ],
)
def test_split_by_reads_a_field_of_json(tmp_path, document):
    file = str(write_json(tmp_path / "captions.json", document))
    assert [image.group for image in read_dataset(file, split_by="scene").images] == ["s0", "s0", "s1"]
    with pytest.raises(rsic.InputError, match='"place"'):
        read_dataset(file, split_by="place")


@pytest.mark.parametrize(
    ("rows", "said"),
    [("1.png,a,x\n2.png,a,", 'row 3: "scene" is empty'), ("1.png,a,x\n1.png,b,y", 'row 3: 1.png has another "scene"')],
)
def test_an_image_needs_one_value_of_split_by(tmp_path, rows, said):
    (tmp_path / "captions.csv").write_text(f"image,caption,scene\n{rows}")
    with pytest.raises(rsic.InputError, match=said):
        read_dataset(str(tmp_path), split_by="scene")


def test_one_chain_of_overlapping_tiles_cannot_be_split(tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(12):
        Image.fromarray(ground(0, 256)[:48, 16 * number : 16 * number + 48]).save(tmp_path / f"images/{number}.png")
    write_table(tmp_path, [{"image": f"{number}.png", "caption": "a road"} for number in range(12)])
    with pytest.raises(rsic.InputError, match="form 1 group, and the largest has 12 images"):
        splits_of(tmp_path, tmp_path / "store")


def test_repeating_each_image_narrows_no_interval_and_no_test():
    random = np.random.default_rng(0)
    references, ours, theirs = ([tuple(random.choice(list("abcd"), 6)) for _ in range(30)] for _ in range(3))
    once = [Scorer([[words] for words in references]).measure(each) for each in (ours, theirs)]
    grouped = Scorer([[words] for words in references * 4], groups=[*range(30)] * 4)
    repeated = [grouped.measure(each * 4) for each in (ours, theirs)]
    for metric in ("bleu2", "rouge_l"):
        assert intervals(repeated[:1])[metric] == pytest.approx(intervals(once[:1])[metric])
    expected = stats.ttest_rel(*(run.per_image("rouge_l") for run in once)).pvalue
    assert paired_test(repeated[:1], repeated[1:], "rouge_l").p_value == pytest.approx(expected)


def test_a_run_and_score_both_resample_places(tmp_path):
    results = finished_run(tiny_spec(chips(tmp_path / "data", "png", 50)), tmp_path)
    (trial,) = results["trials"]
    predictions = read_json(tmp_path / "runs/tiny" / trial["predictions"])
    assert len({(row["image_group"], *places_in([row["image_id"]])) for row in predictions}) == 5
    assert results["groups"] == {"val": 5, "test": 5}

    def interval(rows):
        return rsic.score(rows, tmp_path / "data", subset=True, meteor=False, spice=False)["intervals"]["bleu1"]

    by_image = interval({row["image_id"]: row["caption"] for row in predictions})
    assert interval(predictions) == trial["intervals"]["test"]["bleu1"]
    assert np.ptp(interval(predictions)) > 1.5 * np.ptp(by_image)
    assert rsic.evaluate("tiny", tmp_path)["trials"][0]["intervals"] == trial["intervals"]


def test_folds_do_not_score_a_chip_beside_its_neighbour(tmp_path):
    """Each place has words of its own, so only a leak can score."""
    chips(tmp_path, "png", 30)
    names = sorted((f"{place}-{chip}.png" for place in range(30) for chip in range(4)), key=lambda name: name[-5])
    write_table(tmp_path, [{"image": name, "caption": f"w{name[:-6]} v{name[:-6]}"} for name in names])
    assert (
        rsic.train(tiny_model_spec(tmp_path, "consensus", folds=4), tmp_path / "store")["history"][0]["folds_cider"]
        == 0
    )


def test_a_stored_run_keeps_splits_that_leak_and_a_new_run_does_not(tmp_path, monkeypatch, caplog):
    spec = tiny_spec(chips(tmp_path / "data", "png"), epochs=1)
    with monkeypatch.context() as before_groups:
        before_groups.setattr(groups.Grouping, "groups", lambda _, images: list(range(len(images))))
        then = finished_run(spec, tmp_path)
    stored = read_json(tmp_path / "runs/tiny/splits.json")
    assert places_in(stored["test"]) & places_in(stored["train"])

    assert rsic.run(spec, tmp_path)["trials"][0]["test"] == then["trials"][0]["test"]
    assert read_json(tmp_path / "runs/tiny/splits.json") == stored
    assert "overlapping images across splits" in caplog.text and "--fresh makes new ones" in caplog.text
    changed = splits_of(tmp_path / "data", tmp_path, epochs=2)
    assert not places_in(changed["test"]) & places_in(changed["train"])


def test_one_group_gives_no_interval_and_no_test(tmp_path, caplog):
    chips(tmp_path, "png", 8, split=lambda place, _: {0: "test", 1: "val", 2: "val"}.get(place, "train"))
    spec = tiny_spec(tmp_path, loss=["pce", "tce"], seed=[0, 1], epochs=1)
    results = finished_run(spec, store := tmp_path / "store")
    tce = next(row for row in results["ranking"] if row["against_control"])
    assert tce["intervals"]["test"]["cider"] is None and tce["intervals"]["val"]["cider"]
    assert "test" not in tce["against_control"] and "no intervals and no tests" in caplog.text
    assert "one group of images" in rsic.report("tiny", store, "md")
    predictions = store / f"runs/tiny/trials/{tce['trials'][0]}/test.json"
    with pytest.raises(rsic.InputError, match="form one group"):
        rsic.compare(predictions, predictions, tmp_path)


def test_jpeg_crops_are_told_to_name_their_scenes(tmp_path):
    chips(tmp_path, "png", scene=lambda place, _: place)
    for file in list((tmp_path / "images").iterdir()):
        Image.open(file).save(file.with_suffix(".jpg"))
        file.unlink()
    assert any("set split_by" in finding for finding in rsic.audit(tmp_path)["findings"])
    for changes in ({}, {"split_by": "scene"}):
        plan = make_plan(load_spec(tiny_spec(tmp_path, **changes)), open_store(tmp_path / "store"), Progress())
        assert any("set split_by" in finding for finding in plan.audit["findings"]) == (not changes)
