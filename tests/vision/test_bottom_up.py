import re

import numpy as np
import pytest

from rsic.data.dataset import CaptionedImage
from rsic.errors import InputError
from rsic.store import open_store
from rsic.vision import bottom_up

VALUES = np.float32(np.random.default_rng(0).random((20, 6))).astype(np.float16)
ORDER = np.random.default_rng(1).permutation(20)
IMAGES = [CaptionedImage(number, f"images/{number + 1}.jpg", "train", ()) for number in range(3)]


@pytest.mark.parametrize(
    "arrays",
    [
        {"feat": VALUES},
        {"Features": VALUES.astype(np.float64), "info": {"never": "unpickled"}},
        {"x": VALUES.T, "bbox": np.zeros((20, 4)), "num_bbox": 20},
        {"x": VALUES[ORDER], "scores": 1 - ORDER / 20},
        {"x": VALUES[ORDER], "cls_prob": np.stack([1 + ORDER, 0 * ORDER, 1 - ORDER / 20], axis=1)},
    ],
    ids=["plain", "beside a pickle", "transposed", "with scores", "with class probabilities"],
)
def test_each_tools_layout_gives_the_17_most_confident_regions(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    digests, _ = bottom_up.checked_digests(folder := open_store(tmp_path), ["a.npz"])
    with pytest.raises(InputError, match="has changed since the run began"):
        bottom_up.read_regions(folder, ["a.npz"], 6, ["another digest"])
    found = bottom_up.read_regions(folder, ["a.npz"], 6, digests)
    assert found["regions"][0].tolist() == VALUES[:17].tolist()


@pytest.mark.parametrize(
    "names", [["1.npz", "2.npz", "val/3.NPZ"], ["1.jpg.npz", "2.jpg.npz", "3.jpg.npz"], ["0.npz", "1.npz", "2.npz"]]
)
def test_files_go_by_name_or_by_id_and_never_by_a_mixture(tmp_path, names):
    for name in names:
        open_store(tmp_path).write(name, b"")
    assert bottom_up.locate(open_store(tmp_path), IMAGES, IMAGES) == names
    assert bottom_up.locate(open_store(tmp_path), IMAGES[1:2], IMAGES) == names[1:2]


def test_an_id_never_matches_the_file_of_another_image(tmp_path):
    for name in ("0.jpg.npz", "1.jpg.npz", "2.jpg.npz"):
        open_store(tmp_path).write(name, b"")
    with pytest.raises(InputError, match=r"3\.jpg\.npz, for images/3\.jpg, is missing"):
        bottom_up.locate(open_store(tmp_path), IMAGES, IMAGES)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.unlink(), "2.npz, for images/2.jpg, is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "2.npz is truncated"),
        (lambda path: open_store(path.parent).write("old/2.npz", b""), "exists twice"),
        (lambda path: np.savez(path.with_name("0.npz"), feat=VALUES), "in more than one way"),
        (lambda path: np.savez(path, x=np.zeros((512, 2), np.float16)), "looks transposed"),
        (lambda path: np.savez(path, VALUES), "has no array named feat, features or x"),
        (lambda path: np.savez(path, feat=np.array([{}])), "not a .npz file of plain arrays"),
        (lambda path: np.savez(path, feat=VALUES[0]), "of shape [6]"),
        (lambda path: np.savez(path, feat=VALUES[:0]), "of shape [0, 6]"),
        (lambda path: np.savez(path, feat=VALUES[:, :5]), "2.npz has 5 values per region, and most have 6"),
        (lambda path: np.savez(path, feat=VALUES * np.nan), "not finite"),
        (lambda path: np.savez(path, feat=VALUES, bbox=np.zeros((3, 4))), "has 3 boxes or scores"),
        (lambda path: np.savez_compressed(path, feat=np.zeros((99, 99))), "unpacks to more than"),
    ],
)
def test_a_bad_file_is_named(tmp_path, monkeypatch, write, message):
    monkeypatch.setattr(bottom_up, "MOST_BYTES", 9_999)
    for number in "123":
        np.savez(tmp_path / f"{number}.npz", feat=VALUES)
    write(tmp_path / "2.npz")
    with pytest.raises(InputError, match=re.escape(message)):
        bottom_up.checked_digests(open_store(tmp_path), bottom_up.locate(open_store(tmp_path), IMAGES, IMAGES))
