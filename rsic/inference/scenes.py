"""Captioning a georeferenced scene in batches: all its tiles, or the chips of given shapes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from rsic.inference.footprints import footprints
from rsic.inference.query import Query, best
from rsic.inference.reader import ModelInput, Record
from rsic.inference.sources import Source
from rsic.vision.extent import ChipSizes, Extent, TileSize
from rsic.vision.features import SHARD_IMAGES
from rsic.vision.rasters import Raster
from rsic.vision.rendering import ON_NODATA, BadImage
from rsic.vision.scenes import NotOnAMap, pixel_metres, tile_count, windows

if TYPE_CHECKING:
    from rsic.inference.captioner import Captioner
    from rsic.inference.shapes import Shapes

Feature = dict[str, Any]
Advance = Callable[[int, int], None]
"""Receives the finished and the total number of a scene's tiles."""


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


class Captioned(NamedTuple):
    """A tile, or a shape in one scene."""

    record: Record
    footprint: dict[str, Any] | None = None
    """A tile's GeoJSON geometry."""
    shape: int | None = None
    """A shape's position among the distinct shapes."""
    outline: Any = None
    """A shape in the scene's pixels."""


@dataclass(frozen=True)
class SceneCaptioner:
    captioner: "Captioner"
    size: TileSize | None = None
    query: Query | None = None
    shapes: "Shapes | None" = None

    def caption(self, scene: Source, counts: SceneCounts, advance: Advance = lambda *_: None) -> Iterator[Captioned]:
        """Empty tiles are only counted. If the scene cannot be read, `counts` has the error."""
        try:
            with scene.opened() as source, Raster(source, self.captioner.saved.rendering) as raster:
                extent = Extent(source.width, source.height, pixel_metres(source))
                total, inputs = (self._chips if self.shapes else self._tiles)(raster, extent, counts)
                while batch := list(islice(inputs, SHARD_IMAGES)):
                    yield from self._captioned(source, batch, counts)
                    advance(counts.captioned + counts.empty, total)
                raster.check(self.captioner.note)
        except BadImage as error:
            is_hint_useful = isinstance(error, NotOnAMap) and not self.shapes
            counts.error = str(error) + ", or ask only for a table, with --csv" * is_hint_useful

    def features(self, found: Iterable[Captioned], top: int | None = None) -> Iterable[Feature]:
        """As GeoJSON. Given shapes keep their order and their columns, and are all kept unless there is a `top`."""
        kept = best(found, top, lambda each: each.record["score"])
        if self.shapes:
            absent = {"model": self.captioner.saved.name} | ({"query": self.query.text} if self.query else {})
            return self.shapes.features(list(kept), absent if top is None else None)
        return ({"type": "Feature", "geometry": each.footprint, "properties": each.record} for each in kept)

    def _captioned(
        self, source: Any, batch: Sequence[tuple[Any, Captioned, ModelInput]], counts: SceneCounts
    ) -> Iterator[Captioned]:
        tiles, places, images = zip(*batch, strict=True)
        records = self.captioner.describe_inputs(images, confidence=True, query=self.query)
        outlines = [None] * len(batch) if self.shapes else footprints(source, tiles)
        for record, place, footprint in zip(records, places, outlines, strict=True):
            counts.captioned += 1
            if reason := record["reason"]:
                counts.unfamiliar += 1
                counts.reasons[reason] = counts.reasons.get(reason, 0) + 1
            yield place._replace(record=record | place.record, footprint=footprint)

    def _tiles(self, raster: Raster, extent: Extent, counts: SceneCounts) -> tuple[int, Iterator[Any]]:
        """Their number, and each one's window, place and model input. Its full-size pixels are not kept."""
        reader = self.captioner.reader
        pixels = reader.tile_for(extent, self.size)

        def inputs() -> Iterator[tuple[Any, Captioned, ModelInput]]:
            for tile in map(raster.read, windows(raster.source, *pixels, raster.storage.turn)):
                counts.empty += tile.is_flat
                if not tile.is_flat:
                    place = {"coverage": round(tile.coverage, 4), "scene": counts.scene, **tile.place}
                    yield tile.window, Captioned(place), reader.prepare(tile.image)

        return tile_count(raster.source, *pixels), inputs()

    def _chips(self, raster: Raster, extent: Extent, counts: SceneCounts) -> tuple[int, Iterator[Any]]:
        """The same for the shapes in this scene. Their chips are cut as the model's training images were."""
        from rsic.vision.chips import HALF, Header, coverage_of

        shapes = self.shapes
        assert shapes
        reader, saved, header = self.captioner.reader, self.captioner.saved, Header.of(counts.scene, raster.source)
        reader.tile_for(extent, self.size)  # it refuses a scene or a size that is far from the training scale
        sizes, touched = ChipSizes(self.size, self.size) if self.size else saved.chip_sizes, shapes.locator.cuts(header)
        shapes.shares.update({number: cut.inside for number, cut in touched.items()})
        cuts = {number: cut for number, cut in touched.items() if cut.inside >= HALF}

        def inputs() -> Iterator[tuple[Any, Captioned, ModelInput]]:
            for number, cut in sorted(cuts.items(), key=lambda each: each[1].outline.bounds[1]):  # top to bottom
                try:
                    window = header.window(cut.outline, sizes)
                    if not (coverage := coverage_of(raster.source, cut, window)):
                        raise BadImage(ON_NODATA)
                except BadImage as error:
                    counts.empty, shapes.problems[number] = counts.empty + 1, str(error)
                    continue
                tile = raster.read(window)
                image = reader.with_scale(reader.prepare(tile.image), Extent(window.width, window.height, extent.steps))
                place = {"coverage": round(coverage, 4), "scene": counts.scene, **tile.place}
                yield window, Captioned(place, shape=number, outline=cut.outline), image

        return len(cuts), inputs()
