"""Detecting from pixel statistics that an image shows no ground: it is blank, nearly empty, cloud or noise.

Backbone features cannot detect this: such images are as close to fields and water as those are to each other.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 128
USUAL_SHARE = 0.99
BLANK, EMPTY, CLOUD, NOISE = "blank", "nearly empty", "cloud", "noise"

PixelStatistics = dict[str, float]
"""Statistics of one image, or their thresholds. The higher each is, the less the image looks like ground."""

# Each statistic's reason, and a threshold that real imagery seldom exceeds, chosen on UCM and RSICD training images.
_THRESHOLDS = {
    "one value": (BLANK, 0.0),
    "one colour": (EMPTY, 0.7),
    "colour noise": (NOISE, 0.15),
    "white noise": (NOISE, -0.8),
    "speckle": (NOISE, 18.0),
    "cloud cover": (CLOUD, 0.55),
    "haze": (CLOUD, 110.0),
    "smooth grey field": (CLOUD, 1.0),
    "rough grey field": (NOISE, 1.0),
    "stripes": (NOISE, 0.8),
}
# For a model saved without thresholds. Its training images may be mostly flat ground, or panchromatic.
_CAUTIOUS = {"one colour": 0.82, "smooth grey field": np.inf, "rough grey field": np.inf}

_JPEG_ERROR = 3  # in a flat area
_CYCLES = np.hypot(*np.meshgrid(np.fft.rfftfreq(SIDE, 1 / SIDE), np.fft.fftfreq(SIDE, 1 / SIDE))).round()
_BANDS = [np.flatnonzero(_CYCLES.clip(*ends) == _CYCLES) for ends in ((52, 64), (25, 40), (9, 16), (1, 4))]

Planes = NDArray[np.float32]


def pixel_statistics(image: Image.Image) -> PixelStatistics:
    colours = _planes(image, SIDE, Image.Resampling.BOX)
    grey, darkest = 0.299 * colours[0] + 0.587 * colours[1] + 0.114 * colours[2], colours.min(axis=0)
    blocks, (low, high) = _halved(_halved(colours)), _ends(grey)
    share = _share_of_one_colour(_planes(image, SIDE // 2, Image.Resampling.NEAREST))

    # Noise has the same power at every scale, and ground has more in its large shapes.
    power = np.abs(np.fft.rfft2(grey - grey.mean())).ravel() ** 2 + 1
    finest, _, middle, _ = bands = [power[band] for band in _BANDS]
    fine_slope, *slopes = np.diff(np.log10([band.mean() for band in bands]))
    # Rows of crops make peaks. In noise, this difference is Euler's constant.
    peaks = max(np.log(middle.mean()) - np.log(middle).mean() - np.euler_gamma, 0)

    # Ground's colours vary mostly in brightness, and a little in hue. A grey field has no second axis of colour.
    least, second, most = np.linalg.eigvalsh(np.cov(blocks.reshape(3, -1))).clip(0)
    # The first ratio exceeds 1 for one hue, and the second for no edges. A very smooth field's kurtosis varies more.
    field = float(min(0.8 / (second**0.5 + 0.01), (4.8 if sum(slopes) > 3.8 else 3.4) / _kurtosis(grey)))
    return {
        "one value": float(share == 1 and np.ptp(image.getextrema(), axis=1).max() <= _JPEG_ERROR),
        "one colour": share,
        "colour noise": float(least / (most + 1)),
        "white noise": float(-np.abs(slopes).sum() - peaks),
        "speckle": float(np.median(finest) ** 0.5 / SIDE) if fine_slope < 0.2 else 0.0,
        "cloud cover": _cloud_cover(grey, blocks, colours.max(axis=0) - darkest),
        "haze": _ends(darkest)[0] - (high - low) / 2,
        "smooth grey field": field if sum(slopes) > 2.5 else 0.0,
        "rough grey field": field,
        "stripes": max(_share_of_stripes(grey), _share_of_stripes(grey.T)),
    }


def limits_for(training: Sequence[PixelStatistics]) -> PixelStatistics:
    """Thresholds that accept what is usual in training, such as snow or open water. A blank image is never accepted."""
    return {
        name: max(limit, float(np.quantile([statistics[name] for statistics in training], USUAL_SHARE)))
        for name, (reason, limit) in _THRESHOLDS.items()
        if training and reason != BLANK
    }


def unfamiliar_reason(statistics: PixelStatistics, limits: Mapping[str, float]) -> str | None:
    """The reason of the first statistic above its threshold. `limits` is empty if the model was saved without any."""
    for name, (reason, limit) in _THRESHOLDS.items():
        if statistics[name] > (limits or _CAUTIOUS).get(name, limit):
            return reason
    return None


def _planes(image: Image.Image, side: int, how: Image.Resampling) -> Planes:
    """[3, side, side]"""
    return np.array([np.asarray(band) for band in image.resize((side, side), how).split()], np.float32)


def _halved(values: Planes) -> Planes:
    rows = values[..., ::2, :] + values[..., 1::2, :]
    return np.divide(rows[..., ::2] + rows[..., 1::2], 4)


def _ends(values: Planes) -> tuple[float, float]:
    """The 2nd and 98th percentiles."""
    ordered = np.sort(values[::2, ::2], axis=None)
    return float(ordered[len(ordered) // 50]), float(ordered[-len(ordered) // 50])


def _share_of_one_colour(colours: Planes) -> float:
    """The colour of most pixels is also their median."""
    median = np.median(colours[:, ::4, ::4], axis=(1, 2), keepdims=True)
    return float(np.mean(np.abs(colours - median).max(axis=0) <= _JPEG_ERROR))


def _cloud_cover(grey: Planes, blocks: Planes, saturation: Planes) -> float:
    """The share of the blocks that are white, or are light grey and even in brightness or in hue. Concrete is not."""
    half, hues = _halved(grey), blocks - blocks.mean(axis=0)
    roughness = _halved(np.abs(4 * half - sum(np.roll(half, by, axis) for by in (1, -1) for axis in (0, 1))))
    mottling = sum(np.abs(hues - np.roll(hues, 1, axis)).sum(axis=0) for axis in (1, 2))
    is_light, is_white = (
        _halved(_halved(((saturation < 30) & (grey > least)).astype(np.float32))) == 1 for least in (150, 205)
    )
    return float(np.mean(is_white | (is_light & ((roughness < 8) | (mottling < 1.5)))))


def _share_of_stripes(grey: Planes) -> float:
    """The share of the change between rows that is constant along the row. Rows of crops are never so straight."""
    steps = np.diff(grey, axis=0)
    return float(np.mean(steps.mean(axis=1) ** 2) / (np.mean(steps**2) + 1))


def _kurtosis(grey: Planes) -> float:
    """The kurtosis of differences between distant pixels. It is 3 for a Gaussian field, and edges raise it."""
    lag = SIDE // 16
    squares = np.concatenate([(each[lag:] - each[:-lag]).ravel() for each in (grey, grey.T)]) ** 2
    return float((np.mean(squares**2) + 1e-6) / (squares.mean() ** 2 + 1e-6))
