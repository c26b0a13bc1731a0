"""Captioning a georeferenced scene's tiles in batches, as GeoJSON features."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from rsic.inference.captioner import Captioner
from rsic.inference.footprints import footprints
from rsic.inference.reader import ImageReader, ModelInput, Record
from rsic.inference.scale import Extent, TileSize
from rsic.inference.sources import Source
from rsic.inference.tiles import opened_scene, pixel_metres, tile_count, tiles_of_scene
from rsic.vision.features import SHARD_IMAGES
from rsic.vision.rasters import Tile
from rsic.vision.rendering import BadImage

FORMAT = 1
SUFFIXES = (".tif", ".tiff")

Feature = dict[str, Any]


@dataclass
class SceneCounts:
    scene: str
    captioned: int = 0
    """The tiles in the output."""
    empty: int = 0
    unfamiliar: int = 0
    error: str | None = None
    reasons: dict[str, int] = field(default_factory=dict)
    """The number of unfamiliar tiles for each reason."""


def caption_scene(
    captioner: Captioner,
    scene: Source,
    size: TileSize | None,
    counts: SceneCounts,
    advance: Callable[[int, int], None] = lambda *_: None,
) -> Iterator[Feature]:
    """A GeoJSON feature for each tile that is not empty. `advance` receives the finished and the total tile count."""
    try:
        with opened_scene(scene) as source:
            pixels = captioner.reader.tile_for(Extent(source.width, source.height, pixel_metres(source)), size)
            tiles = tiles_of_scene(source, captioner.saved.rendering, pixels, captioner.note)
            inputs = _inputs(captioner.reader, tiles, counts)
            while batch := list(islice(inputs, SHARD_IMAGES)):
                windows, properties, images = zip(*batch, strict=True)
                records = captioner.describe_inputs(images, confidence=True, words=0, nearest=0)
                for record, where, footprint in zip(records, properties, footprints(source, windows), strict=True):
                    counts.captioned += 1
                    if reason := record["reason"]:
                        counts.unfamiliar += 1
                        counts.reasons[reason] = counts.reasons.get(reason, 0) + 1
                    yield {"type": "Feature", "geometry": footprint, "properties": record | where}
                advance(counts.captioned + counts.empty, tile_count(source, *pixels))
    except BadImage as error:
        counts.error = str(error)


def _inputs(
    reader: ImageReader, tiles: Iterator[Tile], counts: SceneCounts
) -> Iterator[tuple[Any, Record, ModelInput]]:
    """Each tile's window, properties and model input. Its full-size pixels are not kept."""
    for tile in tiles:
        if tile.is_flat:
            counts.empty += 1
        else:
            properties = {"coverage": round(tile.coverage, 4), "scene": counts.scene, **tile.place}
            yield tile.window, properties, reader.prepare(tile.image)


def geojson_lines(features: Iterable[Feature], scenes: Sequence[SceneCounts]) -> Iterator[str]:
    """`scenes` are read last, because iterating over `features` fills them in."""
    yield '{"type": "FeatureCollection", "features": ['
    for number, feature in enumerate(features):
        yield f"{',' * bool(number)}\n{json.dumps(feature, allow_nan=False)}"
    yield f'\n], "rsic": {json.dumps({"format": FORMAT, "scenes": list(map(asdict, scenes))})}}}\n'
