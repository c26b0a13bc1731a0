"""Captioning a georeferenced scene's tiles in batches, as GeoJSON features."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

from rsic.inference.captioner import Captioner, Details
from rsic.inference.reader import View
from rsic.inference.scale import Extent, TileSize
from rsic.inference.sources import Paths, Source
from rsic.inference.tiles import Tile, footprints, opened_scene, pixel_metres, tile_count, tiles_of_scene
from rsic.vision.features import SHARD_IMAGES
from rsic.vision.rendering import BadImage

SUFFIXES = (".tif", ".tiff")

Feature = dict[str, Any]

FORMAT = 1


@dataclass
class Tally:
    """The counts of one scene's tiles, or the error that stopped it."""

    scene: str
    captioned: int = 0
    """The tiles in the output."""
    empty: int = 0
    unfamiliar: int = 0
    error: str | None = None
    reasons: dict[str, int] = field(default_factory=dict)
    """The number of unfamiliar tiles for each reason."""


def find_scenes(captioner: Captioner, paths: Paths) -> list[Source]:
    captioner.reader.check_reads_pixels()
    return captioner.reader.sources(paths, SUFFIXES)


def caption_scene(
    captioner: Captioner,
    scene: Source,
    size: TileSize | None,
    tally: Tally,
    advance: Callable[[int, int], None] = lambda *_: None,
) -> Iterator[Feature]:
    """A GeoJSON feature for each tile that is not empty. `advance` receives the finished and the total tile count."""
    try:
        with opened_scene(scene) as source:
            pixels = captioner.reader.tile_for(Extent(source.width, source.height, pixel_metres(source)), size)
            views = _views(captioner, tiles_of_scene(source, captioner.saved.rendering, pixels, captioner.note), tally)
            while batch := list(islice(views, SHARD_IMAGES)):
                places, properties, seen = zip(*batch, strict=True)
                records = captioner.describe_views(seen, Details(confidence=True))
                for record, where, footprint in zip(records, properties, footprints(source, places), strict=True):
                    tally.captioned += 1
                    if reason := record["reason"]:
                        tally.unfamiliar += 1
                        tally.reasons[reason] = tally.reasons.get(reason, 0) + 1
                    yield {"type": "Feature", "geometry": footprint, "properties": record | where}
                advance(tally.captioned + tally.empty, tile_count(source, *pixels))
    except BadImage as error:
        tally.error = str(error)


def _views(captioner: Captioner, tiles: Iterator[Tile], tally: Tally) -> Iterator[tuple[Any, dict[str, Any], View]]:
    """Each tile's window, properties and model input. Its full-size pixels are not kept."""
    for tile in tiles:
        if tile.is_flat:
            tally.empty += 1
        else:
            properties = {"coverage": round(tile.coverage, 4), "scene": tally.scene, **tile.place}
            yield tile.window, properties, captioner.reader.view(tile.image)


def geojson_lines(features: Iterable[Feature], tallies: Sequence[Tally]) -> Iterator[str]:
    """`tallies` are read last, because iterating over `features` fills them in."""
    yield '{"type": "FeatureCollection", "features": ['
    for number, feature in enumerate(features):
        yield f"{',' * bool(number)}\n{json.dumps(feature, allow_nan=False)}"
    yield f'\n], "rsic": {json.dumps({"format": FORMAT, "scenes": list(map(asdict, tallies))})}}}\n'
