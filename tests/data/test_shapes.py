"""A file of captioned shapes gives one dataset, in whichever format and CRS it is saved."""

import json
import sqlite3

import pytest
import shapely

import rsic
from rsic.data.loading import read_dataset
from tests.helpers import read_json, write_json
from tests.mosaics import layer, save, square

CAPTIONS = ["A road.", "A café by a road.", "Trees.", "A river."]
TABLE = layer([square(0), square(1), square(0).reverse(), square(2).centroid], caption=CAPTIONS)
EXPECTED = [(1, "feature 1", ("A road.", "Trees.")), (2, "feature 2", (CAPTIONS[1],)), (4, "feature 4", ("A river.",))]


def read(path, **options):
    return [(image.id, image.file, image.typed) for image in read_dataset(str(path), **options).images]


@pytest.mark.parametrize("crs", ["EPSG:32633", "EPSG:4326", "EPSG:3035"])
@pytest.mark.parametrize("name", ["a.geojson", "a.gpkg", "a.shp", "a.parquet"])
def test_every_format_and_crs_gives_the_same_shapes_with_their_captions(tmp_path, name, crs):
    table = TABLE[:3] if name == "a.shp" else TABLE  # a shapefile has one kind of geometry
    path = save(table.to_crs(crs), tmp_path / name)
    assert read(path) == EXPECTED[: len(table) - 1]
    found = read_dataset(str(path)).images[1].shape.geometry
    assert found.hausdorff_distance(TABLE.to_crs(4326).geometry[1]) < 1e-7


def test_a_folder_uses_its_vector_file_only_if_it_has_no_other_captions(tmp_path):
    save(TABLE, tmp_path / "footprints.gpkg")
    assert read(tmp_path) == EXPECTED
    (tmp_path / "labels.csv").write_text("image,caption\n1.tif,A lake.")
    assert read(tmp_path) == [("1.tif", "1.tif", ("A lake.",))]


def test_a_file_for_each_split_may_have_its_own_crs(tmp_path):
    save(TABLE[:2], tmp_path / "train.geojson")
    save(TABLE[3:].to_crs(4326), tmp_path / "test.geojson")
    assert {(image.split, image.file) for image in read_dataset(str(tmp_path)).images} == {
        ("test", "feature 1 of test.geojson"),
        ("train", "feature 1 of train.geojson"),
        ("train", "feature 2 of train.geojson"),
    }


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"ID": [7, 8, 7, 9]}, [(7, "shape 7"), (8, "shape 8"), (9, "shape 9")]),
        ({"id": [1, 2, 3, 4]}, [each[:2] for each in EXPECTED]),  # it counts rows, and not shapes
        ({"image_id": ["s", "s", "s", "s"], "name": list("abac")}, [(n, f"shape {n}") for n in "abc"]),
    ],
)
def test_a_column_names_the_shapes_only_if_it_has_one_value_for_each(tmp_path, columns, names):
    assert [each[:2] for each in read(save(TABLE.assign(**columns), tmp_path / "a.gpkg"))] == names


def test_one_outline_in_two_scenes_is_two_images(tmp_path):
    path = save(TABLE.assign(scene=["may.tif", "may.tif", "june.tif", "may.tif"]), tmp_path / "a.gpkg")
    assert [(i.shape.scene, i.typed) for i in read_dataset(str(path)).images][::2] == [
        ("may.tif", ("A road.",)),
        ("june.tif", ("Trees.",)),
    ]


@pytest.mark.parametrize("name", ["a.geojson", "a.parquet", "a.gpkg"])
def test_footprints_of_ordinary_images_are_a_table_of_those(tmp_path, name):
    dataset = read_dataset(str(save(TABLE.assign(file_name=["1.jpg", "2.jpg", "1.jpg", "3.jpg"]), tmp_path / name)))
    assert not dataset.has_shapes and [image.file for image in dataset.images] == ["1.jpg", "2.jpg", "3.jpg"]


@pytest.mark.filterwarnings("ignore:Column names longer", "ignore:Normalized/laundered")
def test_a_shapefile_with_a_cut_name_upper_case_suffixes_and_no_encoding(tmp_path):
    save(TABLE[:3].rename(columns={"caption": "description"}), tmp_path / "a.shp")
    (tmp_path / "a.cpg").unlink()
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_suffix(path.suffix.upper()))
    assert read(tmp_path / "a.SHP") == EXPECTED[:2]


