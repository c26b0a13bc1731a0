"""Which images show the same ground."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine
from rasterio.warp import transform

from rsic.store import open_store
from rsic.vision import overlap
from rsic.vision.duplicates import Fingerprints, groups_of
from rsic.vision.rendering import Rendering
from tests.helpers import real_data
from tests.places import ground
from tests.rasters import from_origin, geotiff


def groups(folder, files):
    for number, data in enumerate(files):
        (folder / str(number)).write_bytes(data)
    pictures, problems = Fingerprints.read(open_store(folder), list(map(str, range(len(files)))), Rendering())
    assert not problems
    return groups_of(len(files), pictures.links(np.zeros(len(files), bool))).tolist()


def shared(*images):
    pairs = overlap.sharing_a_block(np.stack(list(map(overlap.block_hashes, images))))
    return {(ours, theirs) for ours, theirs in zip(*pairs, strict=True) if ours != theirs}


@given(st.integers(0, 80), st.integers(0, 80), st.integers(0, 3), st.booleans(), st.integers(64, 128))
def test_crops_that_overlap_share_a_block_in_any_flip_or_turn(top, left, turns, is_flipped, side):
    picture = ground(0, 256)
    crop = np.rot90(picture[top : top + side, left : left + side], turns)[:: -1 if is_flipped else 1]
    assert shared(picture[:128, :128], crop, picture[128:, :128][::-1] // 2, ground(1, 128)) == {(1, 0)}


def test_hashing_in_strips_equals_hashing_at_once(monkeypatch):
    whole = overlap.block_hashes(picture := ground(0, 128))
    monkeypatch.setattr(overlap, "_PIXELS_AT_ONCE", 128 * 21)
    assert set(overlap.block_hashes(picture)) == set(whole) and whole.all()


def test_a_logo_nodata_and_touching_edges_join_nothing():
    images = [ground(seed, 64 + 4 * seed) for seed in range(12)]
    for image in images:
        image[-32:, -32:], image[:24] = ground(99, 32), 0
    picture = ground(50, 128)
    assert shared(*images, picture[:64], picture[64:], np.zeros((8, 8, 3), "u1")) == set()


def test_footprints_join_as_rectangles_do(tmp_path):
    boxes = np.random.default_rng(0).integers([0, 0, 2, 2], [200, 200, 40, 40], (60, 4))
    boxes[1], boxes[2] = boxes[0], boxes[0] + [boxes[0, 2], 0, 0, 0]  # another date, and a neighbour that touches
    files = [
        geotiff(ground(seed, 40)[:height, :width], transform=from_origin(500_000 + x, 5_600_000 - y, 1, 1))
        for seed, (x, y, width, height) in enumerate(boxes.tolist())
    ]
    low, high = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    meet = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).min(axis=2)
    surely, perhaps = (groups_of(60, [np.nonzero(meet > least)]) for least in (1, 0))
    found = np.array(groups(tmp_path, files))
    assert 5 < perhaps.max() <= found.max() <= surely.max() < 55
    assert (np.equal.outer(surely, surely) <= np.equal.outer(found, found)).all()
    assert (np.equal.outer(found, found) <= np.equal.outer(perhaps, perhaps)).all()


def test_footprints_compare_across_maps_turns_and_the_antimeridian(tmp_path):
    (east,), (north,) = transform("EPSG:32633", "EPSG:4326", [500_010], [5_599_990])
    turned = Affine.translation(600_000, 5_600_000) @ Affine.rotation(45)
    places = [
        {},
        {"crs": "EPSG:4326", "transform": from_origin(east, north, 1e-5, 1e-5)},
        {"crs": "EPSG:4326", "transform": from_origin(179.9999, 10, 1e-5, 1e-5)},
        {"crs": "EPSG:4326", "transform": from_origin(-180, 10, 1e-5, 1e-5)},
        {"transform": turned},
        {"transform": turned @ Affine.translation(32, 0)},  # it touches, and their bounding boxes overlap
        {"crs": None},
        {"crs": None},
    ]
    files = [geotiff(ground(seed, 32), **place) for seed, place in enumerate(places)]
    assert groups(tmp_path, files) == [0, 0, 1, 1, 2, 3, 4, 5]


def test_blank_tiles_do_not_join_their_places(tmp_path):
    blank = np.zeros((32, 32, 3), "u1")
    files = [geotiff(blank, transform=from_origin(500_000 + 99 * n, 5_600_000, 1, 1)) for n in range(2)]
    assert groups(tmp_path, [*files, geotiff(blank, crs=None), geotiff(blank, crs=None, compress="lzw")]) == [
        0,
        1,
        2,
        2,
    ]


@pytest.mark.soak
def test_blocks_join_under_one_in_a_hundred_of_ucms_images():
    images = {(pixels := np.asarray(Image.open(file))).tobytes(): pixels for file in real_data("ucm/images").iterdir()}
    assert 0 < len({row for pair in shared(*images.values()) for row in pair}) < 0.01 * len(images)
