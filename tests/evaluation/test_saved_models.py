"""A saved model stands alone: it says where it came from, and is scored on images that it has not seen."""

import json
import shutil
from datetime import UTC, date, datetime
from importlib.metadata import version

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import shapely
from PIL import Image
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import rsic
from tests.helpers import call_rsic, finished_run, read_json, tiny_model_spec
from tests.mosaics import NORTH, WEST, layer, save
from tests.places import ground, write_table
from tests.rasters import from_origin, geotiff

QUICK = {"meteor": False, "spice": False}
PLACES, SPLITS = 100, ("train", "val", "test")


def place(number, shift=0):
    west = WEST + 1000 * (number // 10) + 64 * (number % 10) + shift
    return shapely.box(west, NORTH - 24, west + 24, NORTH)


def pixels_of(number, month=0):
    """The colour shows the kind of place."""
    return (ground([number, month], 128)[:64] * 0.6 + np.eye(3)[number % 3] * 100).astype("u1")


def shapes(numbers, shift=0, **columns):
    captions = [f"a {('red', 'green', 'blue')[number % 3]} field near a town" for number in numbers]
    return layer([place(number, shift) for number in numbers], caption=captions, id=list(numbers), **columns)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """`old` was trained on 40 places with poor captions, and `new` on 100. Both are copied out of their store."""
    folder = tmp_path_factory.mktemp("secret-user")
    for month, name in enumerate(("scenes", "later")):
        (folder / name).mkdir()
        for scene in range(PLACES // 10):
            pixels = np.hstack([pixels_of(10 * scene + number, month) for number in range(10)])
            where = from_origin(WEST + 1000 * scene, NORTH, 0.5, 0.5)
            (folder / f"{name}/{name}{scene}.tif").write_bytes(geotiff(pixels, transform=where))
    tables = {"old": shapes(range(40)).assign(caption=["a field", "a town"] * 20), "new": shapes(range(PLACES))}
    for name, table in tables.items():
        spec = tiny_model_spec(save(table, folder / f"{name}.gpkg"), "consensus", name=name, backbone="test_resnet")
        finished_run(spec | {"images": str(folder / "scenes")}, folder / "store")
        shutil.copytree(folder / f"store/runs/{name}/best", folder / name)
    return folder


def splits_of(team, name):
    return {
        split: set(ids) for split, ids in read_json(team / f"store/runs/{name}/splits.json").items() if split in SPLITS
    }


def scored(team, dataset, model="new", **settings):
    found = rsic.evaluate(team / model, dataset=dataset, overrides=QUICK | settings)
    return {row["image_id"] for row in found["predictions"]}


def test_the_description_and_the_card_say_where_it_came_from_and_name_no_path(team):
    about, results = read_json(team / "new/model.json")["about"], read_json(team / "store/runs/new/results.json")
    assert (about["run"], about["dataset"], about["rsic"]) == ("new", "new.gpkg", version("rsic"))
    assert (datetime.now(UTC).date() - date.fromisoformat(about["date"])).days in (0, 1)
    assert about["scores"]["test"]["cider"] == results["trials"][0]["test"]["cider"]
    assert (about["bands"], about["ground_resolution"]) == (None, pytest.approx(0.5, abs=1e-3))
    card = (team / "new/MODEL_CARD.md").read_text()
    told = [rsic.load(team / "new").saved.name, "`new.gpkg` (80 train", about["date"], "0.5002 m per pixel"]
    told += [f"{about['scores']['test']['bleu1']:.3f}", results["signatures"]["test"]]
    assert [text for text in told if text not in card] == []
    assert not any(b"secret-user" in path.read_bytes() for path in (team / "new").iterdir())


def test_a_rerun_leaves_the_model_alone_and_a_changed_run_replaces_its_card(twenty_scenes, tmp_path):
    spec, best = tiny_model_spec(twenty_scenes, "consensus", bands=[3, 2, 1]), tmp_path / "runs/tiny/best"
    finished_run(spec, tmp_path)
    (best / "README.md").write_text("mine")
    before = (best / "model.json").stat().st_mtime_ns, (card := best / "MODEL_CARD.md").read_text()
    finished_run(spec, tmp_path)
    assert ((best / "model.json").stat().st_mtime_ns, card.read_text()) == before and "Bands: 3, 2, 1" in before[1]
    finished_run(spec | {"test": False}, tmp_path)
    assert "| metric | val |\n" in card.read_text() and (best / "README.md").read_text() == "mine"


def test_on_its_own_dataset_it_gets_its_runs_test_scores(team):
    found = rsic.evaluate(team / "new", dataset=team / "new.gpkg", overrides=QUICK | {"images": str(team / "scenes")})
    trial = read_json(team / "store/runs/new/results.json")["trials"][0]
    assert found["scores"]["cider"] == pytest.approx(trial["test"]["cider"]) and found["left_out"] == 90
    assert {row["image_id"] for row in found["predictions"]} == splits_of(team, "new")["test"]


def test_a_candidate_is_tested_against_production_on_images_that_neither_has_seen(team):
    flags = ["--dataset", team / "new.gpkg", "--set", f"images={team}/scenes", "--no-meteor", "--no-spice"]
    found = json.loads(call_rsic("compare", team / "old", "new", "--store", team / "store", *flags, "--json").stdout)
    old, new = splits_of(team, "old"), splits_of(team, "new")
    assert found["images"] == len(new["test"] - old["train"] - old["val"]) == PLACES - found["left_out"]
    assert found["verdict"] == "B is better" and found["b"]["about"]["run"] == "new"
    shown = call_rsic("compare", team / "new", team / "old", *flags).stdout
    assert "A: new@" in shown and "trained on old.gpkg" in shown and "Verdict, by CIDEr: A is better" in shown


def test_shapes_that_were_drawn_again_are_still_recognised(team, tmp_path):
    moved = save(shapes(range(PLACES), shift=5), tmp_path / "moved.gpkg")
    assert scored(team, moved, images=str(team / "scenes")) == splits_of(team, "new")["test"]


def test_a_later_date_of_the_same_ground_is_left_out_unless_it_is_asked_for(team):
    assert scored(team, team / "new.gpkg", images=str(team / "later")) == splits_of(team, "new")["test"]
    flags = ["--dataset", team / "new.gpkg", "--images", team / "later", "--keep-overlaps", "--set=meteor=false"]
    assert "100 images\n" in call_rsic("evaluate", team / "new", *flags).stdout


def test_a_reprojected_scene_is_recognised_although_the_model_holds_no_whole_degrees(team, tmp_path):
    for path in (team / "scenes").iterdir():
        with rasterio.open(path) as scene, WarpedVRT(scene, crs="EPSG:32634", resampling=Resampling.cubic) as warped:
            rasterio.shutil.copy(warped, tmp_path / path.name, driver="GTiff")
    assert scored(team, team / "new.gpkg", images=str(tmp_path)) == splits_of(team, "new")["test"]
    places = rsic.load(team / "new").saved.seen.places
    assert places.shape == (90, 4, 2) and np.abs(places).max() < 1.01


def test_small_shapes_get_chips_as_large_as_those_of_training(team, tmp_path):
    table = shapes(range(PLACES))
    small = save(table.set_geometry(table.buffer(-10)), tmp_path / "small.gpkg")
    settings = QUICK | {"images": str(team / "scenes")}
    found, usual = (
        rsic.evaluate(team / "new", dataset=data, overrides=settings) for data in (small, team / "new.gpkg")
    )
    assert found["predictions"] == usual["predictions"]
    assert set(rsic.load(team / "new").tiles(team / "scenes/scenes0.tif", at=small).width.dropna()) == {48}
    done = call_rsic(
        "evaluate",
        team / "new",
        "--dataset",
        small,
        "--images",
        team / "scenes",
        "--set=chip_size=8",
        "--set=meteor=false",
    )
    assert "far smaller than the training images" in done.stderr


def test_copies_in_another_size_orientation_and_format_are_left_out(team, tmp_path):
    for number in range(PLACES):
        Image.fromarray(np.rot90(pixels_of(number)[:48, :48], number)).resize((64, 64)).save(tmp_path / f"{number}.jpg")
    rows = [{"image": f"{n}.jpg", "image_id": n, "caption": f"a field of kind{n % 3}"} for n in range(PLACES)]
    assert scored(team, write_table(tmp_path, rows)) == splits_of(team, "new")["test"]


def test_a_dataset_with_splits_is_scored_on_its_test_split_or_on_the_one_that_is_asked_for(model, scenes):
    trial = read_json(model.parent / "results.json")["trials"][0]
    for split in ("test", "val"):
        done = call_rsic("evaluate", model, "--dataset", scenes, "--set", f"test_on={split}", "--set=meteor=false")
        assert f"15 images of the {split} split" in done.stdout and f"{trial[split]['cider']:.3f}" in done.stdout, (
            done.stderr
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evaluate", "new"], "Name the images to score it on: --dataset"),
        (["compare", "old", "new"], "Name the images to compare on: --dataset"),
        (["evaluate", "new", "--dataset", "new.gpkg", "--set", "epochs=3"], "epochs cannot be set for a saved model"),
        (["compare", "old", "new", "--dataset", "new.gpkg", "--split", "val"], 'has no split "val"'),
        (["compare", "old", "new.gpkg", "--dataset", "new.gpkg"], "--dataset is for two saved models"),
        (["compare", "old", "gone", "--dataset", "new.gpkg"], "gone/model.json does not exist"),
        (["evaluate", "new", "--dataset", "seen.gpkg", "--set", "images=scenes"], "only 0 images of 5 can be scored"),
    ],
)
def test_a_mistake_gets_one_message(team, monkeypatch, arguments, message):
    monkeypatch.chdir(team)
    save(shapes(sorted(splits_of(team, "new")["train"])[:5]), team / "seen.gpkg")
    done = call_rsic(*arguments)
    assert (done.exit_code, done.stdout) == (2, "") and message in done.stderr
