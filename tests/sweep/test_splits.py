import csv
import shutil

import pytest
from PIL import Image

import rsic
from rsic.data.dataset import SPLITS
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from tests.data.saving import entries_of
from tests.helpers import draw_dataset, finished_run, read_json, tiny_spec


def listing(folder, names, split=None):
    with (folder / "captions.csv").open("w", newline="") as file:
        rows = [(name, f"a road {len(name)}", *([split(name)] if split else [])) for name in names]
        csv.writer(file).writerows([("image", "caption", "split")[: len(rows[0])], *rows])
    return folder / "captions.csv"


def splits_of(dataset, store, **changes):
    made = make_plan(load_spec(tiny_spec(dataset, **changes)), open_store(store), Progress(), dry_run=True).made_splits
    return {name: set(made[name]) for name in SPLITS}


def test_a_split_is_80_10_10_seeded_and_keeps_copies_together(tmp_path):
    draw_dataset(tmp_path, 40)
    names = [f"{number}.png" for number in range(40)]
    for number in range(10):
        shutil.copy(tmp_path / f"images/{number}.png", tmp_path / f"images/{number}.copy.png")
        turned = Image.open(tmp_path / f"images/{number + 10}.png").transpose(Image.Transpose.ROTATE_90)
        turned.resize((200, 200)).save(tmp_path / f"images/{number + 10}.turned.jpg")
        names += [f"{number}.copy.png", f"{number + 10}.turned.jpg"]
    drawn = [splits_of(listing(tmp_path, names), tmp_path / "store", split_seed=seed) for seed in range(4)]
    for splits in drawn:
        assert [len(splits[name]) for name in SPLITS] == [48, 6, 6]
        assert sum(len({name.partition(".")[0] for name in split}) for split in splits.values()) == 40
    assert len({frozenset(splits["test"]) for splits in drawn}) == 4
    assert splits_of(listing(tmp_path, names[::-1]), tmp_path / "store", seed=5) == drawn[0]


def test_a_stated_test_split_stays_and_val_comes_out_of_training(own_scenes, tmp_path):
    split_of = {entry.file: entry.split.replace("val", "train") for entry in entries_of(own_scenes)}
    splits = splits_of(listing(own_scenes, split_of, split_of.get), tmp_path)
    assert splits["test"] == {"9.png", "19.png"} and [len(splits[name]) for name in SPLITS] == [16, 2, 2]


def test_the_run_stores_its_splits_and_scoring_again_uses_them(own_scenes, tmp_path):
    dataset = listing(own_scenes, [entry.file for entry in entries_of(own_scenes)])
    (trial,) = finished_run(tiny_spec(dataset, split_seed=3), tmp_path)["trials"]
    stored, predictions = (read_json(tmp_path / "runs/tiny" / name) for name in ("splits.json", trial["predictions"]))
    assert (stored["format"], stored["seed"], stored["test"]) == (1, 3, [row["image_id"] for row in predictions])
    assert rsic.evaluate("tiny", tmp_path)["trials"][0]["test"] == trial["test"]
    scored = rsic.score(predictions, dataset, subset=True, meteor=False, spice=False)
    assert scored["scores"]["bleu1"] == pytest.approx(trial["test"]["bleu1"])


def test_too_few_images_to_split_are_refused(own_scenes, tmp_path):
    with pytest.raises(rsic.InputError, match="has 5 images to split, too few"):
        splits_of(listing(own_scenes, [f"{number}.png" for number in range(5)]), tmp_path)
