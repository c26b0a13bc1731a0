"""geopandas reads the output through GDAL, as QGIS does, and pyproj says where tiles should lie."""

import json
import shutil

import geopandas.testing
import numpy as np
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio import Affine, MemoryFile

import rsic
from rsic.inference.archive import Archive, scene_table
from rsic.inference.footprints import footprints
from rsic.inference.scenes import SceneCounts
from rsic.inference.sources import Source
from rsic.store import open_store
from rsic.vision.extent import TileSize
from rsic.vision.scenes import extent_of, windows
from tests.helpers import call_rsic, real_data, run_rsic
from tests.rasters import from_origin, geotiff, mosaic

EARTH = pyproj.Geod(ellps="WGS84")


@pytest.fixture
def scene(scenes, tmp_path):
    (path := tmp_path / "archive/scene.tif").parent.mkdir()
    path.write_bytes(mosaic(scenes))
    return path


def test_each_tile_gets_its_images_caption_and_its_place(model, scenes, scene, tmp_path):
    done = call_rsic("caption", model, scene, "--tile", "64m", "-o", output := tmp_path / "map.geojson")
    assert done.exit_code == 0 and "Captioned 4 tiles of 1 scene" in done.stderr and "skipped 2 empty" in done.stderr
    tiles = geopandas.read_file(output)
    expected = list(rsic.load(model).describe([scenes / f"images/{n}.png" for n in (0, 2, 3, 5)], confidence=True))
    assert tiles.caption.tolist() == [record["caption"] for record in expected]
    assert tiles.confidence.tolist() == pytest.approx([record["confidence"] for record in expected], abs=2e-4)
    assert tiles.crs == "EPSG:4326" and tiles.exterior.is_ccw.all() and not tiles.unfamiliar.any()
    corners = np.array([(0, -64, 64, 0), (128, -64, 192, 0), (0, -128, 64, -64), (128, -128, 192, -64)])
    np.testing.assert_allclose(tiles.to_crs(32633).bounds, corners + [500_000, 5_600_000] * 2, rtol=0, atol=0.02)
    assert json.loads(output.read_text())["rsic"]["scenes"][0]["empty"] == 2


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:3857", from_origin(1e6, 8.4e6, 1, 1)),  # a map's metre is half a metre here
        ("EPSG:4326", from_origin(10, 60, 1e-5, 1e-5)),
        ("EPSG:4326", from_origin(350, -20, 1e-5, -1e-5)),  # south up, and counted from 0 to 360
        ("EPSG:2263", Affine.translation(1e6, 2e5) @ Affine.rotation(30) @ Affine.scale(2, -2)),  # in feet, turned
    ],
)
def test_metres_are_metres_on_the_ground(crs, transform):
    with MemoryFile(geotiff(np.ones((400, 400), "uint8"), crs=crs, transform=transform)) as file, file.open() as source:
        (footprint,) = footprints(source, [next(windows(source, *TileSize.of("0.1 km").in_pixels(extent_of(source))))])
    longitudes, latitudes = np.array(footprint["coordinates"][0]).T
    assert EARTH.line_lengths(longitudes, latitudes) == pytest.approx([100] * 4, rel=0.01)
    assert EARTH.polygon_area_perimeter(longitudes, latitudes)[0] > 0 and abs(longitudes).max() < 180


@given(*[st.integers(1, 60)] * 2, *[st.integers(8, 70)] * 2)
def test_tiles_of_one_size_cover_the_scene_and_stay_within_it(width, height, across, down):
    covered = np.zeros((height, width), int)
    tiles = list(windows(type("Scene", (), {"width": width, "height": height}), across, down))
    for tile in tiles:
        covered[tile.toslices()] += 1
    assert covered.min() == 1 and covered.sum() == len(tiles) * min(across, width) * min(down, height)
    assert len(tiles) == -(-width // across) * -(-height // down)


def test_a_real_scene_lies_over_the_bahamas(model):
    done = call_rsic("caption", model, real_data("geotiff/RGB.byte.tif"), "--tile", "20km")
    document = json.loads(done.stdout)
    tiles, (tally,) = geopandas.GeoDataFrame.from_features(document), document["rsic"]["scenes"]
    assert tiles.total_bounds == pytest.approx([-78.96, 23.56, -76.57, 25.55], abs=0.1)
    assert tally["empty"] > 10 and len(tiles) + tally["empty"] == 12 * 11 and 0 < tiles.coverage.min() < 0.5


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: geotiff(np.ones((9, 9), "uint8"), crs=None, transform=None), "has no georeferencing"),
        (lambda data: geotiff(np.ones((9, 9), "uint8"), transform=from_origin(0, 0, 30, 30)), "choose a tile of 2"),
        (lambda data: geotiff(np.ones((9, 9, 5), "uint8")), "has 5 bands"),
        (lambda data: data[: len(data) // 2], "is truncated or damaged"),
        (lambda data: b"<VRTDataset/>", "is not a GeoTIFF"),
    ],
)
def test_a_bad_scene_is_named_and_the_rest_are_captioned(model, scene, spoil, message):
    scene.with_name("bad.tif").write_bytes(spoil(scene.read_bytes()))
    done = call_rsic("caption", model, scene.parent, "--tile", "64m")
    assert done.exit_code == 1 and message in done.stderr.partition("bad.tif")[2]
    assert [tile["properties"]["scene"] for tile in json.loads(done.stdout)["features"]] == [str(scene)] * 4


