import csv
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rsic
from rsic.store import open_store
from tests.helpers import OWN, edit_images, finished_run, read_json, tiny_model_spec, tiny_spec
from tests.rasters import geotiff


def test_a_saved_model_stands_alone_and_runs_own_code_only_if_trusted(scenes, tmp_path):
    code = shutil.copy(OWN, tmp_path / "mine.py")
    spec, store = tiny_spec(scenes, model=f"{code}:Gru", backbone=f"{code}:tiny_backbone"), tmp_path / "store"
    (trial,) = finished_run(spec, store)["trials"]
    predictions = read_json(store / "runs/tiny" / trial["predictions"])
    model = shutil.move(store / "runs/tiny/best", tmp_path / "model")
    shutil.rmtree(store)
    code.unlink()

    with pytest.raises(rsic.InputError, match="trust_code"):
        rsic.load(model)
    captions = rsic.load(model, trust_code=True).caption([scenes / f"images/{p['image_id']}.png" for p in predictions])
    assert captions == [prediction["caption"] for prediction in predictions]
    assert len(set(captions)) > 1
    with pytest.raises(rsic.InputError, match=r"no\.png does not exist"):
        rsic.load(model, trust_code=True).caption("no.png")


def test_the_training_images_stretch_and_bands_serve_again_when_it_captions(own_scenes, tmp_path, caplog):
    def deep(number):
        pixels = np.asarray(Image.open(own_scenes / f"images/{number}.png")).astype("uint16")
        pixels = pixels * (20 if number % 10 < 8 else 10) + 100  # the held-out images are darker
        return np.dstack([pixels[..., ::-1], pixels[..., 0] * 2])

    for number in range(20):
        (own_scenes / f"images/{number}.tif").write_bytes(geotiff(deep(number)))
    edit_images(own_scenes, lambda images: [image.update(filename=f"{image['imgid']}.tif") for image in images])
    with pytest.raises(rsic.InputError, match="has 4 bands, and does not say which"):
        rsic.train(tiny_spec(own_scenes), tmp_path)
    (trial,) = finished_run(tiny_spec(own_scenes, bands="3,2,1"), tmp_path)["trials"]
    rendering = read_json(tmp_path / "runs/tiny/best/model.json")["rendering"]
    ends = np.percentile([deep(number)[..., :3] for number in range(20) if number % 10 < 8], [2, 98])
    assert rendering == {"bands": [3, 2, 1], "stretches": {"uint16": pytest.approx(ends, abs=20)}}
    assert "uint16 images are stretched from" in caplog.text

    low, high = rendering["stretches"]["uint16"]
    by_hand = np.round(((deep(9)[..., :3] - low) / (high - low)).clip(0, 1) * 255).astype("uint8")
    Image.fromarray(by_hand[..., ::-1]).save(tmp_path / "by-hand.png")
    files = [own_scenes / "images/9.tif", tmp_path / "by-hand.png"]
    stored, plain = rsic.load(tmp_path / "runs/tiny", True).describe(files, confidence=True)
    assert stored["caption"] == read_json(tmp_path / "runs/tiny" / trial["predictions"])[0]["caption"]
    assert stored["similarity"] == pytest.approx(plain["similarity"], abs=2e-4)
    (other,) = rsic.load(tmp_path / "runs/tiny", True, stretch=[0, 500]).describe(files[0], confidence=True)
    assert abs(other["similarity"] - stored["similarity"]) > 0.01


