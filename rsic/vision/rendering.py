"""Which bands become red, green and blue, and how values of more than 8 bits become 0 to 255."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

PERCENTILES = (2, 98)
ANY_TYPE = "any"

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

    @classmethod
    def of(cls, bands: Sequence[int] | None = None, stretch: Sequence[float] | None = None) -> "Rendering":
        return cls(tuple(bands or ()), {ANY_TYPE: (stretch[0], stretch[1])} if stretch else {})

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Rendering":
        stretches = {kind: (low, high) for kind, (low, high) in saved.get("stretches", {}).items()}
        return cls(tuple(saved.get("bands", ())), stretches)

    def as_dict(self) -> dict[str, Any]:
        return {"bands": list(self.bands), "stretches": {kind: list(ends) for kind, ends in self.stretches.items()}}

    def changed(self, bands: Sequence[int] | None, stretch: Sequence[float] | None) -> "Rendering":
        """With what is given in place of its own."""
        return Rendering(
            self.bands if bands is None else tuple(bands), Rendering.of(None, stretch).stretches or self.stretches
        )

    @property
    def key(self) -> list[dict[str, Any]]:
        """What it adds to a key: nothing for plain images."""
        return [self.as_dict()] if self.bands or self.stretches else []

    def stretch_for(self, number_type: str) -> Stretch | None:
        return self.stretches.get(ANY_TYPE) or self.stretches.get(number_type)

    def check_bands(self, count: int) -> None:
        if max(self.bands, default=0) > count:
            raise BadImage(f"has no band {max(self.bands)}, but only {count}; choose other bands")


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
