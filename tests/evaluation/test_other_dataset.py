"""`evaluate --dataset OTHER` scores no training image, and chooses nothing on the target."""

import shutil

import pytest
from PIL import Image

import rsic
from tests.helpers import call_rsic, edit_images, read_json, tiny_spec, write_json
from tests.places import ground, write_table

TRAINING, NEW = 12, 4


def dataset(folder, pictures, split_of=lambda _: "test"):
    (folder / "images").mkdir(parents=True)
    for name, picture in pictures.items():
        picture.save(folder / "images" / name)
    rows = [{"image": name, "caption": f"a road w{n % 3}", "split": split_of(n)} for n, name in enumerate(pictures)]
    return write_table(folder, rows)


def tile(seed, shift=0):
    return Image.fromarray(ground(seed, 96)[shift : shift + 64, shift : shift + 64])


@pytest.fixture
def store(tmp_path):
    tiles = {f"{seed}.tif": tile(seed) for seed in range(TRAINING + 4)}
    source = dataset(tmp_path / "source", tiles, lambda n: "train" if n < TRAINING else ["val", "test"][n % 2])
    rsic.train(spec := tiny_spec(source, epochs=1), tmp_path / "store")
    rsic.run(spec, tmp_path / "store")
    return tmp_path / "store"


@pytest.mark.parametrize(
    ("lacks", "found"), [((), 4), (("pictures",), 4), (("source",), 4), (("pictures", "source"), 1)]
)
def test_training_pictures_are_left_out_however_they_were_saved(store, tmp_path, caplog, lacks, found):
    new = {f"new{seed}.png": tile(100 + seed) for seed in range(NEW)}
    seen = {"a.png": tile(0), "b.jpg": tile(1).resize((90, 90)), "c.png": tile(2).rotate(90), "d.png": tile(3, 21)}
    if "pictures" in lacks:  # as in a run of 0.1.0
        results = read_json(store / "runs/tiny/results.json")
        (store / results["inputs"].pop("pictures")).unlink()
        del results["inputs"]["checksum"]
        write_json(store / "runs/tiny/results.json", results)
    if "source" in lacks:
        shutil.rmtree(tmp_path / "source")
    mixed = rsic.evaluate("tiny", store, dataset=dataset(tmp_path / "mixed", new | seen))
    assert (mixed["left_out"], mixed["images"]) == ({"test": found}, {"test": 8 - found})
    assert mixed["signatures"]["test"].endswith("subset-of:8") and ("same pixels" in caplog.text) == (found == 1)
    if found == 4:
        clean = rsic.evaluate("tiny", store, dataset=dataset(tmp_path / "clean", new))
        assert mixed["trials"][0]["test"] == clean["trials"][0]["test"]
        said = call_rsic("evaluate", "tiny", "--store", store, "--dataset", tmp_path / "mixed").stdout
        assert "1. tiny_backbone pce" in said and "trained on them: 4 test" in said and "Unfinished" not in said


def test_a_dataset_of_training_pictures_alone_is_refused(store, tmp_path):
    with pytest.raises(rsic.InputError, match="each of the 3 test images is a training image"):
        rsic.evaluate("tiny", store, dataset=dataset(tmp_path / "copy", {f"{n}.png": tile(n) for n in range(3)}))


def test_the_runs_own_dataset_is_known_where_it_has_moved(store, tmp_path):
    moved = rsic.evaluate("tiny", store, dataset=(tmp_path / "source").rename(tmp_path / "moved"))
    assert "left_out" not in moved and moved["signatures"] == read_json(store / "runs/tiny/results.json")["signatures"]


def test_the_source_runs_choice_stays_first(scenes, tmp_path):
    spec = tiny_spec(scenes, learning_rate=[0.02, 1e-6], early_stopping="none")
    for rate in spec["learning_rate"]:
        rsic.train(spec | {"learning_rate": rate}, tmp_path)
    chosen, other = rsic.run(spec, tmp_path)["trials"]
    # References that the loser writes itself make it win on the target.
    written = {row["image_id"]: row["caption"] for row in read_json(tmp_path / "runs/tiny" / other["val_predictions"])}

    def favour_the_loser(images):
        for image in images:
            image["sentences"] = [{"raw": written.get(image["imgid"], "x") if image["imgid"] % 20 == 8 else "y"}]

    edit_images(target := shutil.copytree(scenes, tmp_path / "target"), favour_the_loser)
    first, second = rsic.evaluate("tiny", tmp_path, dataset=target)["ranking"]
    assert first["trials"] == [chosen["id"]] and first["val"]["cider"] < second["val"]["cider"]
    assert "source run" in call_rsic("evaluate", "tiny", "--store", tmp_path, "--dataset", target).output
