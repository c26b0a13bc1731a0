"""Datasets of chips that overlap, as people cut them from scenes."""

import csv

import numpy as np
from PIL import Image

from tests.rasters import from_origin, geotiff

SIDE, SHIFT = 48, 16
OFFSETS = [(0, 0), (0, SHIFT), (SHIFT, 0), (SHIFT, SHIFT)]


def ground(seed, side=SIDE + SHIFT):
    """Patches of colour under a fine grain, so that no two places are alike."""
    random = np.random.default_rng(seed)
    patches = Image.fromarray(random.integers(230, size=(side // 4, side // 4, 3), dtype="u1")).resize((side, side))
    return np.asarray(patches).clip(0, 230) + random.integers(20, size=(side, side, 3), dtype="u1")


def write_table(folder, rows):
    with (folder / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
    return folder


def chips(folder, kind, places=20, **columns):
    """Four chips of each place, named `PLACE-CHIP`. Each of `columns` is a function of those two numbers."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for place in range(places):
        for chip, (top, left) in enumerate(OFFSETS):
            # With footprints alone to go by, each chip is of another date.
            pixels = ground([place, chip * (kind in ("footprints", "apart"))])[top : top + SIDE, left : left + SIDE]
            path = folder / f"images/{place}-{chip}.{'png' if kind in ('png', 'turned', 'apart') else 'tif'}"
            if kind == "footprints":
                where = from_origin(500_000 + 100 * place + left / 2, 5_600_000 - top / 2, 0.5, 0.5)
                path.write_bytes(geotiff(pixels, transform=where))
            elif kind == "16 bits":
                path.write_bytes(geotiff(pixels.astype("u2") * 9, crs=None))
            else:
                Image.fromarray(np.rot90(pixels, chip)[::-1] if kind == "turned" else pixels).save(path)
            more = {name: value(place, chip) for name, value in columns.items()}
            rows.append(
                {"image": path.name, "caption": f"a field of kind{place % 5}" + " by a road" * (place % 3), **more}
            )
    return write_table(folder, rows)


def places_in(names):
    return {name.partition("-")[0] for name in names}
