"""Scenes that are mosaics of the synthetic images, and the captioned polygons around those."""

import geopandas
import numpy as np
import shapely
from PIL import Image

from tests.helpers import read_json
from tests.rasters import from_origin, geotiff

CRS, WEST, NORTH = "EPSG:32633", 500_000, 5_600_000
SIDE, METRES, ACROSS = 128, 64, 5
IN_A_SCENE = ACROSS * 2


def square(number):
    """The place of an image. The scenes are a kilometre apart."""
    scene, (row, column) = number // IN_A_SCENE, divmod(number % IN_A_SCENE, ACROSS)
    west, north = WEST + 1000 * scene + METRES * column, NORTH - METRES * row
    return shapely.box(west, north - METRES, west + METRES, north)


def write_scenes(dataset, folder, images, change=lambda pixels: pixels):
    folder.mkdir(parents=True, exist_ok=True)
    for scene in range(images // IN_A_SCENE):
        numbers = range(scene * IN_A_SCENE, (scene + 1) * IN_A_SCENE)
        tiles = [np.asarray(Image.open(dataset / f"images/{number}.png")) for number in numbers]
        pixels = change(np.vstack([np.hstack(tiles[:ACROSS]), np.hstack(tiles[ACROSS:])]))
        place = from_origin(WEST + 1000 * scene, NORTH, METRES / SIDE, METRES / SIDE)
        (folder / f"s{scene}.tif").write_bytes(geotiff(pixels, transform=place, tiled=True))
    return folder


def polygons(dataset, images, fields=()):
    """A row for each caption. `fields` are those of the dataset's images to keep."""
    rows = [
        {"caption": sentence["raw"], **{name: image[name] for name in fields}, "geometry": square(number)}
        for number, image in enumerate(read_json(dataset / "dataset.json")["images"][:images])
        for sentence in image["sentences"]
    ]
    return geopandas.GeoDataFrame(rows, crs=CRS)


def layer(geometries, crs=CRS, **columns):
    columns = columns or {"caption": [f"a field of kind{number % 4}" for number in range(len(geometries))]}
    return geopandas.GeoDataFrame(columns, geometry=list(geometries), crs=crs)


def save(table, path):
    (table.to_parquet if path.suffix.endswith("parquet") else table.to_file)(path)
    return path
