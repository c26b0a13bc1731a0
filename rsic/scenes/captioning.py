"""A scene read by windows, so that memory holds a batch of tiles and never the whole."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio.windows import Window

from rsic.captioner import Captioner, Details
from rsic.errors import InputError
from rsic.scenes.tiling import TileSize, footprints, windows
from rsic.vision.features import SHARD_IMAGES
from rsic.vision.images import MOST_PIXELS, TIFF_MARKS, resize, store_errors
from rsic.vision.rasters import Raster, gdal_errors
from rsic.vision.rendering import BadImage
from rsic.vision.sources import Paths, Source, find_sources

SUFFIXES = (".tif", ".tiff")
MOST_TILES = 1_000_000

# GDAL's own cache is a twentieth of the machine's memory.
_CACHE_BYTES = 256 * 1024**2
_FILE = "scene.tif"

Feature = dict[str, Any]


@dataclass
class Tally:
    """What became of one scene."""

    scene: str
    captioned: int = 0
    empty: int = 0
    unfamiliar: int = 0
    error: str | None = None


def find_scenes(captioner: Captioner, paths: Paths) -> list[Source]:
    if captioner.saved.backbone.is_precomputed:
        raise InputError("this model reads precomputed regions, and so no tile's pixels. Choose another backbone.")
    return find_sources(paths, SUFFIXES, captioner.note)


def caption_scene(
    captioner: Captioner,
    scene: Source,
    size: TileSize,
    tally: Tally,
    advance: Callable[[int, int], None] = lambda *_: None,
) -> Iterator[Feature]:
    """A GeoJSON feature for each tile that is not empty. `advance` hears how many tiles are done, and of how many."""
    try:
        with _opened(scene) as source:
            raster, (across, down) = Raster(source, captioner.saved.rendering), size.in_pixels(source)
            if (total := math.ceil(source.width / across) * math.ceil(source.height / down)) > MOST_TILES:
                raise BadImage(f"would make {total:,} tiles, and the limit is {MOST_TILES:,}; give a larger tile")
            tiles = _tiles(raster, windows(source, across, down), captioner.saved.backbone.side, tally)
            while batch := list(islice(tiles, SHARD_IMAGES)):
                places, images, coverages = zip(*batch, strict=True)
                digests = list(map(captioner.sampling_digest, images))
                records = captioner.describe_arrays(images, digests, Details(confidence=True))
                for record, window, coverage, footprint in zip(
                    records, places, coverages, footprints(source, places), strict=True
                ):
                    tally.captioned += 1
                    tally.unfamiliar += record["unfamiliar"]
                    where = dict(zip(("left", "top", "width", "height"), window.flatten(), strict=True))
                    properties = record | {"coverage": round(coverage, 4), "scene": scene.label, **where}
                    yield {"type": "Feature", "geometry": footprint, "properties": properties}
                advance(tally.captioned + tally.empty, total)
            if remark := raster.remark():
                captioner.note(remark)
    except BadImage as error:
        tally.error = str(error)


def _tiles(
    raster: Raster, places: Iterator[Window], side: int, tally: Tally
) -> Iterator[tuple[Window, NDArray[np.uint8], float]]:
    """With the share of each that has data."""
    for window in places:
        if (part := raster.read(window)).is_flat:
            tally.empty += 1
        else:
            yield window, resize(Image.fromarray(part.pixels), side), part.coverage


@contextmanager
def _opened(scene: Source) -> Iterator[Any]:
    def opener(name: str, mode: str = "rb") -> BinaryIO:
        """GDAL sees this one file: one beside it could name others, on any server."""
        if name != _FILE:
            raise FileNotFoundError(name)
        return scene.files.open(scene.name)

    with store_errors(), opener(_FILE) as file:
        if not file.read(4).startswith(TIFF_MARKS):
            raise BadImage("is not a GeoTIFF; convert it, as gdal_translate does, or caption it without --tile")
    settings = rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR")
    with gdal_errors(), settings, rasterio.open(_FILE, driver="GTiff", opener=opener) as source:
        if math.prod(source.block_shapes[0]) > MOST_PIXELS:
            raise BadImage("is stored in blocks too large to read by windows; tile it, as gdal_translate -of COG does")
        yield source
