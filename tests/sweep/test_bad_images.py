import pytest

import rsic
from tests.helpers import draw_dataset, edit_images, finished_run, read_json, tiny_spec

SKIP = {"skip_bad_images": True}


@pytest.fixture
def broken(tmp_path):
    """A training image is missing, another is damaged in its middle, and a test image is empty."""
    draw_dataset(folder := tmp_path / "scenes", 40)
    images = read_json(folder / "dataset.json")["images"]
    train, test = ([folder / "images" / i["filename"] for i in images if i["split"] == s] for s in ("train", "test"))
    train[0].unlink()
    train[1].write_bytes((data := train[1].read_bytes())[:100] + bytes(100) + data[200:])
    test[0].write_bytes(b"")
    return folder, {path.name for path in (*train[:2], test[0])}


def test_skipped_images_are_counted_and_the_rest_train_as_if_those_were_not_listed(broken, tmp_path):
    folder, bad = broken
    with pytest.raises(rsic.InputError, match="skip_bad_images=true"):
        finished_run(tiny_spec(folder), tmp_path)
    results = finished_run(tiny_spec(folder, **SKIP), tmp_path)
    assert results["skipped_images"] == {"train": 2, "test": 1} and results["signatures"]["test"].endswith(
        "subset-of:4"
    )
    audit = read_json(tmp_path / "runs/tiny/audit.json")
    assert {name.removeprefix("images/") for name in (*audit["missing_images"], *audit["unreadable_images"])} == bad
    assert "Skipped 3 missing or unreadable images (2 train, 1 test)" in rsic.report("tiny", tmp_path, "md")

    again = rsic.evaluate("tiny", tmp_path)
    assert (again["skipped_images"], again["signatures"]) == ({"test": 1}, results["signatures"])
    edit_images(folder, lambda images: [images.remove(image) for image in images[:] if image["filename"] in bad])
    trial = rsic.train(tiny_spec(folder), tmp_path)
    assert (trial["id"], trial["test"]) == (results["trials"][0]["id"], again["trials"][0]["test"])


def test_a_wrong_setting_or_a_lost_split_is_not_skipped_over(broken, tmp_path):
    folder, _ = broken
    with pytest.raises(rsic.InputError, match=r"(?s)more than half.*has no band 5"):
        finished_run(tiny_spec(folder, bands=[5], **SKIP), tmp_path)
    for image in read_json(folder / "dataset.json")["images"]:
        if image["split"] == "val":
            (folder / "images" / image["filename"]).unlink()
    with pytest.raises(rsic.InputError, match="no image of the val split can be read"):
        finished_run(tiny_spec(folder, **SKIP), tmp_path)


def test_a_karpathy_file_without_a_val_split_gets_one_from_its_training_images(own_scenes, tmp_path):
    edit_images(own_scenes, lambda images: [i.update(split="train") for i in images if i["split"] == "val"])
    test = [image["imgid"] for image in read_json(own_scenes / "dataset.json")["images"] if image["split"] == "test"]
    assert finished_run(tiny_spec(own_scenes, epochs=1), tmp_path)["images"] == {"train": 16, "val": 2, "test": 2}
    assert read_json(tmp_path / "runs/tiny/splits.json")["test"] == test
