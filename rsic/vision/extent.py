"""The size of an image or a tile, in pixels and on the ground."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image

from rsic.errors import InputError
from rsic.vision.images import TIFF_MARKS
from rsic.vision.rendering import BadImage

SIDES = range(8, 4_096 + 1)
"""The allowed sides of a tile, in pixels."""

_METRES = {"m": 1, "km": 1000}


class Extent(NamedTuple):
    width: int
    height: int
    steps: tuple[float, float] | None = None
    """A pixel's metres on the ground, across and down, if the image is georeferenced."""

    @classmethod
    def of(cls, data: bytes, image: Image.Image) -> "Extent":
        if data.startswith(TIFF_MARKS):
            from rsic.vision.gdal_files import opened_source  # imports GDAL
            from rsic.vision.scenes import extent_of

            with suppress(BadImage), opened_source(data) as source:
                return extent if (extent := extent_of(source)).steps else cls(*image.size)
        return cls(*image.size)

    @property
    def side(self) -> int:
        return max(self.width, self.height)

    @property
    def resolution(self) -> float | None:
        return self.steps and math.sqrt(math.prod(self.steps))

    @property
    def footprint(self) -> float | None:
        """The longer side, in metres."""
        return self.steps and max(self.width * self.steps[0], self.height * self.steps[1])


@dataclass(frozen=True)
class TileSize:
    side: float
    is_in_metres: bool

    @classmethod
    def of(cls, given: str | int, name: str = "the tile size") -> "TileSize":
        text = str(given).strip().lower()
        if metres := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(k?m)", text):
            return cls(float(metres[1]) * _METRES[metres[2]], True)
        if (pixels := re.fullmatch(r"(\d{1,9}) *(?:px)?", text)) and int(pixels[1]) in SIDES:
            return cls(int(pixels[1]), False)
        raise InputError(
            f'{name} is "{given}". Write {SIDES[0]} to {SIDES[-1]:,} pixels, such as 256, or metres, such as 150m.'
        )

    def __str__(self) -> str:
        return f"{self.side:.2f}".rstrip("0").rstrip(".") + "m" * self.is_in_metres

    def in_pixels(self, extent: Extent) -> tuple[int, int]:
        if not self.is_in_metres:
            return int(self.side), int(self.side)
        if not (steps := extent.steps):
            raise BadImage("has no georeferencing inside it, so metres cannot be measured; set --tile in pixels")
        across, down = (round(self.side / step) for step in steps)
        if across not in SIDES or down not in SIDES:
            raise BadImage(
                f"has pixels of {max(steps):.3g} m, so {self.side:g} m are {min(across, down):,} pixels; "
                f"choose a tile of {math.ceil(SIDES[0] * max(steps)):,}m to {int(SIDES[-1] * min(steps)):,}m"
            )
        return across, down


class ChipSizes(NamedTuple):
    least: TileSize | None = None
    """The least side of the chip of a polygon or a line."""
    point: TileSize = TileSize(256, False)
