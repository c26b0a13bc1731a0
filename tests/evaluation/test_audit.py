import shutil

import numpy as np
import pytest
from PIL import Image

import rsic
from rsic.vision import duplicates
from tests.helpers import edit_images, real_data, write_json


def dataset(folder, **splits):
    """Each split is a list of images, and each image a list of captions."""
    rows = [(split, texts) for split, images in splits.items() for texts in images]
    images = [
        {"filename": f"{i}.png", "split": split, "sentences": [{"raw": text, "tokens": text.split()} for text in texts]}
        for i, (split, texts) in enumerate(rows)
    ]
    return write_json(folder / "dataset.json", {"images": images})


def test_captions_are_counted(tmp_path):
    file = dataset(tmp_path, train=[["a road", "a road", "a wide river"], [""]], test=[["a road", "a lake", ""]])
    edit_images(tmp_path, lambda images: images[0]["sentences"][2].update(raw="A wide rivre."))
    audit = rsic.audit(file)
    assert (audit["images"], audit["captions"], audit["splits"]) == (3, 5, {"train": 2, "test": 1})
    assert (audit["vocabulary"], audit["distinct_captions"], audit["repeated_within_an_image"]) == (5, 3, 1)
    assert audit["lengths"] == {"min": 2, "median": 2, "mean": 2.2, "max": 3}
    assert audit["most_repeated"] == [{"caption": "a road", "times": 3}]
    assert (audit["wordless_captions"], audit["uncaptioned_images"]) == (2, ["images/1.png"])
    assert [audit["by_split"]["test"][key] for key in ("share_seen_in_training", "words_not_in_training")] == [0.5, 1]
    assert audit["raw_against_tokens"]["examples"] == [
        {"image_id": 0, "raw": "A wide rivre.", "tokens": "a wide river"}
    ]
    assert len(audit["findings"]) == 5


def test_copies_across_splits_and_broken_images_are_found(tmp_path):
    dataset(tmp_path, train=[["a"]] * 4, val=[["b"]] * 3, test=[["c"]] * 5)
    (folder := tmp_path / "elsewhere").mkdir()
    scenes = [
        Image.fromarray(tile).resize((96, 96))
        for tile in np.random.default_rng(0).integers(256, size=(12, 12, 12, 3), dtype="u1")
    ]
    scenes[3] = scenes[2]
    scenes[7] = scenes[1].transpose(Image.Transpose.TRANSPOSE).resize((70, 70)).point(lambda value: 0.8 * value + 20)
    for number, scene in enumerate(scenes):
        scene.save(folder / f"{number}.png", "JPEG" if number == 7 else "PNG")
    scenes[0].save(folder / "4.png", "TIFF")
    shutil.copy(folder / "5.png", folder / "8.png")
    (folder / "9.png").unlink()
    data = (folder / "10.png").read_bytes()
    (folder / "10.png").write_bytes(data[:200] + bytes(500) + data[700:])

    audit = rsic.audit(tmp_path, images=folder)
    pairs = {
        kind: [(c["image"], c["twin"]) for c in audit[f"{kind}_images"]] for kind in ("identical", "near_identical")
    }
    assert pairs == {"identical": [("4.png", "0.png"), ("8.png", "5.png")], "near_identical": [("7.png", "1.png")]}
    assert (audit["missing_images"], list(audit["unreadable_images"])) == (["9.png"], ["10.png"])
    assert audit["identical_within_a_split"] == 1
    with pytest.raises(rsic.InputError, match="absent is missing or empty"):
        rsic.audit(tmp_path, images=tmp_path / "absent")


def test_the_search_in_blocks_equals_the_plain_one(monkeypatch):
    monkeypatch.setattr(duplicates, "_AT_ONCE", 4)
    ours, theirs = np.random.default_rng(0).normal(size=(2, 11, 16, 16))
    table = [[max((np.rot90(a, k) * b).sum() for a in (one, one.T) for k in range(4)) for b in theirs] for one in ours]
    rows, values = duplicates.closest(ours, theirs)
    assert rows.tolist() == np.argmax(table, axis=1).tolist() and values == pytest.approx(np.max(table, axis=1))


@pytest.mark.parametrize(("test_words", "unlike"), [(4, False), (40, True)])
def test_held_out_splits_are_called_unlike_only_if_they_are(tmp_path, test_words, unlike):
    random = np.random.default_rng(0)

    def split(words):
        return [[" ".join(f"w{word}" for word in random.integers(words, size=4)) for _ in range(5)] for _ in range(60)]

    audit = rsic.audit(dataset(tmp_path, train=split(4), val=split(4), test=split(test_words)))
    assert any("test splits differ" in finding for finding in audit["findings"]) == unlike


@pytest.mark.soak  # it decodes 2,100 images, and the tests above check each finding on small datasets
def test_ucm():
    ucm = rsic.audit(real_data("ucm"))
    assert round(ucm["by_split"]["test"]["share_seen_in_training"], 2) == 0.55
    assert (ucm["identical_within_a_split"], ucm["identical_images"], ucm["near_identical_images"]) == (1, [], [])
    assert ucm["raw_against_tokens"]["examples"][0]["tokens"].endswith("formland")
    assert not any(gap["unlike"] for gap in ucm["held_out"].values())


@pytest.mark.soak
def test_rsicd(tmp_path):
    rsicd = rsic.audit(shutil.copy(real_data("rsicd/dataset.json"), tmp_path))
    assert rsicd["wordless_captions"] == 3 and any(gap["unlike"] for gap in rsicd["held_out"].values())


def test_sydney():
    sydney = rsic.audit(real_data("sydney"))
    assert len(sydney["missing_images"]) == 613 and not any(gap["unlike"] for gap in sydney["held_out"].values())
