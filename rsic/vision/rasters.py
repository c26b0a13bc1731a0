"""Reading with GDAL what Pillow would misread: GeoTIFF, multispectral images, and more than 8 bits per band."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio.enums import MaskFlags
from rasterio.windows import Window

from rsic.errors import Note
from rsic.vision.gdal_files import gdal_errors, offline
from rsic.vision.metadata import UPRIGHT, Turn
from rsic.vision.raster_storage import AS_STORED, Storage, is_usual_fill, pages_of
from rsic.vision.rendering import ANY_TYPE, BadImage, Rendering, is_transparency, stretch_of, stretched

SAMPLE_SIDE = 1024
_ALPHA_SIDE = 64
_PIXELS_AT_ONCE = 2**21
# No one stretches over so few stored values, so such a stretch is in the physical unit, such as reflectance.
_FEWEST_STEPS = 16


class Tile(NamedTuple):
    window: Window
    image: Image.Image
    """In RGB, and black where there is no data."""
    coverage: float = 1.0
    """The share of its pixels that have data."""
    is_flat: bool = False
    """It has no data, or one value throughout. This is judged before the stretch, which may clip real ground flat."""

    @property
    def place(self) -> dict[str, int]:
        return dict(zip(("left", "top", "width", "height"), self.window.flatten(), strict=True))


class Raster(ExitStack):
    """Use it as a context manager, which closes the pages that it opens."""

    def __init__(self, source: Any, rendering: Rendering, turn: Turn = UPRIGHT) -> None:
        """`turn` is what the file's orientation tag asks for."""
        super().__init__()
        self.source, self.number_type = source, number_type_of(source)
        self._is_current = not rendering.reads_as_stored(self.number_type)
        found = Storage.of(source, turn)
        self.storage, self._is_unusual = found if self._is_current else AS_STORED, found != AS_STORED
        if rendering.spares_rgb and is_rgb(source, self._is_current):
            rendering = rendering.changed((), None)
        meanings = ["page"] * len(self.storage.pages) or [meaning.name for meaning in source.colorinterp]
        rendering.check_bands(len(meanings))
        self._bands = list(rendering.bands or _visible_bands(meanings))
        # GDAL calls any fourth 8-bit band alpha, though it is often infrared. So explicit bands disable the mask.
        self._has_mask = not (rendering.bands and MaskFlags.alpha in source.mask_flag_enums[0])
        self._palette = None
        if meanings[self._bands[0] - 1] == "palette":
            colours = source.colormap(self._bands[0])
            self._palette = np.array([colours[value][:3] for value in range(len(colours))], np.uint8)
        self.is_deep = (self.number_type != "uint8" or bool(self.storage.units)) and self._palette is None
        self._stretch = self._given = rendering.stretches.get(ANY_TYPE) or rendering.stretches.get(self.number_type)
        self.step = self._step(rendering)
        """With a scale tag, the quantity that 1 stands for in the values that are read."""
        self._clipped = self._stretched = 0

    @property
    def is_corrected(self) -> bool:
        """Whether the pixels that have been read differ from what rsic 0.1.0 read."""
        return self._is_current and self._is_unusual

    def sample(self, side: int = SAMPLE_SIDE) -> NDArray[Any]:
        """The values with data, on an even grid of at most `side` x `side` pixels."""
        return self._read(out_shape=(min(self.source.height, side), min(self.source.width, side))).compressed()

    def values(self) -> NDArray[Any]:
        """[H, W, bands], upright but otherwise as stored."""
        return self.storage.turn(self._stored(masked=False).transpose(1, 2, 0))

    def has_data(self, window: Window) -> NDArray[np.bool_]:
        """[H, W], in stored pixels. An 8-bit scene's black border counts as nodata, although no tag says so."""
        values = self._read(window=window)
        return np.logical_or.reduce(values.filled(0) if values.dtype == np.uint8 else ~np.ma.getmaskarray(values))

    def overview(self, side: int) -> Image.Image:
        """The whole raster, upright, with at most `side` pixels a side."""
        factor = min(side / max(self.source.shape), 1)
        values = self._read(out_shape=tuple(max(round(length * factor), 1) for length in self.source.shape))
        has_data = ~np.logical_and.reduce(np.ma.getmaskarray(values))
        bands = self._eight_bits(values.data, has_data) * has_data
        return Image.fromarray(self.storage.turn(np.dstack([bands[colour % len(bands)] for colour in range(3)])))

    def read(self, window: Window | None = None) -> Tile:
        """`window` is in stored pixels. It is read in strips, because each step of rendering makes a copy."""
        window = window or Window(0, 0, self.source.width, self.source.height)
        left, top, width, height = window.flatten()
        block = self.source.block_shapes[0][0]
        rows, pixels = max(_PIXELS_AT_ONCE // width // block, 1) * block, np.empty((height, width, 3), np.uint8)
        with_data, first, is_uniform = 0, None, True
        for start in range(0, height, rows):
            values = self._read(window=Window(left, top + start, width, min(rows, height - start)))
            has_data = ~np.logical_and.reduce(np.ma.getmaskarray(values))
            bands = self._eight_bits(values.data, has_data)
            for colour in range(3):
                np.multiply(bands[colour % len(bands)], has_data, out=pixels[start : start + rows, :, colour])
            first = values.data[:, :1, :1].copy() if first is None else first
            with_data += int(np.count_nonzero(has_data))
            is_uniform = is_uniform and bool(has_data.all() and (values.data == first).all())
        image = Image.fromarray(self.storage.turn(pixels))
        return Tile(window, image, with_data / (width * height), not with_data or is_uniform)

    def check(self, note: Note) -> None:
        """Call `note` if the model's preprocessing or stretch may not suit the pixels that have been read."""
        if self._is_unusual and not self._is_current:
            note(
                "this model keeps the preprocessing of rsic 0.1.0, which does not show some of these rasters as a GIS "
                "does. Run its spec again, which trains only if its own images are affected."
            )
        if self.is_deep and not self._given:
            note(
                f"the model was trained on no {self.number_type} images, so each is stretched by its own values. "
                "Pass --stretch LOW,HIGH to use one stretch for all."
            )
        elif self._given and self._clipped > self._stretched / 2:
            low, high = self._given
            note(
                f"an image's values are mostly outside the stretch, {low:g} to {high:g}, so it turns black or white. "
                "If it is from another sensor, pass --stretch LOW,HIGH."
            )

    def _step(self, rendering: Rendering) -> float | None:
        if not self.storage.units:
            return None
        own = abs(self._units[0][0])
        if given := rendering.stretches.get(ANY_TYPE):
            return 1.0 if given[1] - given[0] < _FEWEST_STEPS else own
        return rendering.scales.get(self.number_type, own)

    @property
    def _units(self) -> list[tuple[float, float]]:
        return [self.storage.units[0 if self.storage.pages else band - 1] for band in self._bands]

    @cached_property
    def _pages(self) -> list[Any]:
        names = (self.storage.pages[band - 1] for band in self._bands)
        # A page's own `with` could only end in the thread that began it.
        return [self.enter_context(closing(_open_page(name))) for name in names]

    def _stored(self, **part: Any) -> NDArray[Any]:
        """[bands, H, W]"""
        if not self.storage.pages:
            return self.source.read(self._bands, **part)
        if len({page.dtypes[0] for page in self._pages} | {self.number_type}) > 1:
            raise BadImage("has pages with different number types; choose one with bands, or save it again")
        return (np.ma.stack if part["masked"] else np.stack)([page.read(1, **part) for page in self._pages])

    def _read(self, **part: Any) -> np.ma.MaskedArray:
        stored = np.ma.asarray(self._stored(masked=self._has_mask, **part))
        stored = np.ma.masked_invalid(stored, copy=False) if stored.dtype.kind == "f" else stored
        values, mask = stored.data, np.ma.getmaskarray(stored)
        if (is_fill := is_usual_fill(values)) is not None and (is_fill & ~mask).any():
            self._is_unusual, mask = True, mask | is_fill if self._is_current else mask
        if self.storage.fill is not None:
            mask = mask | (values == self.storage.fill)
        depth = int(self.source.get_tag_item("NBITS", "IMAGE_STRUCTURE", 1) or 8 * values.itemsize)
        values = self.storage.shown(values, depth)
        if self.step:
            scales, offsets = (np.array(self._units).T / self.step).astype(np.float32)[..., None, None]
            with np.errstate(over="ignore", invalid="ignore"):  # nodata is often the lowest float
                values = values.astype(np.float32) * scales + offsets
        return np.ma.MaskedArray(values, mask)

    def _eight_bits(self, bands: NDArray[Any], has_data: NDArray[np.bool_]) -> NDArray[np.uint8]:
        if self._palette is not None:
            return self._palette.take(bands[0], axis=0, mode="clip").transpose(2, 0, 1)
        if self.is_deep:
            self._stretch = self._stretch or stretch_of(self.sample())
            bands = stretched(bands, self._stretch)
            self._clipped += int(np.count_nonzero(((bands == 0) | (bands == 255)) & has_data))
            self._stretched += int(np.count_nonzero(has_data)) * len(bands)
        return bands


def window_as_geotiff(source: Any, window: Window) -> bytes:
    """A file with the window's values and place, and with every tag that affects how they are shown."""
    storage, flags = Storage.of(source), source.mask_flag_enums[0]
    with ExitStack() as stack:
        pages = [stack.enter_context(_open_page(name)) for name in storage.pages]
        values = np.concatenate([each.read(window=window) for each in pages or [source]])
    depth = source.get_tag_item("NBITS", "IMAGE_STRUCTURE", 1)
    options = {"photometric": "MINISWHITE" if storage.is_inverted else "MINISBLACK"} | (
        {"nbits": depth} if depth else {}
    )
    options |= {"crs": source.crs, "transform": source.transform @ rasterio.Affine.translation(*window.flatten()[:2])}
    nodata = storage.fill if source.nodata is None else source.nodata

    def add_tags(chip: Any) -> None:
        if source.colorinterp[0].name == "palette":
            chip.write_colormap(1, source.colormap(1))
        elif not (pages or storage.is_inverted):
            chip.colorinterp = source.colorinterp
        if storage.units:
            chip.scales, chip.offsets = zip(*storage.units * (len(pages) or 1), strict=True)
        if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
            chip.write_mask(source.read_masks(1, window=window))

    return as_geotiff(values, add_tags, nodata=nodata, **options)


def as_geotiff(values: NDArray[Any], add_tags: Callable[[Any], None], **options: Any) -> bytes:
    """From [bands, H, W]. It is not compressed, so equal values give equal bytes."""
    shape = dict(zip(("count", "height", "width"), values.shape, strict=True))
    with gdal_errors(), offline(GDAL_TIFF_INTERNAL_MASK=True, GDAL_PAM_ENABLED=False), rasterio.MemoryFile() as file:
        with file.open(driver="GTiff", dtype=values.dtype, **shape, **options) as raster:
            add_tags(raster)
            raster.write(values)
        return file.read()


def number_type_of(source: Any) -> str:
    if "complex" in (number_type := source.dtypes[0]):
        raise BadImage("holds complex numbers; save their amplitude")
    return str(number_type)


def is_rgb(source: Any, with_pages: bool = True) -> bool:
    """Whether a raster has three colour bands, and no other band except transparency."""
    if with_pages and (pages := pages_of(source)):
        return len(pages) == 3
    meanings = [meaning.name for meaning in source.colorinterp]
    if meanings[3:] == ["alpha"]:
        return is_transparency(source.read(4, out_shape=tuple(min(side, _ALPHA_SIDE) for side in source.shape)))
    return source.count == 3 or meanings == ["palette"]


def _open_page(name: str) -> Any:
    return rasterio.open(name, driver="GTiff", GEOREF_SOURCES="NONE")


def _visible_bands(meanings: list[str]) -> list[int]:
    if {"red", "green", "blue"} <= set(meanings):
        return [meanings.index(colour) + 1 for colour in ("red", "green", "blue")]
    bands = [band for band, meaning in enumerate(meanings, 1) if meaning != "alpha"]
    if len(bands) not in (1, 3):
        example = "4, 3, 2" if len(bands) > 4 else "3, 2, 1" if len(bands) > 2 else "1"
        noun = "pages" if "page" in meanings else "bands"
        raise BadImage(
            f"has {len(bands)} {noun}, and does not say which are red, green and blue; "
            f"name them with `bands: [{example}]` in the spec, or with --bands {example.replace(' ', '')}"
        )
    return bands
