"""`bands` is for the files that have bands to choose from."""

import numpy as np
import pytest
from PIL import Image

import rsic
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.store import key_of, open_store
from rsic.sweep.planning import make_plan
from rsic.vision.features import read_pixels
from tests.helpers import finished_run, tiny_spec
from tests.rasters import geotiff


def blue_first(pixels, **profile):
    return geotiff(np.dstack([pixels[..., ::-1], pixels[..., 1] // 2]), crs=None, **profile)


def resave(folder, numbers, save):
    """Gives the pixels of every image, by its name."""
    pixels = {f"images/{path.name}": np.asarray(Image.open(path)) for path in (folder / "images").iterdir()}
    for name in (f"images/{number}.png" for number in numbers):
        (folder / name).write_bytes(save(pixels[name]))
    return pixels


@pytest.mark.parametrize(
    ("numbers", "save", "keeps_its_key"),
    [
        (range(10), blue_first, False),
        (range(10), lambda pixels: blue_first(pixels, photometric="minisblack"), False),
        (range(20), blue_first, True),
        (range(20), lambda pixels: geotiff(pixels[..., ::-1], crs=None), True),
    ],
    ids=["beside RGB", "unmarked, beside RGB", "all four bands", "all three bands"],
)
def test_every_file_gets_its_true_colours(own_scenes, tmp_path, numbers, save, keeps_its_key):
    pixels = resave(own_scenes, numbers, save)
    spec = load_spec(tiny_spec(own_scenes, bands=[3, 2, 1]))
    rows = make_plan(spec, open_store(tmp_path), Progress(), dry_run=True).images
    found = read_pixels(rows.files, rows.names, [128], rows.rendering)[128]
    np.testing.assert_array_equal(found, [pixels[name] for name in rows.names])
    assert (key_of(rows.rendering.key) == key_of([{"bands": [3, 2, 1], "stretches": {}}])) == keeps_its_key


def test_a_model_of_four_band_files_sees_rgb_files_in_their_colours(twenty_scenes, own_scenes, tmp_path):
    resave(own_scenes, range(20), blue_first)
    (trial,) = finished_run(tiny_spec(own_scenes, bands=[3, 2, 1]), tmp_path)["trials"]
    for bands in (None, "3,2,1"):
        model = rsic.load(tmp_path / "runs/tiny", trust_code=True, bands=bands)
        four, three = model.describe([own_scenes / "images/9.png", twenty_scenes / "images/9.png"], confidence=True)
        assert four | {"image": ""} == three | {"image": ""}
    evaluation = rsic.evaluate("tiny", tmp_path, dataset=twenty_scenes)
    assert evaluation["trials"][0]["test"] == trial["test"]


def test_bands_that_are_given_for_rgb_files_alone_reorder_them(model, scenes):
    pixels = np.asarray(Image.open(scenes / "images/9.png"))
    plain, swapped = rsic.load(model).describe([pixels, pixels[..., ::-1].copy()], confidence=True)
    (reordered,) = rsic.load(model, bands="3,2,1").describe(pixels[..., ::-1].copy(), confidence=True)
    assert reordered["similarity"] == pytest.approx(plain["similarity"], abs=2e-4) != swapped["similarity"]


def test_a_band_that_no_file_has_is_refused(twenty_scenes, tmp_path):
    with pytest.raises(rsic.InputError, match="has no band 4"):
        rsic.train(tiny_spec(twenty_scenes, bands=[4, 3, 2]), tmp_path)
