"""`rsic caption --at`, and the inputs that `Captioner` takes from rasterio."""

import csv
import datetime
import io
import json

import geopandas
import numpy as np
import pandas
import pytest
import rasterio
import shapely
from PIL import Image
from rasterio.vrt import WarpedVRT

import rsic
from tests.helpers import HOSTILE, call_rsic, finished_run, read_json, tiny_spec
from tests.mosaics import layer, polygons, save, square, write_scenes
from tests.rasters import geotiff


@pytest.fixture(scope="module")
def mosaics(scenes, tmp_path_factory):
    return write_scenes(scenes, tmp_path_factory.mktemp("mosaics"), 50)


def captions_of(model, scenes, numbers):
    return rsic.load(model).caption([scenes / f"images/{number}.png" for number in numbers])


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "parquet"])
def test_every_row_keeps_its_place_its_geometry_and_its_columns(model, scenes, mosaics, tmp_path, suffix):
    shapes = [square(13), square(70), square(2).centroid, None, square(13), square(4).buffer(-20)]
    columns = {"owner": [HOSTILE, *"bcdef"], "fid": range(1, 7), "Model": range(6), "caption": list("uvwxyz")}
    given = layer(shapes, **columns, visited=[datetime.datetime(2026, 5, n + 1) for n in range(6)])
    flags = ["--at", save(given, tmp_path / f"in.{suffix}"), "-o", output := tmp_path / f"out.{suffix}"]
    done = call_rsic("caption", model, mosaics, *flags)
    assert done.exit_code == 0 and "no caption for 2 shapes: feature 2 (lies outside every scene)" in done.stderr
    assert "caption is called predicted_caption, model is called rsic_model" in done.stderr
    table = geopandas.read_parquet(output) if suffix == "parquet" else geopandas.read_file(output)
    assert {name: table[name].tolist() for name in columns} == {name: list(each) for name, each in columns.items()}
    assert table.visited.dt.day.tolist() == [1, 2, 3, 4, 5, 6]
    assert table.predicted_caption.dropna().tolist() == captions_of(model, scenes, [13, 2, 13, 4])
    assert table.reason[[1, 3]].tolist() == ["lies outside every scene", "has no geometry"]
    np.testing.assert_allclose(table.to_crs(given.crs).bounds, given.bounds, rtol=0, atol=1e-3)
    assert set(table.rsic_model) == {rsic.load(model).saved.name}


def test_any_json_value_and_a_formula_survive_in_every_format(model, mosaics, tmp_path):
    cells = [{"tags": ["a", "b"], "mixed": 1, "note": "=1+1", "empty": {}}, {"tags": None, "mixed": "x", "note": None}]
    document = read_json(path := save(layer([square(0), square(1)]), tmp_path / "in.geojson"))
    for feature, properties in zip(document["features"], cells, strict=True):
        feature["properties"] = properties
    path.write_text(json.dumps(document))
    features = json.loads(call_rsic("caption", model, mosaics, "--at", path).stdout)["features"]
    assert all(own.items() <= feature["properties"].items() for own, feature in zip(cells, features, strict=True))
    row, _ = csv.DictReader(io.StringIO(call_rsic("caption", model, mosaics, "--at", path, "--csv").stdout))
    assert (row["tags"], row["note"], row["WKT"][:7]) == ('["a", "b"]', "'=1+1", "POLYGON")
    for name, read in {"out.gpkg": geopandas.read_file, "out.parquet": geopandas.read_parquet}.items():
        assert call_rsic("caption", model, mosaics, "--at", path, "-o", tmp_path / name).exit_code == 0
        assert read(tmp_path / name).mixed.tolist() == ["1", "x"]


def test_a_model_of_shapes_gives_its_test_shapes_the_captions_that_its_run_scored(scenes, mosaics, tmp_path):
    table = polygons(scenes, 50, ["split"])
    path = save(table.set_geometry(table.buffer(-12)), tmp_path / "sites.gpkg")
    spec = tiny_spec(path, images=str(mosaics), backbone="test_resnet", weights="random", chip_size="50m")
    (trial,) = finished_run(spec, tmp_path)["trials"]
    done = call_rsic("caption", tmp_path / "runs/tiny", mosaics, "--at", path, "-o", output := tmp_path / "out.gpkg")
    assert done.exit_code == 0 and set(geopandas.read_file(output).width) == {100}
    for references in (path, None):
        found = rsic.score(output, references, split="test", meteor=False, spice=False)
        assert found["scores"]["cider"] == pytest.approx(trial["test"]["cider"]) and found["images"] == 5


def test_top_counts_shapes_and_a_shape_has_a_row_for_each_scene_that_covers_it(model, scenes, mosaics):
    captioner, table = rsic.load(model), polygons(scenes, 10)
    every = captioner.tiles(mosaics, at=table, query="grass")
    best = captioner.tiles(mosaics, at=table, query="grass", top=2)
    assert len(best) == 10 and best.score.tolist() == sorted(every.score, reverse=True)[:10]
    twice = captioner.tiles([mosaics / "s0.tif", (mosaics / "s0.tif").read_bytes()], at=table.geometry[:1])
    assert twice.scene.tolist() == [str(mosaics / "s0.tif"), "images[1]"]


