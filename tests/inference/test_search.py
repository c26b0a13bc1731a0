"""`--query`, `--top` and `--map`, and the formats that tiles are written in."""

import csv
import io
import json
import re
import shutil

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image

import rsic
from rsic.data.tokenizer import WordTokenizer
from rsic.inference.query import Query
from rsic.vision.images import decode
from tests.benchmarks.search import average_precision
from tests.helpers import HOSTILE, call_rsic, finished_run, pretrained_spec, read_json, tiny_model_spec
from tests.mosaics import square, write_scenes
from tests.rasters import mosaic
from tests.vision.test_raster_storage import turned_on_the_map


def has(scenes, word, numbers):
    images = read_json(scenes / "dataset.json")["images"]
    return np.array([word in images[number]["sentences"][0]["tokens"] for number in numbers])


def scores(model, scenes, query, numbers):
    files = [scenes / f"images/{number}.png" for number in numbers]
    return np.array([record["score"] for record in rsic.load(model).describe(files, query=query)])


@pytest.fixture(scope="module")
def consensus(scenes, tmp_path_factory):
    finished_run(tiny_model_spec(scenes, "consensus", backbone="test_resnet"), store := tmp_path_factory.mktemp("c"))
    return store / "runs/tiny/best"


@pytest.fixture(scope="module")
def scene(scenes, tmp_path_factory):
    return write_scenes(scenes, tmp_path_factory.mktemp("scene"), 10) / "s0.tif"


@pytest.mark.parametrize("kind", ["model", "consensus"])
def test_the_score_finds_held_out_images(kind, scenes, request):
    numbers, model = [n for n in range(150) if n % 10 >= 8], request.getfixturevalue(kind)
    found = scores(model, scenes, "The GRASSES", numbers)
    assert average_precision(found, has(scenes, "grass", numbers)) > 0.95 and 0 <= found.min() < found.max() <= 1
    both = scores(model, scenes, "grass river", numbers)
    np.testing.assert_array_equal(both, np.minimum(found, scores(model, scenes, "rivers", numbers)))


def test_the_score_of_consensus_is_the_kernel_regression_of_the_words_share(consensus, scenes):
    captioner = rsic.load(consensus)
    memory, config, numbers = captioner.saved.memory, captioner.config, [8, 9, 18]
    inputs = [captioner.reader.prepare(decode((scenes / f"images/{n}.png").read_bytes())) for n in numbers]
    deviation = np.where((spread := memory.features.std(0)) > 1e-6, spread, np.inf)
    new, old = (
        (x - memory.features.mean(0)) / deviation for x in (captioner._arrays(inputs)["pooled"], memory.features)
    )
    new, old = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (new, old))
    shares = np.array([np.mean(["sand" in words for words in image]) for image in memory.captions])
    kernel = np.exp(config.kernel_scale * (old @ old.T - 1)) + config.ridge * np.eye(len(old))
    plain = np.exp(config.kernel_scale * (new @ old.T - 1)) @ np.linalg.solve(kernel, shares - shares.mean())
    assert scores(consensus, scenes, "sand", numbers) == pytest.approx((plain + shares.mean()).clip(0, 1), abs=2e-3)


@pytest.mark.parametrize("kind", ["transformer", "retrieval", "subword", "smolvlm"])
def test_every_kind_of_model_can_search(kind, twenty_scenes, tiny, tmp_path):
    if kind == "smolvlm":
        spec = pretrained_spec(twenty_scenes, tiny(kind), epochs=1)
    else:
        spec = tiny_model_spec(twenty_scenes, kind.replace("subword", "lstm"), backbone="test_resnet", max_words=8)
    finished_run(spec | ({"tokenizer": kind} if kind == "subword" else {}), tmp_path)
    found = scores(tmp_path / "runs/tiny", twenty_scenes, "road", range(3))
    assert (found > 0).all() and scores(tmp_path / "runs/tiny", twenty_scenes, "road", [2]) == pytest.approx(
        found[2], 0.01
    )


@pytest.mark.parametrize(
    ("word", "has_form", "lacks"),
    [("planes", "plane", "plan"), ("beaches", "beach", ""), ("city", "cities", ""), ("grass", "grasses", "gras")],
)
def test_a_word_matches_its_singular_and_plural(word, has_form, lacks):
    (forms,) = Query.of(f"a {word}", WordTokenizer(["<END>", "<START>", "<UNKNOWN>", has_form])).words
    assert has_form in forms and lacks not in forms


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "parquet", "csv"])
def test_every_format_has_the_best_tiles_in_their_places_and_names_the_model(
    consensus, scenes, scene, suffix, tmp_path
):
    flags = ["--tile", 128, "--query", "grass", "--top", 3, "-o", output := tmp_path / f"found.{suffix}"]
    assert call_rsic("caption", consensus, scene, *flags).exit_code == 0
    table = geopandas.read_parquet(output) if suffix == "parquet" else geopandas.read_file(output)
    expected = scores(consensus, scenes, "grass", range(10))
    best = np.argsort(-expected, kind="stable")[:3]
    assert table.score.astype(float).tolist() == pytest.approx(expected[best], abs=1e-3)
    placed = (table.set_crs(4326) if suffix == "csv" else table).to_crs(32633)
    np.testing.assert_allclose(placed.bounds, shapely.bounds(list(map(square, best))), rtol=0, atol=0.02)
    assert set(table.model) == {rsic.load(consensus).saved.name} and set(table["query"]) == {"grass"}
    assert table.model[0].startswith("tiny@")
    if suffix == "gpkg":
        assert json.loads(pyogrio.read_info(output)["layer_metadata"]["rsic"])["model"] == table.model[0]
    if suffix == "csv":
        assert shapely.contains_xy(table.geometry, table.longitude.astype(float), table.latitude.astype(float)).all()


