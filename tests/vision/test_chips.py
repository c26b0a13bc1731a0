"""Chips are what a GIS shows around each shape, and a run on them is a run on those images."""

import io

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.windows import Window

import rsic
from rsic.spec.loading import load_spec
from rsic.store import StoreAway, open_store
from rsic.vision.chips import Header
from rsic.vision.datasets import dataset_to_train
from rsic.vision.extent import ChipSizes, Extent, TileSize
from rsic.vision.gdal_files import opened_source
from rsic.vision.images import decode
from rsic.vision.rasters import Raster, window_as_geotiff
from rsic.vision.rendering import Rendering
from rsic.vision.scenes import opened_scene
from tests.helpers import call_rsic, finished_run, read_json, run_rsic, tiny_spec, write_spec
from tests.mosaics import CRS, NORTH, WEST, layer, polygons, save, square, write_scenes
from tests.places import ground
from tests.rasters import from_origin, geotiff
from tests.vision.test_raster_storage import DEEP, TWINS, turned_on_the_map
from tests.vision.test_rendering import GREY, HAS_DATA, PIXELS


def chips_of(path, **settings):
    dataset = dataset_to_train(load_spec({"name": "n", "dataset": str(path), **settings}))
    return [np.asarray(decode(dataset.files.read(image.file))) for image in dataset.images]


def masked():
    with rasterio.MemoryFile(geotiff(PIXELS)) as source, source.open() as plain, rasterio.MemoryFile() as file:
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), file.open(**plain.profile) as copy:
            copy.write(plain.read())
            copy.write_mask(HAS_DATA[..., 0])
        return file.read()


