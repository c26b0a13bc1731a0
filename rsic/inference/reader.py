"""Reading what a saved model is asked to caption: files, images in memory and the tiles of scenes."""

from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from numpy.typing import NDArray
from PIL import Image

from rsic.data.file_names import is_tiff_name, tile_name
from rsic.errors import InputError, Note
from rsic.inference.saved_model import SavedModel
from rsic.inference.scale import UNKNOWN_TILE
from rsic.inference.screening import BLANK, pixel_statistics, unfamiliar_reason
from rsic.inference.sources import Paths, Source, find_sources
from rsic.inference.threads import in_own_thread
from rsic.store.base import read_ahead
from rsic.vision.bottom_up import regions_of_size
from rsic.vision.extent import Extent, TileSize
from rsic.vision.features import SHARD_IMAGES
from rsic.vision.images import check_pixels, decode, digest_of, for_files, is_rgb, read_picture, resize
from rsic.vision.metadata import UPRIGHT, turn_of_file
from rsic.vision.readers import computing_readers, inspect_file
from rsic.vision.rendering import BadImage

if TYPE_CHECKING:  # `rasters` and `scenes` import rasterio, which ordinary images do not need
    from rsic.vision.rasters import Tile

Record = dict[str, Any]
T = TypeVar("T")


class ModelInput(NamedTuple):
    values: NDArray[Any]
    """Pixels at the backbone's input size, or precomputed region features."""
    digest: str
    reason: str | None = None
    """Why the image is flagged as unfamiliar, such as `cloud`."""


