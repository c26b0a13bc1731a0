import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import rsic
from rsic.cli.caption_output import Target
from rsic.store import open_store
from tests.helpers import call_rsic, read_json, write_json

NO_NETWORK = """
import atexit, sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and print("NETWORK"))
atexit.register(lambda: print(*sys.modules))
from rsic.cli.main import main
main()
"""


@pytest.fixture
def folder(scenes, tmp_path):
    (folder := tmp_path / "tiles/more").mkdir(parents=True)
    for number, name in enumerate(["../2.png", "../10.PNG", "1.png"]):
        shutil.copy(scenes / f"images/{number}.png", folder / name)
    for name in ("._1.png", "Thumbs.db", ".DS_Store"):
        (folder / name).write_text("no image")
    return folder.parent


def test_one_image_needs_neither_ray_nor_the_network(model, scenes):
    command = [sys.executable, "-c", NO_NETWORK, "caption", model, image := scenes / "images/9.png"]
    done = subprocess.run(command, capture_output=True, text=True)
    line, modules = done.stdout.splitlines()
    assert (done.returncode, done.stderr, line) == (0, "", f"{image}\t{rsic.load(model).caption(image)[0]}")
    assert {"ray", "rasterio", "boto3"}.isdisjoint(modules.split())


def test_an_unreadable_image_is_named_and_the_rest_are_captioned(model, scenes, folder):
    clean = call_rsic("caption", model, folder, "--json")
    captions = rsic.load(model).caption([scenes / f"images/{number}.png" for number in range(3)])
    names = [f"{folder}/{name}" for name in ("2.png", "10.PNG", "more/1.png")]
    assert (clean.exit_code, clean.stderr) == (0, "")
    assert json.loads(clean.stdout) == [
        {"image": name, "caption": caption, "unfamiliar": False, "reason": None, "model": rsic.load(model).saved.name}
        for name, caption in zip(names, captions, strict=True)
    ]

    (folder / "3.png").write_bytes((folder / "2.png").read_bytes()[:900])
    (folder / "notes.md").touch()
    done = call_rsic("caption", model, folder, folder / "gone.png", "--json")
    assert (done.exit_code, done.stdout) == (1, clean.stdout)
    told = ["3.png is truncated", "gone.png is missing", "left out 1 file of another type: notes.md", "3 of 5 images"]
    assert [text for text in told if text not in done.stderr] == []


def test_a_caption_or_name_that_looks_like_a_formula_stays_text(model, folder, tmp_path, monkeypatch):
    saved = read_json((copy := shutil.copytree(model, tmp_path / "copy")) / "model.json")
    del saved["checksum"]
    write_json(copy / "model.json", saved | {"vocabulary": [f"={word}" for word in saved["vocabulary"]]})
    monkeypatch.chdir(folder)
    shutil.copy("2.png", '@SUM(1,"2").png')
    done = call_rsic("caption", copy, '@SUM(1,"2").png', "--words", 2, "--confidence", "-o", "new/captions.csv")
    (row,) = csv.DictReader(io.StringIO((folder / "new/captions.csv").read_text()))
    (caption,) = rsic.load(copy).caption("2.png")
    assert done.exit_code == 0 and caption.startswith("=")
    assert (row["image"], row["caption"], row["steps"][:2]) == ('\'@SUM(1,"2").png', f"'{caption}", "'=")
    assert 0 < float(row["confidence"]) <= 1


def test_model_images_and_output_on_s3(model, folder, s3):
    bucket = open_store(s3)
    for top, source in {"run/best": open_store(model), "tiles": open_store(folder)}.items():
        for name in source.names(""):
            bucket.write(f"{top}/{name}", source.read(name))
    done = call_rsic("caption", f"{s3}/run", f"{s3}/tiles", f"{s3}/tiles/2.png", "-o", f"{s3}/out.json")
    records = json.loads(bucket.read("out.json"))
    assert (done.exit_code, records[2]["image"]) == (0, f"{s3}/tiles/more/1.png")
    assert [record["caption"] for record in records] == rsic.load(model).caption([folder, folder / "2.png"])
    again = call_rsic("caption", f"{s3}/run", f"{s3}/tiles", "-o", f"{s3}/out.json")
    assert again.exit_code == 2 and "--overwrite" in again.stderr and json.loads(bucket.read("out.json")) == records


