"""Images that show no ground, in many variants of four kinds. Each is drawn from a seed and, at times, a real image."""

import io
import json
from statistics import fmean

import numpy as np
from PIL import Image

SIDES = (64, 128, 224, 256, 256, 512)


def _enlarged(values, side, how=Image.Resampling.BICUBIC):
    layers = np.atleast_3d(values).astype("float32").transpose(2, 0, 1)
    return np.dstack([Image.fromarray(layer).resize((side, side), how) for layer in layers])


def _unit(field):
    return (field - field.min()) / np.ptp(field)


def _smooth(random, side):
    return _unit(_enlarged(random.random((cells := random.integers(3, 17), cells)), side))


def _fractal(random, side):
    fading = random.uniform(0.4, 0.7)
    return _unit(sum(_enlarged(random.random((2 << n, 2 << n)), side) * fading**n for n in range(1, 7)))


def _cloud(random, field, darkest=(140, 235)):
    low = random.uniform(*darkest)
    tint = random.choice([0, 1]) * np.array([-1, 0, 1]) * random.uniform(-3, 8)
    grain = random.choice([0, 0, 1, 2]) * random.normal(size=field.shape)
    return low + field * (random.uniform(max(low + 20, 220), 255) - low) + tint + grain


def _thick_cloud(random, real):
    field = random.choice([_smooth, _fractal])(random, len(real))
    opacity = ((field - np.quantile(field, random.uniform(0, 0.3))) * random.uniform(5, 40) + 1).clip(0, 1)
    return real + opacity * (_cloud(random, _fractal(random, len(real)), (185, 235)) - real)


def _haze(random, real):
    opacity = random.uniform(0.75, 0.92) + random.choice([0, 0.15]) * (_fractal(random, len(real)) - 0.5)
    return real + opacity * (random.uniform(200, 255) - real)


def _grey_or_coloured(random, side):
    return side, side, random.choice([1, 3])


def _colour(random):
    return [np.zeros(3), np.full(3, 255), np.full(3, random.integers(256)), *random.integers(0, 256, (3, 3))][
        random.integers(6)
    ]


def _specks(random, real, share):
    chosen = random.random((*real.shape[:2], 1)) < share
    return np.where(chosen, 255 * random.integers(0, 2, _grey_or_coloured(random, len(real))), _colour(random))


def _coarse_noise(how):
    def draw(random, real):
        cells = len(real) // random.choice([2, 4, 8, 16] if len(real) > 128 else [2, 4])
        return _enlarged(random.uniform(0, 255, _grey_or_coloured(random, cells)), len(real), how)

    return draw


def _gaussian(random, real, mean, deviation):
    return mean + deviation * random.normal(size=_grey_or_coloured(random, len(real)))


def _remnant(random, real):
    """Where 1% to 15% of the image is left: a strip, a corner or a slanting edge."""
    y, x = np.indices(real.shape[:2])
    distance = np.rot90([x, np.maximum(x, y), x + random.uniform(0.1, 1) * y][random.integers(3)], random.integers(4))
    return (distance <= np.quantile(distance, random.uniform(0.01, 0.15)))[..., None]


KINDS = {
    "cloud": {
        "smooth": lambda random, real: _cloud(random, _smooth(random, len(real))),
        "fractal": lambda random, real: _cloud(random, _fractal(random, len(real))),
        "grey": lambda random, real: _cloud(random, _fractal(random, len(real)), (60, 140)) * random.uniform(0.7, 1),
        "thick, over 70% to 100%": _thick_cloud,
        "haze": _haze,
    },
    "noise": {
        "uniform": lambda random, real: random.uniform(0, 255, _grey_or_coloured(random, len(real))),
        "Gaussian": lambda random, real: _gaussian(random, real, random.uniform(80, 170), random.uniform(15, 70)),
        "faint": lambda random, real: _gaussian(random, real, random.uniform(20, 235, 3), random.uniform(2, 12)),
        "salt and pepper": lambda random, real: _specks(random, real, random.choice([0.1, 0.3, 0.5, 1])),
        "blocky": _coarse_noise(Image.Resampling.NEAREST),
        "enlarged": _coarse_noise(Image.Resampling.BICUBIC),
    },
    "blank": {"one colour": lambda random, real: np.zeros_like(real) + _colour(random)},
    "nearly empty": {
        "black": lambda random, real: np.where(_remnant(random, real), real, 0),
        "white": lambda random, real: np.where(_remnant(random, real), real, 255),
        "another colour": lambda random, real: np.where(_remnant(random, real), real, _colour(random)),
        "transparent": lambda random, real: np.dstack([real, 255 * _remnant(random, real)]),
        "specks": lambda random, real: _specks(random, real, random.uniform(0.001, 0.02)),
    },
}


def spoilt(draw, real, count, seed):
    """Images of several sizes, from some of the `real` files. About half have been saved as JPEG."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        side = int(random.choice(SIDES))
        ground = Image.open(real[random.integers(len(real))]).convert("RGB").resize((side, side))
        pixels = draw(random, np.asarray(ground, float)).round().clip(0, 255).astype("uint8")
        image = Image.fromarray(pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels)
        if image.mode == "RGB" and random.random() < 0.5:
            image.save(file := io.BytesIO(), "JPEG", quality=int(random.integers(60, 96)))
            image = Image.open(file)
        yield image


def files_of(dataset, split):
    images = json.loads((dataset / "dataset.json").read_text())["images"]
    return [dataset / "images" / image["filename"] for image in images if image["split"] == split]


def flagged_shares(captioner, real, count, seed=1000):
    """Of the `real` files, of each kind, and of the `count` images of each variant, of which some are large."""

    def share(images):
        return fmean(record["unfamiliar"] for record in captioner.describe(images))

    shares = {"real": share(real)}
    for kind, variants in KINDS.items():
        found = {
            f"{kind}: {name}": share(spoilt(draw, real, count, [seed, len(shares), number]))
            for number, (name, draw) in enumerate(variants.items())
        }
        shares |= {kind: fmean(found.values())} | found
    return shares
