"""Which bands become red, green and blue, and how values of more than 8 bits become 0 to 255."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

PERCENTILES = (2, 98)
ANY_TYPE = "any"
_OPAQUE, _LEAST_OPAQUE_SHARE = (255, 65_535), 0.8

Stretch = tuple[float, float]
"""The values that become black and white. One serves all three bands, so colours keep their balance."""


class BadImage(Exception):
    """The message completes the sentence that begins with the file's name."""


@dataclass(frozen=True)
class Rendering:
    bands: tuple[int, ...] = ()
    """Counted from 1: three, or one for grey. With none, each file says which."""
    stretches: dict[str, Stretch] = field(default_factory=dict)
    """By number type, such as `uint16`. An image of another type is stretched by its own values."""
    reorders_rgb: bool = False
    """Three `bands` are meant for multispectral files, and an RGB file keeps its colours, unless all files were RGB."""
    has_rgb: bool = False
    """Whether some of a dataset's files are RGB. It only enters keys."""

    @classmethod
    def of(cls, bands: Sequence[int] | None = None, stretch: Sequence[float] | None = None) -> "Rendering":
        return cls(tuple(bands or ()), {ANY_TYPE: (stretch[0], stretch[1])} if stretch else {})

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Rendering":
        stretches = {kind: (low, high) for kind, (low, high) in saved.get("stretches", {}).items()}
        return cls(tuple(saved.get("bands", ())), stretches, saved.get("reorders_rgb", False))

    def as_dict(self) -> dict[str, Any]:
        stretches = {kind: list(ends) for kind, ends in self.stretches.items()}
        return {"bands": list(self.bands), "stretches": stretches} | (
            {"reorders_rgb": True} if self.reorders_rgb else {}
        )

    def changed(self, bands: Sequence[int] | None, stretch: Sequence[float] | None) -> "Rendering":
        """With what is given in place of its own."""
        stretches = Rendering.of(None, stretch).stretches or self.stretches
        return replace(self, stretches=stretches) if bands is None else Rendering(tuple(bands), stretches)

    @property
    def unstretched(self) -> "Rendering":
        return replace(self, stretches={})

    @property
    def spares_rgb(self) -> bool:
        return len(self.bands) == 3 and not self.reorders_rgb

    @property
    def key(self) -> list[dict[str, Any]]:
        """What it adds to a key: nothing for plain images."""
        spared = {"RGB files": "as they are"} if self.has_rgb and self.spares_rgb else {}
        return [replace(self, reorders_rgb=False).as_dict() | spared] if self.bands or self.stretches else []

    def stretch_for(self, number_type: str) -> Stretch | None:
        return self.stretches.get(ANY_TYPE) or self.stretches.get(number_type)

    def check_bands(self, count: int) -> None:
        if max(self.bands, default=0) > count:
            raise BadImage(f"has no band {max(self.bands)}, but only {count}; choose other bands")


def is_transparency(band: NDArray[Any]) -> bool:
    """Whether a band that is marked as alpha is one: GDAL marks any fourth 8-bit band so, also one of infrared."""
    shown = band[band != 0]
    return bool(shown.size) and bool(np.mean(np.isin(shown, _OPAQUE)) >= _LEAST_OPAQUE_SHARE)


def stretch_of(values: NDArray[Any]) -> Stretch:
    """Where the percentiles meet, as in a nearly flat image, the least and the greatest value serve."""
    if not values.size:
        return 0.0, 1.0
    low, high = np.percentile(values.astype(np.float64), PERCENTILES)
    low, high = (low, high) if low < high else (values.min(), values.max())
    return (float(low), float(high)) if low < high else (float(low) - 1, float(low) + 1)


def stretched(values: NDArray[Any], stretch: Stretch) -> NDArray[np.uint8]:
    low, high = stretch
    with np.errstate(over="ignore", invalid="ignore"):  # nodata is often NaN or the lowest float
        scaled = values.astype(np.float32)
        scaled -= low
        scaled *= 255 / (high - low)
        return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
