"""`rsic caption` and the reading of a large caption file, each beside a reference. Run it on an idle machine."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window

from rsic.inference.screening import pixel_statistics
from tests.rasters import UTM
from tests.spoilt import files_of, flagged_shares

RSIC = [sys.executable, "-m", "rsic"]
COCO_IMAGES, SCENE_SIDE, REPEATS = 123_287, 20_000, 7

BARE_BACKBONE = """
import time, timm, torch
network, rates = timm.create_model("resnet18", num_classes=0).eval(), []
for layout in (torch.contiguous_format, torch.channels_last):
    for size in (8, 16, 64):
        images, network = torch.randn(size, 3, 224, 224).to(memory_format=layout), network.to(memory_format=layout)
        with torch.inference_mode():
            network(images)
            started = time.perf_counter()
            for _ in range(256 // size):
                network(images)
        rates.append(256 / (time.perf_counter() - started))
print(max(rates))
"""
OWN_BACKBONE = """
import sys, time, numpy, rsic
from rsic.device import keep_freed_memory
keep_freed_memory()
extract, images = rsic.load(sys.argv[1])._extract, numpy.random.default_rng(0).integers(0, 256, (64, 224, 224, 3), "u1")
extract(images)
started = time.perf_counter()
for _ in range(8):
    extract(images)
print(512 / (time.perf_counter() - started))
"""
TIMED_READING = """
import json, sys, time
from rsic.data.loading import read_dataset
from rsic.data.ptb import tokenize
started = time.perf_counter()
if sys.argv[2] == "rsic":
    found = [words for image in read_dataset(sys.argv[1]).images for words in image.captions]
else:
    document = json.load(open(sys.argv[1]))
    rows = document.get("annotations") or [one for image in document["images"] for one in image["sentences"]]
    found = [tokenize(row.get("caption") or row["raw"]) for row in rows]
print(time.perf_counter() - started, len(found))
"""


def measured(*command):
    """Seconds, and peak resident GiB."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024**2


def printed(script, *arguments):
    return list(map(float, subprocess.check_output([sys.executable, "-c", script, *arguments]).split()))


def one_image(model, images, _):
    commands = [sys.executable, "-c", "import torch, timm"], [*RSIC, "caption", model, images[0]]
    plain, ours = map(median, zip(*([measured(*c)[0] for c in commands] for _ in range(REPEATS)), strict=True))
    print(f"One image: {ours:.2f} s against {plain:.2f} s for the imports, {ours / plain:.2f}x (at most 1.3x)")


def folder(model, images, _):
    def bare_rates():
        return [*printed(BARE_BACKBONE), *printed(OWN_BACKBONE, model)]

    before, command = bare_rates(), [*RSIC, "caption", model]
    whole, start = measured(*command, images[0].parent)[0], measured(*command, images[0])[0]
    timms, own = np.mean([before, bare_rates()], axis=0)
    for what, rate in {"with": len(images) / whole, "without": len(images) / (whole - start)}.items():
        print(f"A folder, {what} the start: {rate:.1f} images/s. That is", end=" ")
        print(f"{rate / timms:.0%} of timm's {timms:.1f} (at least 85%), and {rate / own:.0%} of rsic's own {own:.1f}")


def scene(model, images, scratch):
    pictures = cycle(np.asarray(Image.open(path).convert("RGB").resize((250, 250))) for path in images[::7])
    for number_type, scale, tiled, tile in [("uint8", 1, True, 256), ("uint16", 40, False, 4096)]:
        shape = {"width": SCENE_SIDE, "height": SCENE_SIDE, "count": 3, "dtype": number_type, "tiled": tiled}
        # A child's peak memory starts from its parent's, so this process stays small.
        small, path = rasterio.Env(GDAL_CACHEMAX=64 * 1024**2), scratch / "scene.tif"
        with small, rasterio.open(path, "w", driver="GTiff", nodata=0, **shape, **UTM) as raster:
            for top in range(0, SCENE_SIDE, 250):
                row = np.hstack(list(islice(pictures, SCENE_SIDE // 250))).transpose(2, 0, 1)
                raster.write(row.astype(number_type) * scale, window=Window(0, top, SCENE_SIDE, 250))
        output = scratch / f"{number_type}.geojson"
        seconds, memory = measured(*RSIC, "caption", model, path, "--tile", tile, "--any-scale", "-o", output)
        stored = f"{number_type} in {'tiles' if tiled else 'strips'}"
        print(f"A scene of {stored}, by {tile} pixels: {memory:.2f} GiB (under 2), {seconds:.0f} s")


def reading(_, __, scratch):
    """No two captions are the same, so no cache of captions helps."""
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))[
        (random := np.random.default_rng(0)).integers(0, 26, 150_000)
    ]
    words = np.array(list(map("".join, letters.reshape(-1, 5))), object)
    tokens = words[random.zipf(1.2, (COCO_IMAGES, 5, 11)) % len(words)].tolist()
    texts = [[" ".join(each).capitalize() + "." for each in image] for image in tokens]
    names = [f"COCO_train2014_{number:012}.jpg" for number in range(COCO_IMAGES)]
    about = {"license": 1, "height": 480, "width": 640, "date_captured": "2013-11-14 16:28:13"}
    coco = {
        "images": [
            {"id": n, "file_name": name, "coco_url": name, "flickr_url": name} | about for n, name in enumerate(names)
        ],
        "annotations": [{"image_id": n // 5, "id": n, "caption": texts[n // 5][n % 5]} for n in range(5 * len(names))],
    }
    karpathy = [
        {"filepath": "train2014", "filename": name, "imgid": n, "cocoid": n, "split": "train", "sentids": [n] * 5}
        | {"sentences": [{"tokens": tokens[n][k], "raw": texts[n][k], "imgid": n, "sentid": k} for k in range(5)]}
        for n, name in enumerate(names)
    ]
    for kind, document in {"COCO annotations": coco, "Karpathy JSON": {"images": karpathy}}.items():
        (path := scratch / "captions.json").write_text(json.dumps(document))
        runs = [[printed(TIMED_READING, path, side) for side in ("plain", "rsic")] for _ in range(3)]
        (plain, expected), (ours, found) = np.median(runs, axis=0)
        assert found == expected == 5 * COCO_IMAGES
        print(f"{kind}: {ours:.1f} s against {plain:.1f} s, {ours / plain:.2f}x (under 2x)")


def unfamiliar(model, images, _):
    import rsic

    files = files_of(images[0].parents[1], "test")
    captioner, pictures = rsic.load(model, any_scale=True), [Image.open(file).convert("RGB") for file in files[:200]]
    for name, share in flagged_shares(captioner, files, 50).items():
        print(f"Flagged, of {name}: {share:.1%}")
    started = time.perf_counter()
    for picture in pictures:
        pixel_statistics(picture)
    print(f"The pixel statistics take {(time.perf_counter() - started) / len(pictures) * 1000:.1f} ms an image")


PARTS = {part.__name__: part for part in (one_image, folder, scene, reading, unfamiliar)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--store", help="Keep the model here, for the next time.")
    args = parser.parse_args()
    if not (images := sorted(args.dataset.glob("images/*"))):
        parser.error(f"{args.dataset} has no images/. Pass DATASET=FOLDER to make.")
    with tempfile.TemporaryDirectory() as name:
        scratch, store = Path(name), args.store or f"{name}/store"
        settings = {"dataset": str(args.dataset.resolve()), "epochs": 4, "meteor": False, "spice": False}
        (scratch / "captioning.yaml").write_text(json.dumps(settings))
        measured(*RSIC, "run", scratch / "captioning.yaml", "--store", store)
        for part in args.only:
            PARTS[part](f"{store}/runs/captioning/best", images, scratch)


if __name__ == "__main__":
    main()
