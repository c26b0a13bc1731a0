"""Lay the images of UCM-captions out as GeoTIFF scenes with captioned polygons, as docs/production.md uses them.

    python examples/ucm_scenes.py data/ucm team

The places are made up. The images are by Yang and Newsam (2010), and the captions by Qu et al. (2016).
"""

import argparse
import json
import math
import random
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from PIL import Image

CRS, WEST, NORTH = "EPSG:32610", 600_000, 4_200_000
SIDE, METRES = 256, 0.3
SCENES, JANUARY = 20, 3


def write_scene(path: Path, files: list[Path], west: float) -> list[shapely.Polygon]:
    """Returns the outline of each image."""
    across = math.ceil(math.sqrt(len(files)))
    pixels, outlines = np.zeros((3, math.ceil(len(files) / across) * SIDE, across * SIDE), np.uint8), []
    transform = rasterio.Affine(METRES, 0, west, 0, -METRES, NORTH)
    for number, file in enumerate(files):
        top, left = (SIDE * each for each in divmod(number, across))
        with Image.open(file) as image:
            bands = np.asarray(image.convert("RGB").resize((SIDE, SIDE))).transpose(2, 0, 1)
        pixels[:, top : top + SIDE, left : left + SIDE] = bands
        outlines.append(shapely.box(*(transform @ (left, top + SIDE)), *(transform @ (left + SIDE, top))))
    profile = dict(zip(("count", "height", "width"), pixels.shape, strict=True), crs=CRS, transform=transform)
    storage = {"tiled": True, "compress": "jpeg", "jpeg_quality": 95, "photometric": "ycbcr"}
    with rasterio.open(path, "w", driver="GTiff", dtype="uint8", **profile, **storage) as scene:
        scene.write(pixels)
    return outlines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ucm", type=Path, help="the folder with dataset.json and images/")
    parser.add_argument("folder", type=Path, help="a new folder for the scenes and the polygons")
    args = parser.parse_args()
    if not (args.ucm / "dataset.json").is_file() or args.folder.exists():
        parser.error(f"{args.ucm}/dataset.json must exist, and {args.folder} must be a new folder.")
    images = json.loads((args.ucm / "dataset.json").read_text())["images"]
    random.Random(0).shuffle(images)
    (args.folder / "scenes").mkdir(parents=True)

    rows = []
    for scene in range(SCENES + 1):
        own = images[scene :: SCENES + 1]
        name = f"scenes/site-{scene + 1:02}.tif" if scene < SCENES else "new-scene.tif"
        files = [args.ucm / "images" / image["filename"] for image in own]
        for image, outline in zip(own, write_scene(args.folder / name, files, WEST + 2_000 * scene), strict=True):
            shape = {"id": image["imgid"], "site": scene + 1, "geometry": outline}
            rows += [shape | {"caption": sentence["raw"].strip()} for sentence in image["sentences"]]

    polygons = geopandas.GeoDataFrame(rows, crs=CRS)
    polygons[polygons.site <= JANUARY].to_file(args.folder / "january.gpkg")
    polygons[polygons.site <= SCENES].to_file(args.folder / "february.gpkg")
    sites = polygons[polygons.site > SCENES].drop_duplicates("id").head(12)
    sites[["id"]].set_geometry(sites.centroid).to_crs("EPSG:4326").to_file(args.folder / "visits.geojson")
    print(f"Wrote {SCENES + 1} scenes, january.gpkg, february.gpkg and visits.geojson into {args.folder}")


if __name__ == "__main__":
    main()
