"""Which bands become red, green and blue, and how values of more than 8 bits become 0 to 255."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rsic.errors import InputError

FIRST_PREPROCESSING = "upright by EXIF, RGB, black where there is no data, bilinear resize with no crop"
"""That of rsic 0.1.0. It is part of every features' key. A fix to pixels changes the digests of the affected files."""
PREPROCESSING = f"{FIRST_PREPROCESSING}; rasters as a GIS shows them"
"""What a run and a saved model record, so that they keep the preprocessing that they were trained with."""

PERCENTILES = (2, 98)
ANY_TYPE = "any"
_OPAQUE, _MIN_OPAQUE_SHARE = (255, 65_535), 0.8

Stretch = tuple[float, float]
"""The values that become black and white. All three bands share one stretch, so colours keep their balance."""


OUTSIDE, ON_NODATA = "lies outside every scene", "lies mostly on nodata"
"""Why a shape has no chip."""


class BadImage(Exception):
    """The message completes the sentence that begins with the file's name."""


@dataclass(frozen=True)
class Rendering:
    bands: tuple[int, ...] = ()
    """Three bands, or one for grey, counted from 1. If it is empty, each file's own colour bands are used."""
    stretches: dict[str, Stretch] = field(default_factory=dict)
    """By number type, such as `uint16`. An image of another type is stretched by its own values."""
    reorders_rgb: bool = False
    """Whether three `bands` apply to RGB files too. They do only if all the files are RGB."""
    has_rgb: bool = False
    """Whether some of a dataset's files are RGB. It is used only in keys."""
    scales: dict[str, float] = field(default_factory=dict)
    """By number type, the scale tag of the training images, in whose steps `stretches` counts."""
    as_stored: tuple[str, ...] = ()
    """The number types that are read without `raster_storage`, for a model that 0.1.0 may have trained on them so.

    It enters no key, because an image that it affects has another digest.
    """

    @classmethod
    def of(cls, bands: Sequence[int] | None = None, stretch: Sequence[float] | None = None) -> "Rendering":
        return cls(tuple(bands or ()), {ANY_TYPE: (stretch[0], stretch[1])} if stretch else {})

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Rendering":
        stretches = {kind: (low, high) for kind, (low, high) in saved.get("stretches", {}).items()}
        return cls(
            tuple(saved.get("bands", ())), stretches, saved.get("reorders_rgb", False), scales=saved.get("scales", {})
        )

    def as_dict(self) -> dict[str, Any]:
        stretches = {kind: list(ends) for kind, ends in self.stretches.items()}
        reorders = {"reorders_rgb": True} if self.reorders_rgb else {}
        scales = {"scales": self.scales} if self.scales else {}
        return {"bands": list(self.bands), "stretches": stretches, **reorders, **scales}

    def changed(self, bands: Sequence[int] | None, stretch: Sequence[float] | None) -> "Rendering":
        """A copy with other bands or another stretch. None keeps the present value."""
        changed = replace(self, stretches=Rendering.of(None, stretch).stretches or self.stretches)
        return changed if bands is None else replace(changed, bands=tuple(bands), reorders_rgb=False, has_rgb=False)

    def as_trained(self, preprocessing: str | None, files: Sequence[str] | None = None) -> "Rendering":
        """For a model that recorded this `preprocessing`, or none. `files` are its training images, if known."""
        if preprocessing == PREPROCESSING:
            return self
        if preprocessing not in (FIRST_PREPROCESSING, None):
            raise InputError(f'this model\'s preprocessing, "{preprocessing}", is of a later release. Upgrade rsic.')
        has_tiffs = not files or any(name.lower().endswith((".tif", ".tiff")) for name in files)
        return replace(self, as_stored=(*["uint8"] * has_tiffs, *self.stretches))

    def reads_as_stored(self, number_type: str) -> bool:
        return number_type in self.as_stored or (number_type != "uint8" and ANY_TYPE in self.as_stored)

    @property
    def unstretched(self) -> "Rendering":
        return replace(self, stretches={}, scales={})

    @property
    def spares_rgb(self) -> bool:
        """Whether RGB files keep their colours although `bands` is set."""
        return len(self.bands) == 3 and not self.reorders_rgb

    @property
    def key(self) -> list[dict[str, Any]]:
        """The rendering's part of a stored key. It is empty for plain images."""
        spared = {"RGB files": "as they are"} if self.has_rgb and self.spares_rgb else {}
        return [replace(self, reorders_rgb=False).as_dict() | spared] if self.bands or self.stretches else []

    def check_bands(self, count: int) -> None:
        if max(self.bands, default=0) > count:
            raise BadImage(f"has no band {max(self.bands)}, but only {count}; choose other bands")


def is_transparency(band: NDArray[Any]) -> bool:
    """Whether an alpha band really is transparency. GDAL marks any fourth 8-bit band as alpha, even infrared."""
    shown = band[band != 0]
    return bool(shown.size) and bool(np.mean(np.isin(shown, _OPAQUE)) >= _MIN_OPAQUE_SHARE)


def stretch_of(values: NDArray[Any]) -> Stretch:
    """The two percentiles or, if they are equal as in a nearly flat image, the minimum and the maximum."""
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
