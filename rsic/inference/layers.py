"""Captioned tiles and shapes as GeoJSON, GeoPackage and GeoParquet, and their place as the cells of a CSV file."""

import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rsic.errors import InputError
from rsic.inference.scenes import Feature, SceneCounts

FORMAT = 1

COLUMNS = {"image": "string", "caption": "string", "score": "double", "query": "string", "confidence": "double"}
COLUMNS |= {"similarity": "double", "unfamiliar": "bool", "reason": "string", "model": "string", "coverage": "double"}
COLUMNS |= {"scene": "string", **dict.fromkeys(("left", "top", "width", "height"), "int64")}
"""The columns that rsic writes, with their types in Arrow."""
LOCATION = ("longitude", "latitude", "WKT")

_GEOMETRY = "geometry"


def geojson_lines(features: Iterable[Feature], model: str, scenes: Sequence[SceneCounts]) -> Iterator[str]:
    """`scenes` are read last, because iterating over `features` fills them in."""
    yield '{"type": "FeatureCollection", "features": ['
    for number, feature in enumerate(features):
        cells = {name: None if _is_not_finite(value) else value for name, value in feature["properties"].items()}
        yield f"{',' * bool(number)}\n{json.dumps(feature | {'properties': cells}, default=as_text)}"
    yield f'\n], "rsic": {json.dumps({"format": FORMAT, "model": model, "scenes": list(map(asdict, scenes))})}}}\n'


def location_cells(geometry: Mapping[str, Any] | None) -> list[Any]:
    """The values of `LOCATION`. QGIS and GDAL read a column called WKT as the geometry."""
    from shapely.geometry import shape

    if not geometry:
        return [None] * len(LOCATION)
    outline = shape(geometry)
    # The centre of a tile that is cut at the antimeridian would be on the other side of the Earth.
    centre = outline.representative_point() if outline.geom_type.startswith("Multi") else outline.centroid
    return [round(centre.x, 7), round(centre.y, 7), outline.wkt]


def as_geoparquet(features: Sequence[Feature], columns: Mapping[str, str], about: Mapping[str, Any]) -> bytes:
    """`columns` has the type of each of rsic's columns. They are written even if there is no feature."""
    import pyarrow.parquet

    table = _table(features, columns, keeps_lists=True)
    # With no "crs", coordinates are WGS84 with longitude first.
    geometry = {"encoding": "WKB", "geometry_types": [], "orientation": "counterclockwise"}
    geo = {"version": "1.1.0", "primary_column": table.column_names[-1], "columns": {table.column_names[-1]: geometry}}
    metadata = {"geo": json.dumps(geo), "rsic": json.dumps({"format": FORMAT, **about})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), buffer := io.BytesIO())
    return buffer.getvalue()


def as_geopackage(features: Sequence[Feature], columns: Mapping[str, str], about: Mapping[str, Any]) -> bytes:
    import pyogrio
    from pyogrio.errors import DataLayerError, FieldError

    table, kinds = _table(features, columns, keeps_lists=False), {(f["geometry"] or {}).get("type") for f in features}
    kinds -= {None}
    # A shape may be in several scenes, so its own `fid` cannot be the key.
    options = {"FID": _unused("fid", table.column_names), "GEOMETRY_NAME": _unused("geom", table.column_names)}
    with TemporaryDirectory() as folder:
        try:
            pyogrio.write_arrow(
                table,
                path := Path(folder, "captions.gpkg"),
                geometry_name=table.column_names[-1],
                geometry_type=kinds.pop() if len(kinds) == 1 else "Unknown",
                crs="EPSG:4326",
                layer_metadata={"rsic": json.dumps({"format": FORMAT, **about})},
                layer_options=options,
            )
        except (DataLayerError, FieldError) as error:
            raise InputError(f"a GeoPackage cannot hold these columns ({error}). Write GeoParquet.") from None
        return path.read_bytes()


def as_text(value: Any) -> str:
    """For a value that a format has no type for."""
    if isinstance(value, list | dict):
        return json.dumps(value, default=as_text, ensure_ascii=False)
    return value.hex() if isinstance(value, bytes) else value.isoformat() if hasattr(value, "isoformat") else str(value)


def _table(features: Sequence[Feature], columns: Mapping[str, str], keeps_lists: bool) -> Any:
    """An Arrow table whose last column is the geometry."""
    import pyarrow
    from shapely.geometry import shape

    def array(name: str) -> Any:
        values = [feature["properties"].get(name) for feature in features]
        try:
            found = pyarrow.array(values, pyarrow.type_for_alias(columns[name]) if name in columns else None)
            is_nested = pyarrow.types.is_nested(found.type)
            if not pyarrow.types.is_null(found.type) and (not is_nested or (keeps_lists and found.type.num_fields)):
                return found
        except (pyarrow.ArrowException, OverflowError, UnicodeError):  # a column of GeoJSON may mix numbers and text
            pass
        return pyarrow.array([None if v is None else as_text(v).encode(errors="replace") for v in values], "string")

    names = list(dict.fromkeys([*(name for feature in features for name in feature["properties"]), *columns]))
    shapes = pyarrow.array([f["geometry"] and shape(f["geometry"]).wkb for f in features], pyarrow.binary())
    return pyarrow.table([*map(array, names), shapes], [*names, _unused(_GEOMETRY, names)])


def _unused(name: str, names: Sequence[str]) -> str:
    return _unused(f"{name}_", names) if name in map(str.casefold, names) else name


def _is_not_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def column_types(has_query: bool, names: Mapping[str, str] | None = None) -> dict[str, str]:
    """`names` has the name of each column beside those of given shapes. A tile has no `image`."""
    left_out = ["image"] * (names is None) + ["score", "query"] * (not has_query)
    return {(names or {}).get(name, name): kind for name, kind in COLUMNS.items() if name not in left_out}