@pytest.mark.parametrize("suffix", ["gpkg", "parquet"])
def test_a_scene_with_no_data_gives_an_empty_layer(consensus, suffix, tmp_path):
    (tmp_path / "a.tif").write_bytes(turned_on_the_map(np.zeros((128, 128), "u1"), 0, False))
    output = tmp_path / f"a.{suffix}"
    assert call_rsic("caption", consensus, tmp_path / "a.tif", "-o", output).exit_code == 0
    table = geopandas.read_parquet(output) if suffix == "parquet" else geopandas.read_file(output)
    assert table.empty and "caption" in table


def test_python_gets_the_same_table_and_images_are_ranked_as_tiles_are(consensus, scenes, scene, twenty_scenes):
    table = rsic.load(consensus).tiles(scene, query="sand", top=2)
    expected = np.sort(scores(consensus, scenes, "sand", range(10)))[::-1]
    assert table.crs == 4326 and table.score.tolist() == pytest.approx(expected[:2], abs=1e-3)
    done = call_rsic("caption", consensus, twenty_scenes / "images", "--query", "sand", "--top", 4)
    rows = list(csv.reader(io.StringIO(done.stdout), delimiter="\t"))
    best = np.sort(scores(consensus, twenty_scenes, "sand", range(20)))[::-1][:4]
    assert [row[2] for row in rows] == [f"score {score:.3f}" for score in best]


def test_a_blank_image_matches_nothing(model):
    (record,) = rsic.load(model).describe(Image.new("RGB", (128, 128), (70, 125, 60)), query="grass")
    assert (record["reason"], record["score"]) == ("blank", 0)


@pytest.mark.parametrize("turns", [0, 1, 2])
def test_the_map_shows_each_caption_on_its_own_ground(consensus, scenes, page, tmp_path, turns):
    upright = np.asarray(decode(mosaic(scenes)))
    (scene := tmp_path / f"{HOSTILE.replace('/', '')}.tif").write_bytes(turned_on_the_map(upright, turns, turns == 2))
    done = call_rsic("caption", consensus, scene, "--query", "sand", "--top", 2, "--map", file := tmp_path / "map.html")
    assert done.exit_code == 0 and len(done.stdout.splitlines()) == 2
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert scene.name in page.inner_text("h2") and rsic.load(consensus).saved.name in page.inner_text("main")
    assert page.locator("path").count() == 4 and page.locator("aside li").count() == 2

    box, numbers = page.locator("image").bounding_box(), (0, 2, 3, 5)
    records = rsic.load(consensus).describe([scenes / f"images/{n}.png" for n in numbers], query="sand")
    opacities = []
    for number, record in zip(numbers, records, strict=True):
        x, y = box["x"] + box["width"] * (number % 3 + 0.3) / 3, box["y"] + box["height"] * (number // 3 + 0.3) / 2
        page.mouse.move(x, y)
        assert page.inner_text("#tip") == f"{record['caption']}\nscore {record['score']:.2f}"
        opacities.append((record["score"], page.get_attribute("path:hover", "fill")[-2:]))
    assert sorted(opacities) == sorted(opacities, key=lambda each: each[::-1]) and len({o for _, o in opacities}) > 1
    page.mouse.move(0, 0)
    page.uncheck("#colours")
    shown = Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB").resize((3, 2), Image.Resampling.BOX)
    np.testing.assert_allclose(shown, upright.reshape(2, 128, 3, 128, 3).mean(axis=(1, 3)), atol=12)
    assert page.faults == [] and [url for url in requests if not url.startswith(("file:", "data:"))] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--query", "rivver"], 'has "rivver", which is not in the vocabulary .* Did you mean "river"'),
        (["--query", " ?"], "needs 1 to 20 words"),
        (["--query", "storage", "tank"], 'in quotes: --query "storage tank"'),
        (["--top", "3"], "Add one, such as --query"),
        (["--query", "river", "--top", "0"], "--top is 0"),
        (["--map", "a.png"], "end the name in .html"),
        (["--map", "mine.html"], "--map mine.html exists"),
        (["--map", "a.html", "--distributed", "-o", "out"], "work on one machine"),
        (["--at", "mine.html"], "holds no shapes that rsic reads"),
        (["--at", "gone.gpkg"], "gone.gpkg does not exist"),
    ],
)
def test_a_bad_option_gets_one_message(consensus, scene, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.html").write_text("mine")
    done = call_rsic("caption", consensus, scene, *flags)
    assert (done.exit_code, done.stdout) == (2, "") and re.search(message, done.stderr)


def test_a_map_of_too_many_scenes_is_refused_before_any_is_captioned(consensus, scene, tmp_path):
    for number in range(51):
        shutil.copy(scene, tmp_path / f"{number}.tif")
    done = call_rsic("caption", consensus, tmp_path, "--map", tmp_path / "a.html")
    assert done.exit_code == 2 and done.stderr.startswith("error: --map shows up to 50 scenes")
