"""Comparing an image's size with the training images: in metres if both are georeferenced, and otherwise in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rsic.vision.extent import SIDES, Extent, TileSize
from rsic.vision.rendering import BadImage

FAR = 3
"""A size or a resolution is far off if it is more than this factor outside the range of the training images."""

_OVERRIDE = "skip this check with --any-scale (any_scale=True in rsic.load)"


UNKNOWN_TILE = TileSize(256, False)
"""The default tile of a model that was saved without its training scale."""


class Span(NamedTuple):
    least: float
    usual: float
    most: float

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Span":
        """The 1st, 50th and 99th percentiles, so that a few outliers do not widen the range."""
        return cls(*(round(value, 6) for value in np.percentile(values, (1, 50, 99), method="nearest").tolist()))


@dataclass(frozen=True)
class Scale:
    side: Span
    """The longer side, in pixels."""
    resolution: Span | None = None
    """Metres per pixel. It and the footprint are known if most of the images are georeferenced."""
    footprint: Span | None = None

    @classmethod
    def of(cls, extents: Sequence[Extent]) -> "Scale":
        side, georeferenced = Span.of([each.side for each in extents]), [each for each in extents if each.steps]
        if 2 * len(georeferenced) < len(extents):
            return cls(side)
        resolutions = [each.resolution for each in georeferenced]
        return cls(side, Span.of(resolutions), Span.of([each.footprint for each in georeferenced]))

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Scale":
        return cls(**{name: Span(**span) for name, span in saved.items()})

    def as_dict(self) -> dict[str, Any]:
        return {name: span._asdict() for name, span in vars(self).items() if span}

    def is_scene(self, extent: Extent) -> bool:
        size, training, _ = self._compared(extent)
        return _is_far(size, training.most)

    def mismatch(self, extent: Extent) -> str | None:
        """Why an image that is captioned in one piece, whatever its scale, is unfamiliar."""
        size, training, _ = self._compared(extent)
        ways = {
            "coarser": self._is_coarse(extent),
            "larger": self.is_scene(extent),
            "smaller": _is_far(training.least, size),
        }
        return next((f"far {way} than the training images" for way, is_far in ways.items() if is_far), None)

    def check_untiled(self, extent: Extent) -> None:
        """Raise BadImage if the image cannot be captioned in one piece."""
        self._check_resolution(extent)
        if self.is_scene(extent):
            side = min(round(self.side.usual), SIDES[-1])
            raise BadImage(
                f"has {extent.width:,} x {extent.height:,} pixels and no georeferencing, and the model was trained on "
                f"images of {self.side.usual:,.0f} pixels a side; caption it by tiles with --tile {side} --csv "
                f"(tile={side} in describe) or, if it shows as much ground as a training image, {_OVERRIDE}"
            )

    def tile_for(self, extent: Extent, requested: TileSize | None, any_scale: bool) -> tuple[int, int]:
        """A tile's width and height, in pixels. By default a tile is as large as a training image."""
        if not any_scale:
            self._check_resolution(extent)
        _, training, unit = self._compared(extent)
        steps = extent.steps if extent.steps and unit == "m" else (1, 1)
        usual = [min(max(round(training.usual / step), SIDES[0]), SIDES[-1]) for step in steps]
        across, down = requested.in_pixels(extent) if requested else usual
        if any_scale:
            return across, down
        tile = Extent(across, down, extent.steps)
        size, within = self._compared(tile)[0], Extent(min(across, extent.width), min(down, extent.height), tile.steps)
        # A user who sets metres knows how much ground a training image covers, even if the model does not.
        trusts_metres = requested and requested.is_in_metres and unit != "m"
        if _is_far(training.least, size) or (self.is_scene(within) and not trusts_metres):
            advice = "use the default tile size" if requested else "resample it with gdalwarp -tr"
            advice = "use a model that was trained at this resolution" if trusts_metres else advice
            raise BadImage(
                f"would have tiles of {size:,.0f} {unit} a side, and the model was trained on images of "
                f"{training.usual:,.0f} {unit}; {advice}, or {_OVERRIDE}"
            )
        return across, down

    def _compared(self, extent: Extent) -> tuple[float, Span, str]:
        """The image's size, the training sizes and their unit. In metres, a coarse image's tiles would be tiny."""
        if extent.footprint and self.footprint and not self._is_coarse(extent):
            return extent.footprint, self.footprint, "m"
        return extent.side, self.side, "pixels"

    def _is_coarse(self, extent: Extent) -> bool:
        return bool(extent.resolution and self.resolution and _is_far(extent.resolution, self.resolution.most))

    def _check_resolution(self, extent: Extent) -> None:
        """A finer image can be downsampled if it covers enough ground. A coarser one lacks the detail."""
        if not (extent.resolution and extent.footprint and self.resolution and self.footprint):
            return
        pixels = f"has pixels of {extent.resolution:.3g} m, and the model was trained on {self.resolution.usual:.3g} m"
        if self._is_coarse(extent):
            raise BadImage(f"{pixels}; use a model that was trained at this resolution, or {_OVERRIDE}")
        if _is_far(self.resolution.least, extent.resolution) and _is_far(self.footprint.least, extent.footprint):
            raise BadImage(
                f"{pixels}; it is {extent.footprint:,.0f} m wide, so use an image of at least "
                f"{self.footprint.usual:,.0f} m, or {_OVERRIDE}"
            )


def _is_far(larger: float, smaller: float) -> bool:
    return round(larger / smaller, 1) > FAR  # a map's metre is never exactly one on the ground