def test_a_map_is_not_replaced_by_a_failure(model, scene, tmp_path):
    (output := tmp_path / "map.geojson").write_text("earlier")
    assert call_rsic("caption", model, scene, "--tile", "1m", "-o", output, "--overwrite").exit_code == 1
    assert output.read_text() == "earlier"


def test_a_tile_that_the_stretch_turns_white_is_not_empty_and_is_told_of(model, scenes, tmp_path):
    (tmp_path / "bright.tif").write_bytes(geotiff(np.asarray(Image.open(scenes / "images/0.png"), "uint16") + 5_000))
    done = call_rsic("caption", model, tmp_path / "bright.tif", "--tile", 64, "--stretch", "0,3000")
    assert (
        "skipped 0 empty. Unfamiliar: 4 blank (no caption)" in done.stderr
        and "mostly outside the stretch, 0 to 3000" in done.stderr
    )
    assert "outside" not in call_rsic("caption", model, tmp_path / "bright.tif", "--stretch", "0,9000").stderr


def test_a_map_and_an_archive_say_why_a_tile_is_flagged(model, scenes, tmp_path):
    real, random = np.asarray(Image.open(scenes / "images/0.png")), np.random.default_rng(0)
    cloud = np.asarray(Image.fromarray(random.integers(190, 256, (5, 5), "uint8")).resize((128, 128)).convert("RGB"))
    tiles = [real, cloud, real * (np.arange(128) < 12)[:, None], random.integers(1, 256, real.shape, "uint8")]
    (tmp_path / "scene.tif").write_bytes(geotiff(np.hstack(tiles), nodata=0))
    done = call_rsic("caption", model, tmp_path / "scene.tif", "--tile", 128)
    assert "Unfamiliar: 1 cloud, 1 nearly empty, 1 noise." in done.stderr
    features = json.loads(done.stdout)["features"]
    (tmp_path / "tiles.parquet").write_bytes(scene_table(features, SceneCounts("scene.tif"), ""))
    for table in (geopandas.GeoDataFrame.from_features(features), geopandas.read_parquet(tmp_path / "tiles.parquet")):
        assert table.unfamiliar.tolist() == [False, True, True, True]
        assert table.reason.tolist()[1:] == ["cloud", "nearly empty", "noise"]


def test_an_archive_replaces_no_file_of_the_users(model, scene, tmp_path):
    (mine := tmp_path / "labels.parquet").write_text("mine")
    for output, message in {tmp_path: "holds other Parquet files", mine: "cannot be written"}.items():
        done = call_rsic("caption", model, scene, "--distributed", "-o", output)
        assert done.exit_code == 2 and message in done.stderr and mine.read_text() == "mine"

    archive, source = Archive(open_store(tmp_path / "tiles")), Source("scene.tif", open_store(scene.parent), scene.name)
    archive.keep(source, scene_table([], SceneCounts("scene.tif"), "1"))
    (file,) = tmp_path.glob("tiles/*")
    geopandas.read_parquet(file).assign(checked=True).to_parquet(file)
    with pytest.raises(rsic.InputError, match="was saved by another program"):
        archive.stored(source, "2")


@pytest.mark.soak
def test_only_new_and_changed_scenes_are_captioned_on_a_resume(model, scene, tmp_path):
    changed = shutil.copy(scene, scene.with_name("changed.tif"))
    command = [
        "caption",
        model,
        scene.parent,
        "--tile",
        128,
        "--query",
        "grass",
        "--distributed",
        "-o",
        tmp_path / "tiles",
    ]
    assert run_rsic(*command).returncode == 0
    shutil.copy(scene, scene.with_name("new.tif"))
    changed.write_bytes(geotiff(np.zeros((128, 128), "uint8")))
    done = run_rsic(*command)
    assert done.returncode == 0 and "1 of 3 scenes were captioned before" in done.stderr
    found, here = geopandas.read_parquet(tmp_path / "tiles"), rsic.load(model).tiles(scene, query="grass")
    assert found.score[:4].tolist() == pytest.approx(here.score.tolist(), rel=0.01) and set(found.model) == {
        *here.model
    }
    assert "different query" in run_rsic(*command, "--query", "sand").stderr
    assert dict(geopandas.read_parquet(tmp_path / "tiles").scene.value_counts()) == dict.fromkeys(
        (str(scene), str(scene.with_name("new.tif"))), 4
    )
