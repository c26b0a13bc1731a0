"""The models here were trained on tiles of 128 pixels: one knows that they are 64 m wide, and `model` does not."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

import rsic
from rsic.data import dataset
from rsic.inference.scale import Scale
from rsic.vision.extent import Extent, TileSize
from rsic.vision.rendering import BadImage
from tests.helpers import call_rsic, draw_dataset, edit_images, finished_run, read_json, run_rsic, tiny_spec
from tests.rasters import from_origin, geotiff

SOAK = pytest.mark.soak


def placed(path, pixels, metres, west=500_000):
    path.write_bytes(geotiff(np.asarray(pixels), transform=from_origin(west, 5_600_000, metres, metres)))
    return path


@pytest.fixture(scope="module")
def knowing(tmp_path_factory):
    draw_dataset(data := tmp_path_factory.mktemp("placed"), 20)
    for number in range(20):
        placed(data / f"images/{number}.tif", Image.open(data / f"images/{number}.png"), 0.5, 500_000 + 100 * number)
    edit_images(data, lambda images: [image.update(filename=f"{image['imgid']}.tif") for image in images])
    finished_run(tiny_spec(data, backbone="test_resnet", weights="random"), store := tmp_path_factory.mktemp("store"))
    return store / "runs/tiny/best"


@pytest.fixture
def chips(scenes):
    return [np.asarray(Image.open(scenes / f"images/{number}.png")) for number in range(8)]


@pytest.fixture
def mosaic(chips):
    return np.vstack([np.hstack(chips[:4]), np.hstack(chips[4:])])


def test_a_model_stores_the_scale_of_its_training_images(knowing, model):
    spans = {"side": 128, "resolution": 0.5, "footprint": 64}
    assert read_json(knowing / "model.json")["scale"] == {
        name: pytest.approx(dict.fromkeys(("least", "usual", "most"), value), rel=1e-3) for name, value in spans.items()
    }
    assert read_json(model / "model.json")["scale"] == {"side": {"least": 128, "usual": 128, "most": 128}}


@pytest.mark.parametrize(("which", "finer"), [("model", 1), pytest.param("knowing", 1, marks=SOAK), ("knowing", 4)])
def test_a_scene_is_tiled_as_the_training_images_were_in_every_form(request, chips, mosaic, tmp_path, which, finer):
    model, side = request.getfixturevalue(which), 128 * finer
    scene = placed(tmp_path / "scene.tif", mosaic.repeat(finer, 0).repeat(finer, 1), 0.5 / finer)
    captioner = rsic.load(model)
    captions = rsic.load(model, any_scale=True).caption([chip.repeat(finer, 0).repeat(finer, 1) for chip in chips])
    places = [(left * side, top * side, side, side) for top in range(2) for left in range(4)]
    expected = [["{}#xywh={},{},{},{}".format(scene, *p), caption] for p, caption in zip(places, captions, strict=True)]

    text = call_rsic("caption", model, scene)
    assert [line.split("\t")[:2] for line in text.stdout.splitlines()] == expected and "into 8 tiles" in text.stderr
    assert ("which are 64 m here" in text.stderr) == (which == "model")
    chip = placed(tmp_path / "chip.tif", chips[0], 0.5)
    rows = list(csv.reader(io.StringIO(call_rsic("caption", model, chip, scene, "--csv").stdout)))
    assert [row[:2] for row in rows[2:]] == expected and set(map(len, rows)) == {8}
    assert [row[-1][:7] for row in rows[:3]] == ["WKT", "", "POLYGON"]
    assert call_rsic("caption", model, scene, "-o", tmp_path / "map.geojson").exit_code == 0
    tiles = [feature["properties"] for feature in read_json(tmp_path / "map.geojson")["features"]]
    for records in (tiles, list(captioner.describe(scene))):
        assert [(r["left"], r["top"], r["width"], r["height"]) for r in records] == places
        assert [record["caption"] for record in records] == captions
    with pytest.raises(rsic.InputError, match="Call describe or tiles"):
        captioner.caption(scene)


def test_a_scene_too_large_to_read_whole_is_tiled(knowing, mosaic, tmp_path, monkeypatch):
    monkeypatch.setattr("rsic.vision.readers.MOST_BYTES", 1000)
    assert len(list(rsic.load(knowing).describe(placed(tmp_path / "scene.tif", mosaic, 0.5)))) == 8


@pytest.mark.parametrize("suffix", [pytest.param("png", marks=SOAK), "tif"])
def test_a_large_image_with_no_georeferencing_is_refused_with_flags_that_work(knowing, chips, mosaic, tmp_path, suffix):
    Image.fromarray(mosaic).save(file := tmp_path / f"mosaic.{suffix}")
    done = call_rsic("caption", knowing, file)
    assert (done.exit_code, done.stdout) == (1, "") and "--tile 128 --csv" in done.stderr
    rows = csv.DictReader(io.StringIO(call_rsic("caption", knowing, file, "--tile", 128, "--csv").stdout))
    captions = (captioner := rsic.load(knowing)).caption(chips)
    assert [row["caption"] for row in rows] == [r["caption"] for r in captioner.describe(mosaic, tile=128)] == captions
    assert len(call_rsic("caption", knowing, file, "--any-scale").stdout.splitlines()) == 1
    with pytest.raises(rsic.InputError, match="any_scale=True"):
        captioner.caption(mosaic)


def test_ordinary_images_and_finer_pixels_get_one_caption(knowing, chips, mosaic, tmp_path):
    finer = placed(tmp_path / "finer.tif", chips[0].repeat(8, 0).repeat(8, 1), 0.5 / 8)
    wider, crop = (
        placed(tmp_path / "wider.tif", mosaic[:, :384], 0.5),
        placed(tmp_path / "a.tif", mosaic[:30, :30], 0.5),
    )
    assert len(rsic.load(knowing).caption([finer, wider, crop, mosaic[:, :384], chips[0][::4, ::4]])) == 5


@pytest.mark.parametrize(
    ("width", "metres", "flags", "message", "tiles"),
    [
        (128, 10, [], "has pixels of 10 m, and the model was trained on 0.5 m", 1),
        (512, 10, [], "has pixels of 10 m", 4),
        (512, 10, ["--tile", 128], "has pixels of 10 m", 4),
        (128, 0.02, [], "use an image of at least 64 m", 1),
        (512, 0.5, ["--tile", "256m"], "tiles of 256 m a side, and the model was trained on images of 64 m", 1),
        (128, 0.5, ["--tile", 32], "tiles of 16 m", 16),
    ],
)
def test_a_scale_that_is_far_off_is_refused_unless_the_user_insists(
    knowing, mosaic, tmp_path, width, metres, flags, message, tiles
):
    command = ["caption", knowing, placed(tmp_path / "scene.tif", mosaic[:128, :width], metres), *flags]
    for form in (["--csv"], ["-o", output := tmp_path / "map.geojson"]):
        done = call_rsic(*command, *form)
        assert (done.exit_code, done.stdout, output.exists()) == (1, "", False)
        assert message in done.stderr and "--any-scale" in done.stderr
    assert len(call_rsic(*command, "--csv", "--any-scale").stdout.splitlines()) == 1 + tiles


def test_a_model_that_knows_only_pixels_trusts_metres_unless_the_tile_has_too_few_pixels():
    scale = Scale.of([Extent(256, 256)] * 200 + [Extent(4000, 4000)])
    fine, coarse = Extent(9000, 9000, (0.05, 0.05)), Extent(9000, 9000, (10, 10))
    assert scale.tile_for(fine, TileSize.of("77m"), any_scale=False) == (1540, 1540)
    for extent, tile, advice in ((coarse, "80m", "use a model"), (fine, "2048", "use the default tile size")):
        with pytest.raises(BadImage, match=f"trained on images of 256 pixels; {advice}"):
            scale.tile_for(extent, TileSize.of(tile), any_scale=False)


def test_every_scale_of_a_mixed_training_set_is_accepted():
    scale = Scale.of([Extent(256, 256, (metres, metres)) for metres in (0.3, 1, 10)])
    assert [scale.tile_for(Extent(9000, 9000, (m, m)), None, False)[0] for m in (0.3, 1, 10)] == [853, 256, 26]


@pytest.mark.soak
def test_workers_tile_by_the_training_images_and_refuse_a_coarse_scene(knowing, mosaic, tmp_path):
    scenes = [placed(tmp_path / f"{metres}.tif", mosaic, metres) for metres in (0.5, 10)]
    command = ["caption", knowing, *scenes, "--distributed", "-o", tmp_path / "tiles"]
    done = run_rsic(*command)
    assert done.returncode == 1 and "has pixels of 10 m" in done.stderr and "Captioned 8 tiles" in done.stderr
    done = run_rsic(*command, "--any-scale")
    assert done.returncode == 0 and "1 of 2 scenes were captioned before" in done.stderr and "16 tiles" in done.stderr


def test_a_public_dataset_has_its_resolution_without_georeferencing(own_scenes, model, chips, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset, "KNOWN", [dataset.Known("ours", "Ours", (16, 2, 2), "overhead", footprint=128 * 0.3)])
    finished_run(tiny_spec(own_scenes, epochs=1), tmp_path)
    placed(coarse := tmp_path / "coarse.tif", chips[0], 10)
    with pytest.raises(rsic.InputError, match=r"has pixels of 10 m, and the model was trained on 0\.3 m"):
        rsic.load(tmp_path / "runs/tiny", True).caption(coarse)
    rsic.load(model, note=(notes := []).append).caption(coarse)
    assert "ground resolution of these images is not checked" in notes[0]
