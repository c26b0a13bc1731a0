"""Reading with GDAL what Pillow would misread: GeoTIFF, multispectral images, and more than 8 bits per band."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio.enums import MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession
from rasterio.windows import Window

from rsic.errors import Note
from rsic.vision.rendering import ANY_TYPE, BadImage, Rendering, is_transparency, stretch_of, stretched

SAMPLE_SIDE = 1024
_ALPHA_SIDE = 64


@contextmanager
def gdal_errors() -> Iterator[None]:
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    warnings.filterwarnings("ignore", "The dataset's nodata attribute is shadowing")
    try:
        yield
    except RasterioError as error:
        reason = str(error.__cause__ or error).rpartition(": ")[2].rstrip(".")
        raise BadImage(f"is truncated or damaged ({reason})") from error


@contextmanager
def opened_source(data: bytes) -> Iterator[Any]:
    # Another driver, such as VRT, would follow addresses within the file.
    driver = "PNG" if data.startswith(b"\x89PNG") else "GTiff"
    # With AWS keys in its environment, rasterio would otherwise make a boto3 session for each file.
    offline = rasterio.Env(session=DummySession())
    with gdal_errors(), offline, rasterio.MemoryFile(data) as file, file.open(driver=driver) as source:
        yield source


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


class Raster:
    def __init__(self, source: Any, rendering: Rendering) -> None:
        self.source, self.number_type = source, source.dtypes[0]
        if "complex" in self.number_type:
            raise BadImage("holds complex numbers; save their amplitude")
        if rendering.spares_rgb and is_rgb(source):
            rendering = rendering.changed((), None)
        rendering.check_bands(source.count)
        meanings = [meaning.name for meaning in source.colorinterp]
        self._bands = list(rendering.bands or _visible_bands(meanings))
        # GDAL calls any fourth 8-bit band alpha, though it is often infrared. So explicit bands disable the mask.
        self._has_mask = not (rendering.bands and MaskFlags.alpha in source.mask_flag_enums[0])
        self._palette = None
        if meanings[self._bands[0] - 1] == "palette":
            colours = source.colormap(self._bands[0])
            self._palette = np.array([colours[value][:3] for value in range(len(colours))], np.uint8)
        self.is_deep = self.number_type != "uint8" and self._palette is None
        self._stretch = self._given = rendering.stretches.get(ANY_TYPE) or rendering.stretches.get(self.number_type)
        self._clipped = self._stretched = 0

    def sample(self, side: int = SAMPLE_SIDE) -> NDArray[Any]:
        """The values with data, on an even grid of at most `side` x `side` pixels."""
        values = self._read(out_shape=(len(self._bands), min(self.source.height, side), min(self.source.width, side)))
        return values.compressed()

    def values(self) -> NDArray[Any]:
        """[H, W, bands], as stored."""
        return self.source.read(self._bands).transpose(1, 2, 0)

    def read(self, window: Window | None = None) -> Tile:
        values = self._read(window=window)
        has_data = ~np.logical_and.reduce(np.ma.getmaskarray(values))
        bands = values.data
        if self._palette is not None:
            bands = self._palette.take(bands[0], axis=0, mode="clip").transpose(2, 0, 1)
        elif self.is_deep:
            self._stretch = self._stretch or stretch_of(self.sample())
            bands = stretched(bands, self._stretch)
            self._clipped += int(np.count_nonzero(((bands == 0) | (bands == 255)) & has_data))
            self._stretched += int(np.count_nonzero(has_data)) * len(bands)
        pixels = np.empty((*has_data.shape, 3), np.uint8)
        for colour in range(3):
            np.multiply(bands[colour % len(bands)], has_data, out=pixels[..., colour])
        is_flat = not has_data.any() or (has_data.all() and (values.data == values.data[:, :1, :1]).all())
        return Tile(window, Image.fromarray(pixels), float(has_data.mean()), bool(is_flat))

    def check_stretch(self, note: Note) -> None:
        """Call `note` if the stretch may not suit the pixels that have been read."""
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

    def _read(self, **part: Any) -> np.ma.MaskedArray:
        values = np.ma.asarray(self.source.read(self._bands, masked=self._has_mask, **part))
        return np.ma.masked_invalid(values, copy=False) if values.dtype.kind == "f" else values


def is_rgb(source: Any) -> bool:
    """Whether a raster has three colour bands, and no other band except transparency."""
    meanings = [meaning.name for meaning in source.colorinterp]
    if meanings[3:] == ["alpha"]:
        return is_transparency(source.read(4, out_shape=tuple(min(side, _ALPHA_SIDE) for side in source.shape)))
    return source.count == 3 or meanings == ["palette"]


def _visible_bands(meanings: list[str]) -> list[int]:
    if {"red", "green", "blue"} <= set(meanings):
        return [meanings.index(colour) + 1 for colour in ("red", "green", "blue")]
    bands = [band for band, meaning in enumerate(meanings, 1) if meaning != "alpha"]
    if len(bands) not in (1, 3):
        example = "4, 3, 2" if len(bands) > 4 else "3, 2, 1" if len(bands) > 2 else "1"
        raise BadImage(
            f"has {len(bands)} bands, and does not say which are red, green and blue; "
            f"name them with `bands: [{example}]` in the spec, or with --bands {example.replace(' ', '')}"
        )
    return bands
