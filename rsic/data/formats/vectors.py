"""Vector files: GeoJSON, GeoPackage, shapefiles and GeoParquet. Each feature is a row with a geometry."""

import json
import posixpath
import re
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.formats.parquet import geo_metadata, parquet_rows
from rsic.data.text_file import check_size, reading
from rsic.errors import InputError, describe, some

WGS84 = "OGC:CRS84"
"""Longitude first."""
GEOJSON = (".geojson", ".geojsonl", ".geojsons")
GDAL_FILES = (".gpkg", ".shp")
VECTORS = (*GEOJSON, *GDAL_FILES, ".geoparquet")

# GDAL chooses its driver by the contents, and some drivers follow addresses within a file.
_MARKS = {".gpkg": (b"SQLite format 3\0", "a GeoPackage"), ".shp": (b"\0\0\x27\x0a", "a shapefile")}
_CRS_NAME = re.compile(r"(?:urn:ogc:def:crs:)?(EPSG|ESRI|OGC):+(?:[\d.]+:)?(\w+)", re.IGNORECASE)
_DBF_CODE_PAGE = 29
_SET_CRS = "Set it in QGIS, or with ogr2ogr -a_srs EPSG:CODE."


@dataclass(frozen=True)
class Layer:
    rows: list[Row]
    geometries: Sequence[Any]
    """For each row, a shapely geometry in WGS84, or None if the row has none."""

    @classmethod
    def of(cls, file: CaptionFile, rows: list[Row], geometries: Sequence[Any], crs: Any) -> "Layer":
        import geopandas
        import numpy as np
        import shapely

        shapes = geopandas.GeoSeries(shapely.force_2d(np.array(geometries, object)), crs=crs)
        if not (shapes.crs and shapes.crs.geodetic_crs) or shapes.crs.name.lower().startswith("undefined"):
            raise InputError(f"{file.address} has no coordinate reference system (CRS). {_SET_CRS}")
        try:
            located = np.array(shapes.to_crs(WGS84), object)
        except RuntimeError as error:
            raise InputError(f"{file.address} has a CRS that is not on the Earth. {_SET_CRS}") from error
        located[shapely.is_empty(located)] = None
        points, owners = shapely.get_coordinates(located, return_index=True)
        for row in np.unique(owners[~(np.abs(points) <= (360, 90)).all(axis=1)]).tolist():
            file.problems.add(
                rows[row][0],
                f"its coordinates are not possible in the file's CRS, {shapes.crs.name}. Longitude comes first. "
                f"If the CRS is another one: {_SET_CRS}",
            )
        file.problems.raise_if_any(file.address)
        return cls(rows, located.tolist())


def features_in(document: Any) -> list[Any] | None:
    """The features of a GeoJSON collection, of a single feature, or of a feature on each line."""
    if isinstance(document, dict) and document.get("type") == "FeatureCollection":
        return features if isinstance(features := document.get("features"), list) else None
    items = document if isinstance(document, list) else [document]
    return items if items and isinstance(items[0], dict) and items[0].get("type") == "Feature" else None


def geojson_rows(features: list[Any]) -> list[Row]:
    """A feature's own id becomes a column, unless one has that name."""
    rows: list[Row] = []
    for number, feature in enumerate(features, 1):
        cells = (feature.get("properties") or {}) if isinstance(feature, dict) else None
        has_own_id = isinstance(cells, dict) and "id" in feature and "id" not in map(str.lower, cells)
        rows.append((f"feature {number}", {"id": feature["id"], **(cells or {})} if has_own_id else cells))
    return rows


def geojson_layer(document: Any, file: CaptionFile) -> Layer:
    """rsic parses the JSON itself, because GDAL would download a CRS that the file links to."""
    import shapely

    def geometry_of(feature: Any) -> Any:
        if not isinstance(feature, dict) or not isinstance(feature.get("properties") or {}, dict):
            raise ValueError('this is not a feature. Write {"type": "Feature", "geometry": ..., "properties": {...}}.')
        try:
            return shapely.from_geojson(json.dumps(feature["geometry"])) if feature.get("geometry") else None
        except shapely.errors.ShapelyError:
            raise ValueError(
                "the geometry is not valid. Write its coordinates as numbers, and close each ring."
            ) from None

    rows = geojson_rows(features := features_in(document) or [])
    pairs = zip(rows, features, strict=True)
    geometries = [found for (place, _), each in pairs for found in file.problems.read(place, geometry_of, each)]
    file.problems.raise_if_any(file.address)
    return Layer.of(file, rows, geometries, _geojson_crs(document, file))