def test_the_nearest_training_images_and_the_flag_for_one_unlike_them_all(model, scenes, tmp_path):
    shutil.copytree(model.parents[2], store := tmp_path / "store")
    rsic.run(tiny_spec(scenes, backbone="test_resnet", weights="random", epochs=6, keep_training_data=True), store)
    Image.fromarray((np.indices((128, 128)).sum(axis=0) // 4 % 2 * 255).astype("uint8")).save(tmp_path / "bars.png")
    files = [scenes / "images/3.png", *(scenes / f"images/{n}.png" for n in range(9, 150, 10)), tmp_path / "bars.png"]
    trained_on, *held_out, strange = rsic.load(store / "runs/tiny").describe(files, confidence=True, nearest=3)
    captions = [one["raw"] for one in read_json(scenes / "dataset.json")["images"][3]["sentences"]]
    assert trained_on["nearest"][0] == {"id": 3, "image": "images/3.png", "similarity": 1.0, "captions": captions}
    for record in held_out:
        cosines = [near["similarity"] for near in record["nearest"]]
        assert cosines == sorted(cosines, reverse=True) and all(near["id"] % 10 < 8 for near in record["nearest"])
    assert strange["unfamiliar"] and sum(record["unfamiliar"] for record in held_out) <= 1


def test_images_in_memory_are_read_as_their_files_are(model, scenes):
    def told(images):
        return [(record["caption"], record["similarity"]) for record in captioner.describe(images, confidence=True)]

    captioner, files = rsic.load(model), [scenes / f"images/{number}.png" for number in (9, 19)]
    pictures, expected = list(map(Image.open, files)), told(files)
    assert told(pictures) == told(np.stack(pictures)) == told([pictures[0].convert("CMYK"), files[1]]) == expected
    assert told(pictures[0]) == told(np.asarray(pictures[0])) == told(files[0])
    for bad in (np.zeros((0, 9), "uint8"), np.zeros((9, 9, 3), bool), None):
        with pytest.raises(rsic.InputError, match=r"takes paths, the bytes of|Pass numbers as"):
            captioner.caption(bad)


def test_a_beam_gives_what_evaluating_with_it_does(model, scenes):
    evaluation = rsic.evaluate("tiny", model.parents[2], {"beam_width": 5})
    predictions = read_json(open_store(evaluation["folder"]).local(evaluation["trials"][0]["predictions"]))
    files = [scenes / f"images/{row['image_id']}.png" for row in predictions]
    beamed = rsic.load(model, beam_width=5).caption(files)
    assert beamed == [row["caption"] for row in predictions] != rsic.load(model).caption(files)


@pytest.mark.parametrize("file", ["model.json", "model.safetensors", "backbone.safetensors", "index.safetensors"])
def test_a_model_that_was_copied_in_part_says_so(model, scenes, tmp_path, file):
    copy = shutil.copytree(model, tmp_path / "copy")
    for damage in (lambda path: path.write_bytes(path.read_bytes()[:-40]), Path.unlink):
        damage(copy / file)
        with pytest.raises(rsic.RsicError, match=str(copy)):
            list(rsic.load(copy).describe(scenes / "images/0.png"))


@pytest.fixture
def private(own_scenes):
    """A CSV dataset, whose ids are its files' names."""
    rows = [("image", "caption", "split")]
    for image in read_json(own_scenes / "dataset.json")["images"]:
        (own_scenes / "images" / image["filename"]).rename(own_scenes / "images" / (name := f"site{image['filename']}"))
        rows.append((name, "the hidden base (north gate)", image["split"]))
    (own_scenes / "dataset.json").unlink()
    with (own_scenes / "captions.csv").open("w") as file:
        csv.writer(file).writerows(rows)
    return own_scenes


def secrets_in(model, dataset):
    content = b"".join(file.read_bytes() for file in model.iterdir())
    secrets = {"names": "site0", "captions": "hidden base", "path": str(dataset)}
    return {kind for kind, text in secrets.items() if text.encode() in content}


@pytest.mark.parametrize(
    ("variant", "kept"),
    [
        ({"model": "lstm"}, set()),
        ({"model": "lstm", "rerank": "consensus", "beam_width": 2}, {"captions"}),
        ({"model": "retrieval"}, {"captions"}),
        ({"model": "consensus"}, {"captions"}),
    ],
)
def test_a_saved_model_holds_no_names_and_only_the_captions_that_it_reads(private, tmp_path, variant, kept):
    finished_run(tiny_model_spec(private, **variant), tmp_path)
    best = tmp_path / "runs/tiny/best"
    assert secrets_in(best, private) == kept
    training = [private / f"images/site{number}.png" for number in range(20) if number % 10 < 8]
    digests = [hashlib.sha256(file.read_bytes()).hexdigest() for file in training]
    captioner = rsic.load(best, True)
    assert captioner.saved.memory.digests == digests
    with pytest.raises(rsic.InputError, match=r"keep_training_data: true.*trains nothing"):
        captioner.describe("no image is read", nearest=1)


def test_changing_keep_training_data_saves_the_model_again_and_brackets_are_text(private, tmp_path):
    spec, best = tiny_spec(private, epochs=2, batch_size=1, learning_rate=0.05), tmp_path / "runs/tiny/best"
    finished_run(spec, tmp_path)
    key, trained = rsic.load(best, True).saved.key, {f: f.stat().st_mtime_ns for f in tmp_path.glob("trials/*/*")}

    rsic.run(spec | {"keep_training_data": True}, tmp_path)
    assert secrets_in(best, private) == {"names", "captions"} and rsic.load(best, True).saved.key == key
    (record,) = rsic.load(best, True).describe(private / "images/site0.png", words=2, nearest=1)
    assert [record["caption"]] == record["nearest"][0]["captions"] == ["the hidden base (north gate)"]
    assert (record["steps"][3]["word"], record["steps"][3]["likeliest"][0]["word"]) == ("(", "(")

    rsic.run(spec, tmp_path)
    assert secrets_in(best, private) == set()
    saved = (best / "model.json").stat().st_mtime_ns
    rsic.run(spec, tmp_path)
    assert (best / "model.json").stat().st_mtime_ns == saved
    assert trained and {file: file.stat().st_mtime_ns for file in trained} == trained