def test_an_edit_that_an_open_gis_has_saved_is_read(tmp_path):
    with sqlite3.connect(path := save(TABLE, tmp_path / "a.gpkg")) as database:
        for (trigger,) in database.execute("select name from sqlite_master where type = 'trigger'").fetchall():
            database.execute(f'drop trigger "{trigger}"')  # they need GDAL's functions
        database.execute("pragma journal_mode = wal")
        database.execute("update a set caption = 'A canal.' where fid = 4")
        database.commit()
        assert (tmp_path / "a.gpkg-wal").stat().st_size and read(path)[-1][2] == ("A canal.",)
    database.close()


def test_geojson_with_a_feature_on_each_line_or_in_utf_16(tmp_path):
    document = read_json(save(TABLE.to_crs(4326), tmp_path / "a.geojson"))
    (tmp_path / "b.geojsonl").write_text("\n".join(map(json.dumps, document["features"])))
    (tmp_path / "c.json").write_text(json.dumps(document), "utf-16")
    assert read(tmp_path / "b.geojsonl") == read(tmp_path / "c.json") == EXPECTED


def edited(change):
    def write(folder):
        change(document := read_json(save(TABLE, folder / "a.geojson")))
        return write_json(folder / "a.geojson", document)

    return write


def replaced(name, change):
    def write(folder):
        path = save(TABLE[:2], folder / name)
        path.write_bytes(change(path.read_bytes()))
        return path

    return write


def without(suffix):
    return lambda folder: (path := save(TABLE[:2], folder / "a.shp"), path.with_suffix(suffix).unlink())[0]


def two_layers(folder):
    TABLE.to_file(path := save(TABLE, folder / "a.gpkg"), layer="roads")
    return path


LINKED = {"type": "link", "properties": {"href": "http://127.0.0.1:9/crs"}}
BAD = {
    "no crs member": (edited(lambda d: d.pop("crs")), "feature 1, .* not possible in the file's CRS, WGS 84"),
    "a linked crs": (edited(lambda d: d.update(crs=LINKED)), "names no known EPSG code"),
    "no geometry": (edited(lambda d: d["features"][1].update(geometry=None)), "feature 2: it has no geometry"),
    "an open ring": (edited(lambda d: d["features"][0]["geometry"]["coordinates"][0].pop()), "feature 1: the geometry"),
    "no feature": (edited(lambda d: d["features"].append(7)), "feature 5: this is not a feature"),
    "no captions": (lambda f: save(layer([square(0)], kind=["a"]), f / "a.gpkg"), "columns are: fid, kind. Rename"),
    "two splits": (lambda f: save(TABLE.assign(split=["train", "val", "val", "test"]), f / "a.gpkg"), "in one split"),
    "no prj": (without(".prj"), "needs a.prj beside it"),
    "no dbf": (without(".dbf"), "needs a.dbf beside it"),
    "no crs": (lambda f: save(layer([square(0)], None), f / "a.gpkg"), "has no coordinate reference system"),
    "no crs in parquet": (lambda f: save(layer([square(0)], None), f / "a.parquet"), "no coordinate reference system"),
    "cut text": (lambda f: save(layer([square(0)], caption=["road " * 60]), f / "a.shp"), "feature 1: .* cut off"),
    "two layers": (two_layers, "has the layers a, roads"),
    "a VRT": (replaced("a.gpkg", lambda _: b"<OGRVRTDataSource/>"), "is not a GeoPackage"),
    "half a GeoPackage": (replaced("a.gpkg", lambda data: data[: len(data) // 2]), "truncated or damaged"),
    "half a shapefile": (replaced("a.shp", lambda data: data[:-60]), "truncated or damaged|feature 2: it has no geo"),
    "half of Parquet": (replaced("a.parquet", lambda data: data[:-60]), "is truncated"),
    "KML": (lambda f: write_json(f / "a.kml", {}), "Convert others with ogr2ogr"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, case):
    write, message = BAD[case]
    with pytest.raises(rsic.InputError, match=message):
        read(write(tmp_path))


def test_heights_and_empty_rows_change_nothing(tmp_path):
    table = layer([*shapely.force_3d(TABLE.geometry, 12), None], caption=[*CAPTIONS, None])
    assert read(save(table, tmp_path / "a.gpkg")) == EXPECTED


def test_shapes_that_have_no_caption_yet_are_left_out_with_a_note(tmp_path):
    dataset = read_dataset(str(save(TABLE.assign(caption=[None, "", "Trees.", "A river."]), tmp_path / "a.gpkg")))
    assert [image.id for image in dataset.images] == [1, 4] and "1 shape with no caption: feature 2" in dataset.notes[0]
