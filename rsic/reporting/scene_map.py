"""`rsic caption --map`: one offline page with each scene, and its tiles coloured by their score."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rsic.errors import InputError
from rsic.inference.query import best
from rsic.inference.reader import Record
from rsic.inference.scenes import Captioned, SceneCaptioner
from rsic.inference.sources import Source
from rsic.reporting.formatting import printable
from rsic.reporting.templating import environment_with
from rsic.vision.rasters import Raster
from rsic.vision.scenes import pixel_metres

MOST_SCENES, MOST_TILES = 50, 100_000
PICTURE_SIDE = 2_048
LISTED = 10
"""How many of the best matches are numbered without --top."""

# From 0 to 1: red, green, blue and opacity. Low scores leave the ground visible.
_SCALE = np.array([(255, 255, 255, 0), (255, 214, 10, 0.35), (255, 122, 0, 0.45), (230, 0, 90, 0.55)])


@dataclass(frozen=True)
class Mark:
    record: Record
    name: str
    path: str
    """SVG, in the picture's pixels."""
    centre: tuple[float, float]
    rank: int | None


@dataclass(frozen=True)
class Panel:
    scene: str
    jpeg: str
    width: float
    height: float
    metres: float
    """The scene's width on the ground."""
    marks: list[Mark]


def check_map_size(scenes: int, tiles: int) -> None:
    if scenes > MOST_SCENES or tiles > MOST_TILES:
        raise InputError(
            f"--map shows up to {MOST_SCENES} scenes and {MOST_TILES:,} tiles. Caption fewer, or open a GeoPackage "
            "from -o FILE.gpkg in QGIS."
        )


def map_page(work: SceneCaptioner, scenes: Sequence[tuple[Source, list[Captioned]]], top: int | None) -> str:
    every = [each for _, found in scenes for each in found]
    leaders = best(every, top or LISTED, lambda each: each.record["score"]) if work.query else ()
    ranks = {id(each): rank for rank, each in enumerate(leaders, 1)}
    panels = [_panel(work, scene, found, ranks) for scene, found in scenes if found]
    template = environment_with("map.js").get_template("map.html")
    page = template.render(
        model=work.captioner.saved.name,
        query=work.query,
        measure="score" if work.query else "confidence",
        unit="shape" if work.shapes else "tile",
        panels=panels,
        leaders=sorted((mark for panel in panels for mark in panel.marks if mark.rank), key=lambda m: m.rank or 0),
        colour=_colour,
    )
    return printable(page)


def _panel(work: SceneCaptioner, scene: Source, found: list[Captioned], ranks: dict[int, int]) -> Panel:
    with scene.opened() as source, Raster(source, work.captioner.saved.rendering) as raster:
        picture, turn = raster.overview(PICTURE_SIDE), raster.storage.turn
        size, steps = np.array([source.width, source.height]), np.array(pixel_metres(source))
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    factor, order = steps * 1000 / (size * steps).max(), slice(None, None, -1 if turn.transposes else 1)

    def upright(points: Any) -> Any:
        """From stored pixels to the page, which is north-up and true to the ground."""
        return (np.where((turn.flips_columns, turn.flips_rows), size - points, points) * factor)[:, order]

    def mark(each: Captioned) -> Mark:
        rings = [upright(ring) for ring in _rings(each)]
        path = "".join("M" + " ".join(f"{x:.2f},{y:.2f}" for x, y in ring) + "Z" for ring in rings)
        name = work.shapes.names[each.shape] if work.shapes and each.shape is not None else ""
        return Mark(
            each.record, name, path, tuple(rings[0].min(axis=0) / 2 + rings[0].max(axis=0) / 2), ranks.get(id(each))
        )

    width, height = (size * factor)[order]
    jpeg = base64.b64encode(file.getvalue()).decode()
    return Panel(scene.label, jpeg, width, height, (size * steps)[order][0], list(map(mark, found)))


def _rings(each: Captioned) -> list[Any]:
    """A polygon's own outline, or else the window that was captioned."""
    parts = getattr(each.outline, "geoms", [each.outline])
    if rings := [ring for part in parts if hasattr(part, "exterior") for ring in (part.exterior, *part.interiors)]:
        return [np.array(ring.coords) for ring in rings]
    left, top, width, height = (each.record[key] for key in ("left", "top", "width", "height"))
    return [np.array([(0, 0), (width, 0), (width, height), (0, height)]) + np.array([left, top])]


def _colour(value: float) -> str:
    *colour, opacity = (np.interp(value, np.linspace(0, 1, len(_SCALE)), column) for column in _SCALE.T)
    return "#{:02x}{:02x}{:02x}{:02x}".format(*map(round, [*colour, 255 * opacity]))