def _geojson_crs(document: Any, file: CaptionFile) -> Any:
    import pyproj

    if not (member := document.get("crs") if isinstance(document, dict) else None):
        return WGS84
    named = _CRS_NAME.search(json.dumps(member))
    try:
        return pyproj.CRS.from_authority(*map(str.upper, named.groups() if named else ("none", "none")))
    except pyproj.exceptions.CRSError:
        raise InputError(f'{file.address}: its "crs" names no known EPSG code. {_SET_CRS}') from None


def geoparquet_layer(file: CaptionFile) -> Layer:
    import geopandas

    rows = [(place.replace("row", "feature"), cells) for place, cells in parquet_rows(file)]
    try:
        with reading(file.files, file.name), file.files.open(file.name) as source:
            shapes = geopandas.read_parquet(source, columns=[geo_metadata(file)["primary_column"]]).geometry
    except (ValueError, LookupError, RuntimeError) as error:
        raise InputError(f"{file.address} is not valid GeoParquet ({describe(error)}). Export it again.") from None
    return Layer.of(file, rows, list(shapes), shapes.crs)


def gdal_layer(file: CaptionFile) -> Layer:
    """A GeoPackage or a shapefile."""
    import pyogrio
    import shapely
    from pyogrio.errors import DataLayerError, DataSourceError

    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = _copied(file, Path(folder))
        try:
            layers = [name for name, kind in pyogrio.list_layers(path) if kind]
            if len(layers) != 1:
                raise InputError(
                    f"{file.address} has {f'the layers {some(layers)}' if layers else 'no layer of shapes'}, and rsic "
                    "reads a file with one. Export the layer from QGIS, or with ogr2ogr NEW.gpkg FILE LAYER."
                )
            about, table = pyogrio.read_arrow(
                path, layers[0], encoding=_encoding(path), return_fids=path.suffix == ".gpkg"
            )
            cells, column = table.to_pylist(), about["geometry_name"] or "wkb_geometry"
            geometries = shapely.from_wkb([row.pop(column) for row in cells], on_invalid="ignore")
        except UnicodeDecodeError:
            raise InputError(f"{file.address} has text that is not UTF-8. Export it again as UTF-8.") from None
        except (DataLayerError, DataSourceError, OSError, ValueError) as error:
            reason = str(error).replace(str(path), "it")[:200]
            raise InputError(f"{file.address} is truncated or damaged ({reason}). Copy it again.") from None
    return Layer.of(file, [(f"feature {n}", row) for n, row in enumerate(cells, 1)], geometries, about["crs"])


def _copied(file: CaptionFile, folder: Path) -> Path:
    """The file with its companions, wherever it is stored. Edits that QGIS has just saved may be in a -wal file."""
    stem, suffix = posixpath.splitext(file.name)
    (mark, kind), within = _MARKS[suffix := suffix.lower()], posixpath.dirname(file.name)
    with reading(file.files, file.name), file.files.open(file.name) as source:
        if source.read(len(mark)) != mark:
            raise InputError(f"{file.address} is not {kind}. Export it again.")
    beside = {(path := posixpath.join(within, name)).lower(): path for name in file.files.files(within)}
    companions = (".gpkg-wal",) if suffix == ".gpkg" else (".shx", ".dbf", ".prj", ".cpg")
    parts = {each: beside[name] for each in companions if (name := (stem + each).lower()) in beside}
    if absent := [stem + each for each in companions[:3] if suffix == ".shp" and each not in parts]:
        raise InputError(f"{file.address} needs {some(absent)} beside it. Copy all the files of the shapefile.")
    file.other_files += parts.values()
    for each, name in {suffix: file.name, **parts}.items():
        with reading(file.files, name), file.files.open(name) as source, (folder / f"layer{each}").open("wb") as copy:
            if file.files.size(name):
                check_size(file.files, name)
            shutil.copyfileobj(source, copy)
    return folder / f"layer{suffix}"


def _encoding(path: Path) -> str | None:
    """A shapefile that names no encoding would be read as Latin-1, which garbles UTF-8 without an error."""
    if path.suffix != ".shp" or path.with_suffix(".cpg").exists():
        return None
    with path.with_suffix(".dbf").open("rb") as table:
        return None if any(table.read(_DBF_CODE_PAGE + 1)[_DBF_CODE_PAGE:]) else "UTF-8"
