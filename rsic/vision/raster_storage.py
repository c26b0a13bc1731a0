"""How a raster's stored values differ from the picture that a GIS or a viewer shows. GDAL returns them as stored."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import MaskFlags
from rasterio.windows import Window

from rsic.vision.metadata import UPRIGHT, Turn

# No sensor measures these, nor a float of this size.
_FILLS, _HUGE = (-9_999, -32_767, -32_768, -99_999, -(2**31) + 1, -(2**31)), 1e30
_LEAST_RUN, _LEAST_RUN_SHARE = 4, 0.02


@dataclass(frozen=True)
class Storage:
    pages: tuple[str, ...] = ()
    """GDAL's name for each page, if the pages are the bands."""
    bits: int | None = None
    """The bit depth, if it is under 8."""
    is_inverted: bool = False
    """The lowest value is white: TIFF's MINISWHITE."""
    units: tuple[tuple[float, float], ...] = ()
    """Each band's scale and offset, if the file has any."""
    fill: float | None = None
    """A value that marks the area outside the image, although no tag says so."""
    turn: Turn = UPRIGHT

    @classmethod
    def of(cls, source: Any, turn: Turn = UPRIGHT) -> "Storage":
        """`turn` comes from the orientation tag, which counts only if the file has no place on a map."""
        if source.crs and not source.transform.is_identity:
            turn = Turn.of_map(source.transform)
        if source.colorinterp[0].name == "palette":
            return cls(turn=turn)
        is_inverted = source.get_tag_item("MINISWHITE", "IMAGE_STRUCTURE") == "YES"
        bits, pages = int(source.get_tag_item("NBITS", "IMAGE_STRUCTURE", 1) or 8), pages_of(source)
        fill = None if is_inverted else _fill_at_border(source)
        return cls(pages, bits if bits < 8 else None, is_inverted, _units(source), fill, turn)

    def shown(self, values: NDArray[Any], depth: int) -> NDArray[Any]:
        """From black to white, and with 8 bits at least."""
        if self.is_inverted:
            values = {"u": 2**depth - 1, "i": -1, "f": 1}[values.dtype.kind] - values
        return values if not self.bits else (values * (255 / (2**self.bits - 1))).round().astype(np.uint8)


AS_STORED = Storage()


def pages_of(source: Any) -> tuple[str, ...]:
    """Pages are bands if each has one band of the same size. Otherwise a viewer shows the first page."""
    pages = source.tags(ns="SUBDATASETS") if source.count == 1 else {}
    shape = f"({source.width}P x {source.height}L x 1B)"
    numbers = range(1, len(pages) // 2 + 1)
    alike = tuple(pages[f"SUBDATASET_{n}_NAME"] for n in numbers if pages[f"SUBDATASET_{n}_DESC"].endswith(shape))
    return alike if len(alike) > 1 else ()


def is_usual_fill(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """None if there is no such value, which two reductions show in most rasters."""
    if values.dtype.kind == "u" or values.itemsize < 2 or not values.size:
        return None
    if np.fmin.reduce(values, axis=None) > _FILLS[0] and np.fmax.reduce(values, axis=None) < _HUGE:
        return None
    return np.isin(values, _FILLS) | (np.abs(values) >= _HUGE)


def _units(source: Any) -> tuple[tuple[float, float], ...]:
    """An 8-bit picture with only a scale looks the same without it."""
    tags = zip(source.scales, source.offsets, strict=True)
    units = tuple(unit if 1e-20 < abs(unit[0]) < 1e20 and math.isfinite(unit[1]) else (1.0, 0.0) for unit in tags)
    matters = any(offset or (scale != 1 and source.dtypes[0] != "uint8") for scale, offset in units)
    return units if matters else ()


def _fill_at_border(source: Any) -> float | None:
    """Zero, or the type's maximum, if it runs inward from an edge. Three rows are read, so a large scene is cheap."""
    kind = np.dtype(source.dtypes[0])
    if kind.itemsize < 2 or MaskFlags.all_valid not in source.mask_flag_enums[0]:
        return None
    bands, run = list(range(1, min(source.count, 3) + 1)), max(_LEAST_RUN, int(_LEAST_RUN_SHARE * source.width))
    lines = (source.read(bands, window=Window(0, top, source.width, 1)) for top in _three_rows(source.height))
    rows = np.concatenate(list(lines), axis=1)
    for value in (0, *([] if kind.kind == "f" else [np.iinfo(kind).max])):
        is_value = (rows == value).all(axis=0)
        rest = rows[:, ~is_value]
        # A mask of classes is mostly zero. A bright photograph reaches the maximum, but comes close to it too.
        is_picture = len(np.unique(rest)) > _LEAST_RUN and (not value or np.percentile(rest, 98) < value * 0.9)
        if is_picture and (is_value[:, :run].all(axis=1) | is_value[:, -run:].all(axis=1)).any():
            return value
    return None


def _three_rows(height: int) -> list[int]:
    return sorted({0, height // 2, height - 1})