def test_a_shape_that_is_far_larger_than_the_training_images_is_flagged(model, mosaics):
    table = rsic.load(model).tiles(mosaics, at=layer([shapely.union_all([square(0), square(4)]), square(1)]))
    assert table.reason.fillna("").tolist() == ["far larger than the training images", ""]


def test_shapes_that_all_miss_the_scene_write_nothing(model, mosaics, tmp_path):
    path = save(layer([square(90)]), tmp_path / "a.gpkg")
    done = call_rsic("caption", model, mosaics, "--at", path, "-o", output := tmp_path / "out.csv")
    assert done.exit_code == 2 and "no shape of" in done.stderr and not output.exists()


def test_bytes_arrays_and_datasets_get_the_caption_of_their_file(model, scenes, tmp_path):
    pixels = np.asarray(Image.open(png := scenes / "images/9.png"))
    deep = np.dstack([pixels[..., ::-1], pixels[..., :2]]).astype("uint16") * 10
    deep[:20] = 65_535
    for name, data, options in [
        ("plain.tif", geotiff(pixels), {}),
        ("deep.tif", geotiff(deep, nodata=65_535), {"bands": [3, 2, 1], "stretch": [0, 2550]}),
    ]:
        (path := tmp_path / name).write_bytes(data)
        with rasterio.open(path) as raster, WarpedVRT(raster) as warped:
            bands = raster.read(masked=True)
            images = [path, data, bytearray(data), raster, warped, bands, bands.transpose(1, 2, 0)]
            records = list(rsic.load(model, **options).describe(images, confidence=True))
            assert rsic.load(model, **options).caption(raster) == [records[0]["caption"]]
        assert len({(record["caption"], round(record["similarity"], 3)) for record in records}) == 1
    assert rsic.load(model).caption(png.read_bytes()) == rsic.load(model).caption(png)
    with pytest.raises(rsic.InputError, match="closed dataset"):
        rsic.load(model).caption(raster)


def test_a_scene_in_memory_or_open_has_the_tiles_of_its_file(model, scenes, mosaics):
    captioner, path = rsic.load(model), mosaics / "s1.tif"
    with rasterio.open(path) as raster:
        for scene in (path, path.read_bytes(), raster):
            records, table = list(captioner.describe(scene)), captioner.tiles(scene)
            assert (
                [r["caption"] for r in records] == table.caption.tolist() == captions_of(model, scenes, range(10, 20))
            )
            assert shapely.geometry.shape(records[3]["geometry"]) == table.geometry[3]
        with pytest.raises(rsic.InputError, match="Call describe or tiles"):
            captioner.caption(raster)
        assert not raster.closed


def test_the_rows_of_a_table_keep_their_index(model, scenes, mosaics):
    table = layer(list(map(square, range(8)))).iloc[[6, 2, 3]].drop(columns="caption")
    table["found"] = rsic.load(model).tiles(mosaics, at=table).caption
    assert table.found.tolist() == captions_of(model, scenes, [6, 2, 3])
    for options in ({"query": ["grass", "sand"]}, {"query": "grass", "top": "1"}):
        with pytest.raises(rsic.InputError, match="must be"):
            rsic.load(model).tiles(mosaics, **options)


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "parquet", "csv"])
def test_a_shape_without_a_chip_is_a_missing_prediction_and_not_an_empty_one(model, scenes, mosaics, tmp_path, suffix):
    table, found = polygons(scenes, 10).assign(reason="a visit"), []
    stray = table[:1].set_geometry([square(90)], crs=table.crs)
    for name, shapes in {"clean": table, "stray": pandas.concat([table, stray], ignore_index=True)}.items():
        flags = ["--at", save(shapes, tmp_path / f"{name}.gpkg"), "-o", output := tmp_path / f"{name}-out.{suffix}"]
        assert call_rsic("caption", model, mosaics, *flags).exit_code == 0
        found.append(rsic.score(output, subset=True, meteor=False, spice=False))
    assert found[1]["scores"] == found[0]["scores"] and found[1]["images"] == 10
    done = call_rsic("score", output, "--no-meteor", "--no-spice")
    assert done.exit_code == 2 and "1 row whose shape had no chip" in done.stderr and "--subset" in done.stderr


def test_a_dataset_that_cannot_be_read_is_not_called_damaged(model, mosaics, tmp_path):
    with rasterio.open(mosaics / "s1.tif") as raster:
        records, profile = rsic.load(model).describe(raster), raster.profile
    assert [record["error"].partition(";")[0] for record in records] == ["is a closed dataset"]
    with rasterio.open(tmp_path / "new.tif", "w", **profile) as new, pytest.raises(rsic.InputError, match="writing"):
        rsic.load(model).describe(new)
