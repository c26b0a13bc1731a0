"""Captioned shapes as a dataset: the rows of a layer that have one geometry are the captions of one image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rsic.data.caption_file import CaptionFile, Row, plain_name, value_in
from rsic.data.dataset import SCENE, CaptionedImage, Shape
from rsic.data.file_names import TILE_COLUMNS, image_file, is_image, is_tiff_name
from rsic.data.formats.columns import FILES, IDS, SAMPLE_ROWS, find, named, names_in
from rsic.data.formats.table import image_named, read_rows
from rsic.data.formats.vectors import Layer
from rsic.errors import count, some

_NAME, _ID = "name of the shape", "id of the shape"
_CUT_DESCRIPTION = "descriptio"  # a shapefile keeps ten letters of a column's name
_LONGEST_DBF_TEXT = 254


def names_whole_images(rows: Sequence[Row], file: CaptionFile) -> bool:
    """Whether the rows hold images, or name images that cannot be scenes. Their geometry then only locates them."""
    given = [plain_name(name) for name in file.columns.get("image", ())] or FILES
    records = (cells for _, cells in rows[:SAMPLE_ROWS] if isinstance(cells, dict))
    for key, cell in ((key, cells[key]) for cells in records for key in cells if plain_name(key) in given):
        if isinstance(cell, dict | bytes):
            return True
        if is_image(str(cell)) and not is_tiff_name(str(cell)):
            file.note(f'"{key}" names image files, so the geometry is not used. To cut chips from scenes, rename it.')
            return True
    return False


def read_shapes(layer: Layer, file: CaptionFile) -> list[CaptionedImage]:
    columns = names_in(layer.rows)
    scene = next(iter(find(file, columns, "image")), None) or _scene_column(layer.rows, columns)
    for (place, cells), geometry in zip(layer.rows, layer.geometries, strict=True):
        if geometry is None and any(value not in (None, "") for key, value in cells.items() if key != "fid"):
            file.problems.add(place, "it has no geometry. Draw its shape, or remove the row.")
        if file.name.lower().endswith(".shp") and any(_is_cut(value) for value in cells.values()):
            file.problems.add(place, "a text has the most that a shapefile holds, so it is cut off. Use a GeoPackage.")
    file.problems.raise_if_any(file.address)

    scenes = [value_in(cells, scene) for _, cells in layer.rows]
    named_rows = zip(shape_names(layer, scenes, file.columns.get("id", ())), layer.rows, strict=True)
    rows = [(place, cells | {_NAME: name, _ID: identity}) for (name, identity), (place, cells) in named_rows]
    shapes = {cells[_NAME]: Shape(*pair) for (_, cells), *pair in zip(rows, layer.geometries, scenes, strict=True)}
    if cut := [] if "caption" in file.columns else named(columns, _CUT_DESCRIPTION):
        rows = [(place, {"description" if key == cut[0] else key: v for key, v in c.items()}) for place, c in rows]
    file.columns = {"id": [_ID], **file.columns, "image": [_NAME]}
    file.hidden = (_NAME, _ID)
    if plain_name(file.split_by or "") == SCENE and not named(columns, SCENE):
        file.split_by = None  # `with_chips` takes it from the scene that each shape lies in
    images = read_rows([row for row, geometry in zip(rows, layer.geometries, strict=True) if geometry], file)
    if unlabelled := [image.file for image in images if not image.captions]:  # a layer is captioned bit by bit
        file.note(f"left out {count(len(unlabelled), 'shape')} with no caption: {some(unlabelled, 3)}.")
    return [replace(image, shape=shapes[image.file]) for image in images if image.captions]


def shape_names(layer: Layer, scenes: Sequence[str] = (), given: Sequence[str] = ()) -> list[tuple[str, Any]]:
    """Each row's name and id. They come from a column with one value for each shape, or else from its first row."""
    import shapely

    outlines = shapely.to_wkb(shapely.normalize(layer.geometries)).tolist() if layer.rows else []
    keys = [(each or row, scenes[row] if scenes else "") for row, each in enumerate(outlines)]
    columns, distinct = names_in(layer.rows), len(set(keys))
    tiles = [SCENE] * (set(columns) >= TILE_COLUMNS)
    for column in [c for each in (*given, *IDS, *FILES, "id", "name") for c in named(columns, each)] + tiles:
        values = [_name_in(cells, column) for _, cells in layer.rows]
        if all(values) and len(set(values)) == distinct == len(set(zip(values, keys, strict=True))):
            is_a_name = plain_name(column) in (*FILES, SCENE)
            return [(value if is_a_name else f"shape {value}", value) for value in values]
    first: dict[object, int] = {}
    return [(f"feature {first.setdefault(key, number)}", first[key]) for number, key in enumerate(keys, 1)]


def _name_in(cells: dict[str, Any], column: str) -> str:
    value = value_in(cells, column)
    return image_file(str(image_named(cells, SCENE)) if value and column == SCENE else value)


def _scene_column(rows: Sequence[Row], columns: Sequence[str]) -> str | None:
    for column in (c for each in (SCENE, *FILES) for c in named(columns, each)):
        if any(is_tiff_name(value_in(cells, column)) for _, cells in rows[:SAMPLE_ROWS]):
            return column
    return next(iter(named(columns, SCENE)), None)


def _is_cut(value: object) -> bool:
    """A letter of several bytes is not cut in half."""
    return isinstance(value, str) and _LONGEST_DBF_TEXT - 3 * (not value.isascii()) <= len(value.encode())