KINDS = {name: lambda make=make: make()[0] for name, make in TWINS.items()} | {
    "alpha": lambda: geotiff(np.dstack([PIXELS, 255 * HAS_DATA[..., 0].astype("u1")])),
    "deep alpha": lambda: geotiff(
        np.dstack([DEEP, 65535 * HAS_DATA[..., 0].astype("u2")]), ["blue", "green", "red", "alpha"]
    ),
    "marked bands": lambda: geotiff(np.dstack([DEEP, DEEP]), ["undefined", "blue", "green", "red", "gray", "gray"]),
    "palette": lambda: geotiff(GREY[..., 0], palette={n: (n, 255 - n, 7, 255) for n in range(256)}),
    "NaN": lambda: geotiff(np.where(HAS_DATA, DEEP, np.nan).astype("f4"), nodata=np.nan),
    "a mask": masked,
    "turned": lambda: turned_on_the_map(PIXELS, 1, False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_chip_shows_what_the_same_window_of_its_scene_shows(kind):
    rendering = Rendering.of(None, (0, 3000))
    with opened_source(KINDS[kind]()) as source, Raster(source, rendering) as raster:
        window = Window(2, 1, source.width - 3, source.height - 2)
        chip = window_as_geotiff(source, window)
        np.testing.assert_array_equal(decode(chip, rendering), raster.read(window).image)
        assert chip == window_as_geotiff(source, window)


@given(*[st.floats(0, 300)] * 4, st.sampled_from([None, "16", "40m"]), st.sampled_from([1, 2]))
def test_a_chip_is_a_square_on_the_ground_within_the_scene_that_holds_the_shape(x, y, other_x, other_y, least, tall):
    header = Header("", Extent(700, 700, (0.5, 0.5 * tall)), CRS, rasterio.Affine.identity(), 3)
    window = header.window(
        line := shapely.LineString([(x, y), (other_x, other_y)]),
        ChipSizes(*[TileSize.of(least)] * 2) if least else ChipSizes(),
    )
    (top, bottom), (left, right) = window.toranges()
    assert min(left, top) >= 0 and max(right, bottom) <= 700
    assert shapely.box(left, top, right, bottom).buffer(1.5, join_style="mitre").covers(line.envelope.centroid)
    assert np.less_equal([left, top, *line.bounds[2:]], np.add([*line.bounds[:2], right, bottom], 1.5)).all()
    if least == "40m" or (line.length > 50 and not least):
        assert abs(window.width - tall * window.height) <= tall


@pytest.mark.parametrize("crs", [CRS, "EPSG:4326", "EPSG:3857"])
def test_polygons_and_points_in_any_crs_give_the_images_of_the_mosaic(scenes, tmp_path, crs):
    write_scenes(scenes, tmp_path / "scenes", 20)
    shapes = [square(number) if number % 2 else square(number).centroid for number in range(20)]
    chips = chips_of(save(layer(shapes).to_crs(crs), tmp_path / "a.geojson"), chip_size="64m")
    np.testing.assert_array_equal(chips, [Image.open(scenes / f"images/{number}.png") for number in range(20)])


def test_scenes_may_have_any_crs_and_count_longitudes_to_360(tmp_path):
    (tmp_path / "a.tif").write_bytes(geotiff(ground(0), crs=4326, transform=from_origin(350, 0.00064, 1e-5, 1e-5)))
    (tmp_path / "b.tif").write_bytes(geotiff(ground(1)))
    in_b = pyproj.Transformer.from_crs(CRS, 4326, always_xy=True).transform(WEST + 16, NORTH - 16)
    path = save(layer([shapely.Point(-9.99968, 0.00032), shapely.Point(in_b)], 4326), tmp_path / "a.gpkg")
    np.testing.assert_array_equal(chips_of(path, chip_size=16), [ground(n)[24:40, 24:40] for n in (0, 1)])


def test_a_shape_is_cut_from_the_scene_that_it_names_or_else_from_the_first_with_data(tmp_path):
    for name, pixels in {"april": ground(0) * 0, "may": ground(1), "more/june": ground(2)}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.tif").write_bytes(geotiff(pixels))
    whole = shapely.box(WEST, NORTH - 32, WEST + 32, NORTH)
    table = layer([whole] * 2, caption=["a lake", "a road"], scene=["june", None])
    np.testing.assert_array_equal(chips_of(path := save(table, tmp_path / "a.gpkg")), [ground(2), ground(1)])
    assert any("found 1 shape in several scenes: feature 2" in line for line in rsic.audit(path)["findings"])
    found = rsic.audit(save(table.assign(scene=["july.tif", "may.tif"]), tmp_path / "b.gpkg"))["unreadable_images"]
    assert found == {"feature 1": "names the scene july.tif, which is not among the scenes"}


def test_an_elevation_model_and_a_seam_are_named_as_the_cause(tmp_path):
    for number, (east, south) in enumerate([(0, 0), (32, 0), (0, 32), (32, 32)]):
        place = from_origin(WEST + east, NORTH - south, 0.5, 0.5)
        (tmp_path / f"part{number}.tif").write_bytes(geotiff(ground(number), transform=place))
    (tmp_path / "dem.tif").write_bytes(geotiff(np.ones((32, 32), "f4")))
    squares = [
        shapely.Point(WEST + x, NORTH - y).buffer(6, cap_style="square") for x, y in [(8, 8), (32, 32), (32, 50)]
    ]
    found = rsic.audit(save(layer(squares), tmp_path / "a.gpkg"))["unreadable_images"]
    assert list(found) == ["feature 1", "feature 2"] and "across the edges of scenes" in found["feature 2"]
    assert "dem.tif (1 band of float32, 0.5 m) and part0.tif (RGB of uint8, 0.5 m)" in found["feature 1"]


@pytest.fixture
def strays(scenes, tmp_path):
    """Shapes 0 to 19 are sound, except for 3 and 13."""

    def with_a_hole(pixels):
        pixels[:128, 3 * 128 + 32 : 4 * 128] = 0
        return pixels

    write_scenes(scenes, tmp_path / "scenes", 20, with_a_hole)
    over_the_edge = shapely.affinity.translate(square(0), -40)
    table = layer([*map(square, range(20)), square(90), over_the_edge]).assign(id=range(22))
    return save(table, tmp_path / "a.gpkg")


def test_the_audit_names_the_shapes_that_no_scene_covers(strays):
    found = rsic.audit(strays)
    assert (found["shapes_outside"], found["shapes_on_nodata"]) == (["shape 20", "shape 21"], ["shape 3", "shape 13"])
    done = call_rsic("audit", strays)
    assert "2 shapes outside every scene: shape 20, shape 21." in done.stdout and "18 compared" in done.stdout
    assert "2 shapes mostly on nodata: shape 3, shape 13." in done.stdout


def test_a_run_refuses_such_shapes_or_counts_them(strays, tmp_path):
    spec = tiny_spec(strays, epochs=1)
    with pytest.raises(rsic.InputError, match=r"(?s)skip_bad_images.*shape 3 lies mostly on nodata.*21 lies outside"):
        finished_run(spec, tmp_path / "store")
    assert finished_run(spec | {"skip_bad_images": True}, tmp_path / "store")["skipped_images"] == {"all": 4}


def test_swapped_coordinates_a_missing_folder_and_a_useless_chip_size_are_explained(strays, scenes, tmp_path):
    swapped = save(layer([shapely.Point(50.55, 15)], 4326), tmp_path / "b.geojson")
    assert (
        "is at longitude 50.5500, latitude 15.0000, and scenes/s0.tif is at 15.00" in rsic.audit(swapped)["findings"][0]
    )
    for dataset, options, message in [
        (strays, {"images": tmp_path / "gone"}, "gone is missing, or holds no GeoTIFF"),
        (strays, {"chip_size": "2 miles"}, 'chip_size is "2 miles"'),
        (scenes, {"chip_size": 64}, "lists images, and no shapes"),
    ]:
        with pytest.raises(rsic.InputError, match=message):
            rsic.audit(dataset, **options)


def test_a_run_on_scenes_in_a_bucket_equals_that_on_the_images_and_copies_no_chip(scenes, s3, tmp_path):
    write_scenes(scenes, (team := tmp_path / "team") / "scenes", 50)
    save(polygons(scenes, 50, ["split", "imgid"]).to_crs(4326), team / "sites.shp")
    (team / "elsewhere.tif").write_bytes(geotiff(ground(0), transform=from_origin(1, 1, 1, 1)))
    rsic.upload(team, f"{s3}/team")
    parts = [f"sites.{suffix}" for suffix in ("cpg", "dbf", "prj", "shp", "shx")]
    assert open_store(f"{s3}/team").names("") == [*(f"scenes/s{n}.tif" for n in range(5)), *parts]

    rows = polygons(scenes, 50, ["split", "imgid", "filename"]).drop(columns="geometry")
    rows.to_csv(tmp_path / "captions.csv", index=False)
    plain = rsic.train(tiny_spec(tmp_path / "captions.csv", images=str(scenes / "images")), tmp_path / "plain")
    results = finished_run(tiny_spec(f"{s3}/team"), store := tmp_path / "store")
    assert results["trials"][0]["history"][-1]["loss"] == pytest.approx(plain["history"][-1]["loss"], rel=1e-3)
    assert read_json(store / "runs/tiny" / results["trials"][0]["predictions"]) == plain["predictions"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and team not in path.parents and is_tiff(path)]
    assert rsic.evaluate("tiny", store, {"beam_width": 2})["images"]["test"] == 5


@pytest.mark.soak
def test_rays_workers_read_the_chips_of_scenes_on_s3(scenes, s3, tmp_path):
    rsic.upload(write_scenes(scenes, tmp_path / "scenes", 50), f"{s3}/scenes")
    spec = tiny_spec(save(polygons(scenes, 50), tmp_path / "a.gpkg"), images=f"{s3}/scenes")
    done = run_rsic("run", write_spec(tmp_path, spec), "--store", tmp_path / "store")
    assert done.returncode == 0 and "Checking the images: 50/50" in done.stderr, done.stderr
    here = finished_run(spec | {"images": str(tmp_path / "scenes")}, tmp_path / "here")
    assert read_json(tmp_path / "store/runs/tiny/results.json")["trials"][0]["id"] == here["trials"][0]["id"]
    assert "Checking the images" not in run_rsic("run", "tiny", "--store", tmp_path / "store").stderr


def test_an_outage_is_not_blamed_on_the_scene(capfd):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell() + size > 10_000:
                raise StoreAway("away")
            return super().read(size)

    with pytest.raises(StoreAway), opened_scene(lambda: Failing(geotiff(ground(0, 128)))) as source:
        source.read()
    assert capfd.readouterr().err == ""


def is_tiff(path):
    return path.read_bytes().startswith(b"II*\0")


def splits_of(table, folder, **settings):
    finished_run(tiny_spec(save(table, folder / "a.gpkg"), epochs=1, **settings), folder / "store")
    made = read_json(folder / "store/runs/tiny/splits.json")
    return {name: table[table["id"].isin(made.get(name, []))] for name in ("train", "val", "test", "unused")}


def test_split_by_scene_needs_no_column(scenes, tmp_path):
    write_scenes(scenes, tmp_path, 100)
    splits = splits_of(layer(list(map(square, range(100)))).assign(id=range(100)), tmp_path, split_by="scene")
    assert [len(set(part["id"] // 10)) for part in splits.values()] == [8, 1, 1, 0]


def test_parcels_whose_chips_overlap_in_one_chain_are_split_by_region(tmp_path):
    (tmp_path / "a.tif").write_bytes(geotiff(ground(0, 400)))
    points = [shapely.Point(WEST + 10 + 9 * x, NORTH - 10 - 9 * y) for x in range(20) for y in range(20)]
    splits = splits_of(layer(points).assign(id=range(400)), tmp_path, chip_size="12m")
    assert sum(map(len, splits.values())) == 400 and len(splits["train"]) > 220
    assert min(len(splits["val"]), len(splits["test"])) > 20
    chips = [splits[name].buffer(6, cap_style="square").union_all() for name in ("train", "val", "test")]
    assert not any(chips[one].intersects(chips[one - 1]) for one in range(3))
    again = rsic.evaluate("tiny", tmp_path / "store")
    assert again["images"]["test"] == len(splits["test"])