@dataclass
class ImageReader:
    saved: SavedModel
    note: Note

    def sources(self, paths: Paths, suffixes: tuple[str, ...]) -> list[Source]:
        """Find the files to caption, and decide whether the user's `bands` apply to the RGB files among them."""
        sources, rendering = find_sources(paths, suffixes, self.note), self.saved.rendering
        if self.saved.are_bands_given and len(rendering.bands) == 3:
            are_all_rgb = all(map(_may_be_rgb, sources))  # reads no further than the first multispectral file
            self.saved = replace(self.saved, rendering=for_files(rendering, [are_all_rgb]))
        return sources

    def inputs(
        self, sources: list[Source], size: TileSize | None, cuts_scenes: bool = True
    ) -> Iterator[tuple[Record, ModelInput | None]]:
        """Yield the first fields of each record, and the image or tile to caption. It is None after an `error`."""
        has_datasets = any(source.dataset is not None for source in sources)
        with ThreadPoolExecutor(computing_readers(source.files for source in sources)) as pool:
            read = map(self._read, sources) if has_datasets else read_ahead(pool, self._read, sources, 2 * SHARD_IMAGES)
            for source, found in zip(sources, [None] * len(sources) if size else read, strict=True):
                try:
                    if isinstance(found, BadImage):
                        raise found
                    if found or not cuts_scenes:
                        yield {"image": source.label} | ({} if found else {"scene": source.label}), found
                        continue
                    tiles = self._tiles(source, size)
                    for tile, located in tiles if source.dataset else in_own_thread(tiles):
                        place = {"scene": source.label, **tile.place}
                        yield {"image": tile_name(place), **place, **located}, self.prepare(tile.image)
                except BadImage as error:
                    yield {"image": source.label, "error": str(error)}, None

    def prepare(self, image: Image.Image, data: bytes | None = None, is_corrected: bool = False) -> ModelInput:
        """`data` is the image's file, which seeds sampling. A tile has no file, so its pixels are the seed."""
        pixels = resize(image, self.saved.backbone.side)
        reason = unfamiliar_reason(pixel_statistics(image), self.saved.limits)
        return ModelInput(pixels, self._sampling_digest(data or pixels, is_corrected), reason)

    def with_scale(self, image: ModelInput, extent: Extent) -> ModelInput:
        """Flag an image that is not refused for its scale, such as the chip of a given shape."""
        mismatch = self.saved.scale.mismatch(extent) if self.saved.scale and not self.saved.any_scale else None
        return image._replace(reason=image.reason if image.reason == BLANK else mismatch or image.reason)

    def tile_for(self, extent: Extent, size: TileSize | None) -> tuple[int, int]:
        """The width and height of a scene's tiles, in pixels."""
        if not (scale := self.saved.scale):
            return (size or UNKNOWN_TILE).in_pixels(extent)
        pixels = scale.tile_for(extent, size, self.saved.any_scale)
        if not (size or scale.resolution) and (metres := Extent(*pixels, extent.steps).footprint):
            self.note(
                f"the training images had no georeferencing, so tiles match their {pixels[0]} pixels, which are "
                f"{metres:,.0f} m here. If the training images covered more or less ground, set --tile in metres."
            )
        return pixels

    def check_reads_pixels(self) -> None:
        if self.saved.backbone.is_precomputed:
            raise InputError("this model reads precomputed regions, so it cannot caption tiles. Use another backbone.")

    def _sampling_digest(self, content: Any, is_corrected: bool = False) -> str:
        """The hash that seeds an image's sampled caption. It is not computed if the model does not sample."""
        return digest_of(content, is_corrected) if self.saved.decoding.temperature else ""

    def _read(self, source: Source) -> ModelInput | BadImage | None:
        """Return None for a scene, which is read tile by tile."""
        if source.dataset is not None:
            return self._read_dataset(source)
        found = _inspected(source, self._input)
        if isinstance(found, BadImage) and self.saved.scale and (source.data or is_tiff_name(source.name)):
            from rsic.vision.scenes import extent_of

            with suppress(BadImage), source.opened() as scene:  # it may just be too large to read at once
                return None if self.is_scene(extent_of(scene)) else found
        return found

    def _read_dataset(self, source: Source) -> ModelInput | BadImage | None:
        from rsic.vision.rasters import Window, window_as_geotiff
        from rsic.vision.scenes import extent_of

        try:
            with source.opened() as raster:
                if self.is_scene(extent_of(raster)):
                    return None
                check_pixels(raster.width * raster.height)
                return self._input(window_as_geotiff(raster, Window(0, 0, raster.width, raster.height)))
        except BadImage as error:
            return error

    def _input(self, data: bytes) -> ModelInput | None:
        if (backbone := self.saved.backbone).is_precomputed:
            return ModelInput(regions_of_size(backbone.feature_size, data), self._sampling_digest(data))
        image, is_corrected, *_ = read_picture(data, self.saved.rendering, self.note)
        if scale := self.saved.scale:
            if self.is_scene(extent := Extent.of(data, image)):
                return None
            if not self.saved.any_scale:
                scale.check_untiled(extent)
                if extent.steps and not scale.resolution:
                    self.note(
                        "the training images had no georeferencing, so the ground resolution of these images is not "
                        "checked. The model only suits images that cover about as much ground as they did."
                    )
        return self.prepare(image, data, is_corrected)

    def is_scene(self, extent: Extent) -> bool:
        return bool(extent.steps and self.saved.scale and self.saved.scale.is_scene(extent))

    def _tiles(self, source: Source, size: TileSize | None) -> Generator[tuple["Tile", Record], None, None]:
        """Each tile, with its `geometry` if it has a place on the Earth."""
        from rsic.inference.footprints import footprints
        from rsic.vision.scenes import extent_of, tiles_of_image, tiles_of_scene

        rendering, turn = self.saved.rendering, UPRIGHT
        if source.is_raster:
            if source.dataset is None:
                with source.open() as file:
                    turn = turn_of_file(file)
            with source.opened() as scene:
                pixels = self.tile_for(extent := extent_of(scene), size)
                for tile in tiles_of_scene(scene, rendering, pixels, self.note, turn):
                    located = {}
                    with suppress(BadImage):
                        located = {"geometry": footprints(scene, [tile.window])[0]} if extent.steps else {}
                    yield tile, located
        elif isinstance(image := _inspected(source, partial(decode, rendering=rendering, note=self.note)), BadImage):
            raise image
        else:
            yield from ((tile, {}) for tile in tiles_of_image(image, self.tile_for(Extent(*image.size), size)))


def _inspected(source: Source, inspect: Callable[[bytes], T]) -> T | BadImage:
    if source.data is None:
        return inspect_file(source.files, inspect, source.name)
    try:
        return inspect(source.data)
    except BadImage as error:
        return error


def _may_be_rgb(source: Source) -> bool:
    """An unreadable file counts as RGB, so that it does not affect the others. Captioning reports it later."""
    from rsic.vision import rasters

    with suppress(BadImage):
        if source.is_raster:  # a scene may be too large to read at once
            with source.opened() as scene:
                return rasters.is_rgb(scene)
        return _inspected(source, is_rgb) is not False
    return True
