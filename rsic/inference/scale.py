"""How large an image is beside the training images: on the ground where both are georeferenced, or else in pixels."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from rsic.errors import InputError
from rsic.vision.images import TIFF_MARKS
from rsic.vision.rendering import BadImage

SIDES = range(8, 4_096 + 1)
"""Of a tile, in pixels."""
FAR = 3
"""A size or a resolution is far off if it is more than this many times beyond the range of the training images."""

_METRES = {"m": 1, "km": 1000}
_INSIST = "insist with --any-scale (any_scale=True in rsic.load)"


class Extent(NamedTuple):
    width: int
    height: int
    steps: tuple[float, float] | None = None
    """A pixel's metres on the ground, across and down, if the image is georeferenced."""

    @classmethod
    def of(cls, data: bytes, image: Image.Image) -> "Extent":
        """From a file, and what it decodes to."""
        if not data.startswith(TIFF_MARKS):
            return cls(*image.size)
        from rsic.inference.tiles import steps_in  # imports GDAL

        return cls(*image.size, steps_in(data))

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
    def of(cls, given: str | int) -> "TileSize":
        text = str(given).strip().lower()
        if metres := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *(k?m)", text):
            return cls(float(metres[1]) * _METRES[metres[2]], True)
        if (pixels := re.fullmatch(r"(\d{1,9}) *(?:px)?", text)) and int(pixels[1]) in SIDES:
            return cls(int(pixels[1]), False)
        raise InputError(
            f'the tile size is "{given}". Give {SIDES[0]} to {SIDES[-1]:,} pixels, as 256, or metres, as 150m.'
        )

    def in_pixels(self, extent: Extent) -> tuple[int, int]:
        """Across and down."""
        if not self.is_in_metres:
            return int(self.side), int(self.side)
        if not (steps := extent.steps):
            raise BadImage("has no georeferencing inside it, so metres cannot be measured; give the tile in pixels")
        across, down = (round(self.side / step) for step in steps)
        if across not in SIDES or down not in SIDES:
            raise BadImage(
                f"has pixels of {max(steps):.3g} m, so {self.side:g} m are {min(across, down):,} of them; "
                f"give a tile of {math.ceil(SIDES[0] * max(steps)):,}m to {int(SIDES[-1] * min(steps)):,}m"
            )
        return across, down


UNKNOWN_TILE = TileSize(256, False)
"""The default of a model that knows no scale."""


class Span(NamedTuple):
    least: float
    usual: float
    most: float

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Span":
        """A stray image in a hundred does not widen it."""
        return cls(*(round(value, 6) for value in np.percentile(values, (1, 50, 99), method="nearest").tolist()))


@dataclass(frozen=True)
class Scale:
    """Of the training images."""

    side: Span
    """The longer one, in pixels."""
    resolution: Span | None = None
    """A pixel's metres. It and the footprint are known if most of the images are georeferenced."""
    footprint: Span | None = None

    @classmethod
    def of(cls, extents: Sequence[Extent]) -> "Scale":
        side, placed = Span.of([each.side for each in extents]), [each for each in extents if each.steps]
        if 2 * len(placed) < len(extents):
            return cls(side)
        return cls(side, Span.of([each.resolution for each in placed]), Span.of([each.footprint for each in placed]))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Scale":
        return cls(**{name: Span(**span) for name, span in saved.items()})

    def as_dict(self) -> dict[str, Any]:
        return {name: span._asdict() for name, span in vars(self).items() if span}

    def is_scene(self, extent: Extent) -> bool:
        """Whether it is much larger than a training image."""
        size, training, _ = self._compared(extent)
        return _is_far(size, training.most)

    def check_whole(self, extent: Extent) -> None:
        """Refuse an image that cannot be captioned as it is."""
        self._check_resolution(extent)
        if self.is_scene(extent):
            side = min(round(self.side.usual), SIDES[-1])
            raise BadImage(
                f"has {extent.width:,} x {extent.height:,} pixels and no georeferencing, and the model was trained on "
                f"images of {self.side.usual:,.0f} pixels a side; caption it by tiles with --tile {side} --csv "
                f"(tile={side} in describe) or, if it shows as much ground as a training image, {_INSIST}"
            )

    def tile_for(self, extent: Extent, asked: TileSize | None, any_scale: bool) -> tuple[int, int]:
        """Across and down, in pixels. By default a tile is as large as a training image."""
        if not any_scale:
            self._check_resolution(extent)
        _, training, unit = self._compared(extent)
        steps = extent.steps if extent.steps and unit == "m" else (1, 1)
        usual = [min(max(round(training.usual / step), SIDES[0]), SIDES[-1]) for step in steps]
        across, down = asked.in_pixels(extent) if asked else usual
        if any_scale:
            return across, down
        tile = Extent(across, down, extent.steps)
        size, within = self._compared(tile)[0], Extent(min(across, extent.width), min(down, extent.height), tile.steps)
        # Whoever gives metres knows the training images' ground, even if the model does not.
        is_told_ground = asked and asked.is_in_metres and unit != "m"
        if _is_far(training.least, size) or (self.is_scene(within) and not is_told_ground):
            advice = "leave the tile's size to the model" if asked else "resample it, as gdalwarp -tr does"
            advice = "use a model that was trained on pixels as coarse" if is_told_ground else advice
            raise BadImage(
                f"would have tiles of {size:,.0f} {unit} a side, and the model was trained on images of "
                f"{training.usual:,.0f} {unit}; {advice}, or {_INSIST}"
            )
        return across, down

    def _compared(self, extent: Extent) -> tuple[float, Span, str]:
        """Its size, that of the training images, and their unit. Coarse pixels would make tiles of a few pixels."""
        if extent.footprint and self.footprint and not self._is_coarse(extent):
            return extent.footprint, self.footprint, "m"
        return extent.side, self.side, "pixels"

    def _is_coarse(self, extent: Extent) -> bool:
        return bool(extent.resolution and self.resolution and _is_far(extent.resolution, self.resolution.most))

    def _check_resolution(self, extent: Extent) -> None:
        """Finer pixels are resampled down at no loss, if they cover enough ground. Coarser ones lack the detail."""
        if not (extent.resolution and extent.footprint and self.resolution and self.footprint):
            return
        pixels = f"has pixels of {extent.resolution:.3g} m, and the model was trained on {self.resolution.usual:.3g} m"
        if self._is_coarse(extent):
            raise BadImage(f"{pixels}; use a model that was trained at this resolution, or {_INSIST}")
        if _is_far(self.resolution.least, extent.resolution) and _is_far(self.footprint.least, extent.footprint):
            raise BadImage(
                f"{pixels}; it is {extent.footprint:,.0f} m wide, so give an image of at least "
                f"{self.footprint.usual:,.0f} m, or {_INSIST}"
            )


def _is_far(larger: float, smaller: float) -> bool:
    return round(larger / smaller, 1) > FAR  # a map's metre is never exactly one on the ground