@pytest.mark.parametrize("name", ["captions.csv", "dataset.json", "captions.txt", "map.geojson"])
def test_an_existing_file_is_refused_before_the_model_is_opened(folder, name):
    (output := folder / name).write_text("my labels")
    done = call_rsic("caption", "no-model", folder, "-o", output)
    assert done.exit_code == 2 and f"{output} exists" in done.stderr and output.read_text() == "my labels"


def test_only_overwrite_replaces_a_file_even_one_that_came_during_the_work(model, folder, tmp_path):
    def pieces():
        output.write_text("my labels")
        yield "captions"

    with pytest.raises(rsic.InputError, match="--overwrite"):
        Target(str(output := tmp_path / "out.csv"), overwrite=False).write(pieces(), lambda: True)
    assert output.read_text() == "my labels"
    assert call_rsic("caption", model, folder, "-o", output, "--overwrite").exit_code == 0
    assert output.read_text().startswith("image,caption,unfamiliar,reason,model\n")


def test_every_form_flags_what_shows_no_ground_and_a_blank_image_has_no_caption(model, scenes, tmp_path):
    real, reasons = scenes / "images/9.png", [None, "blank", "cloud", "nearly empty", "noise"]
    sliver, random = np.array(Image.open(real)), np.random.default_rng(0)
    sliver[:, 12:] = 0
    cloud = Image.fromarray(random.integers(190, 256, (5, 5), "uint8")).resize((128, 128))
    pictures = [Image.open(real), Image.new("RGB", (128, 128), "green"), cloud, Image.fromarray(sliver)]
    pictures.append(Image.fromarray(random.integers(0, 256, (128, 128, 3), "uint8")))
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")

    text = call_rsic("caption", model, tmp_path)
    lines = [line.split("\t") for line in text.stdout.splitlines()]
    assert [line[2:] for line in lines] == [[f"unfamiliar: {reason}"] if reason else [] for reason in reasons]
    assert [bool(line[1]) for line in lines] == [reason != "blank" for reason in reasons]
    assert text.exit_code == 0 and "Captioned 4 of 5 images. Unfamiliar: 1 blank (no caption), 1 cloud" in text.stderr
    rows = list(csv.DictReader(io.StringIO(call_rsic("caption", model, tmp_path, "--csv").stdout)))
    assert [(row["unfamiliar"], row["reason"]) for row in rows] == [(str(bool(r)), r or "") for r in reasons]
    records = json.loads(call_rsic("caption", model, tmp_path, "--json", "--confidence", "--words", 1).stdout)
    assert [(record["unfamiliar"], record["reason"]) for record in records] == [(bool(r), r) for r in reasons]
    assert (records[1]["caption"], records[1]["confidence"], records[1]["steps"]) == ("", 0, [])

    captioner = rsic.load(model, note=(notes := []).append)
    assert captioner.caption(pictures) == captioner.caption(pictures) == [line[1] for line in lines]
    assert notes == [f"images[{number}] is unfamiliar: {reasons[number]}." for number in range(1, 5)] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--csv", "--json"], "ask for csv and json"),
        (["-o", "captions.xlsx"], "end the name in .json, .csv"),
        (["-o", "2.png/captions.csv"], "cannot be written"),
        (["--beam-width", "0"], "beam_width: 0"),
        (["--words", "-1"], "words is -1"),
        (["--bands", "1,2"], "bands"),
        (["--stretch", "9,1"], "stretch"),
        (["--tile", "5 miles"], "such as 256, or metres, such as 150m"),
        (["--tile", "256"], "holds no file that ends in .tif"),
        (["--distributed"], "Give --output FOLDER"),
        (["--node-timeout-minutes", "5"], "Add --distributed"),
        (["--distributed", "-o", "out", "--node-timeout-minutes", "0"], "--node-timeout-minutes must be"),
        (["--distributed", "-o", "out", "--overwrite"], "--overwrite is for a file"),
        (["--nearest", "1"], "keep_training_data: true"),
        (["--device", "gpu"], "Give auto, cpu, cuda or cuda:N"),
        (["--device", "mps"], "is not supported"),
        (["--device", "cuda:99"], "pass --device cpu"),
        (["--distributed", "-o", "out", "--device", "cuda:0"], "Ray assigns the GPUs"),
    ],
)
def test_a_bad_option_gets_one_message(model, folder, monkeypatch, flags, message):
    monkeypatch.chdir(folder)
    done = call_rsic("caption", model, folder, *flags)
    assert (done.exit_code, done.stdout) == (2, "") and done.stderr.startswith("error: ") and message in done.stderr
