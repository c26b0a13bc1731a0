"""Caption formats. To add one, write a function that returns its rows in a file here, and list it in `READERS`."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.dataset import CaptionedImage
from rsic.data.formats.csv_tsv import csv_rows
from rsic.data.formats.embedded import with_embedded
from rsic.data.formats.json_jsonl import images_in, rows_in, unwrapped
from rsic.data.formats.lines import text_rows, with_listed_names
from rsic.data.formats.parquet import PARQUET, geo_metadata, parquet_rows
from rsic.data.formats.shapes import names_whole_images, read_shapes
from rsic.data.formats.sidecars import sidecar_rows, tar_rows
from rsic.data.formats.table import read_rows
from rsic.data.formats.vectors import (
    GDAL_FILES,
    GEOJSON,
    Layer,
    features_in,
    gdal_layer,
    geojson_layer,
    geojson_rows,
    geoparquet_layer,
)
from rsic.data.json_file import JsonLines, parse_json
from rsic.data.text_file import read_start, read_text
from rsic.errors import InputError

JSON = (".json", ".jsonl", ".ndjson")
TARS = (".tar", ".tar.gz", ".tgz")
READERS: dict[str, Callable[[CaptionFile], Iterable[Row]]] = {
    **dict.fromkeys((".csv", ".tsv"), csv_rows),
    **dict.fromkeys((".txt", ".token"), text_rows),
    **dict.fromkeys(TARS, tar_rows),
    **dict.fromkeys(PARQUET, parquet_rows),
    **dict.fromkeys(GDAL_FILES, lambda file: gdal_layer(file).rows),
}

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_OTHER_VECTORS = (".kml", ".kmz", ".gml", ".fgb", ".dbf", ".shx")
_AS_VECTORS = "Name a GeoJSON, GeoPackage, GeoParquet or .shp file. Convert others with ogr2ogr."
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{\["])')


def read_images(file: CaptionFile) -> list[CaptionedImage]:
    if is_json(file):
        features = features_in(document := read_document(file)) or []
        has_shapes = any(isinstance(feature, dict) and feature.get("geometry") for feature in features)
        if has_shapes and not names_whole_images(geojson_rows(features), file):
            return read_shapes(geojson_layer(document, file), file)
        return images_in(document, file)
    if file.name.lower().endswith(GDAL_FILES):
        layer = gdal_layer(file)
        return read_rows(layer.rows, file) if names_whole_images(layer.rows, file) else read_shapes(layer, file)
    if _is_geoparquet(file) and not names_whole_images(list(islice(parquet_rows(file), 1)), file):
        return read_shapes(geoparquet_layer(file), file)
    rows = read_table(file)
    return read_rows(with_listed_names(rows, file) if file.is_lines else rows, file)


def read_layer(file: CaptionFile) -> Layer:
    """Any vector file, with or without captions. Its columns keep their names exactly."""
    if is_json(file):
        document = parse_json(read_text(file.files, file.name), file.address, keeps_case=True)
        if features_in(document) is not None:
            return geojson_layer(document, file)
    if file.name.lower().endswith(GDAL_FILES):
        return gdal_layer(file)
    if _is_geoparquet(file):
        return geoparquet_layer(file)
    raise InputError(f"{file.address} holds no shapes that rsic reads. {_AS_VECTORS}")


def _is_geoparquet(file: CaptionFile) -> bool:
    return file.name.lower().endswith(PARQUET) and bool(geo_metadata(file))


def read_table(file: CaptionFile, is_wanted: Callable[[str], bool] = lambda _: False) -> Iterable[Row]:
    """Any file as rows. In JSON, `is_wanted` says under which key they are, if several could hold them."""
    if is_json(file):
        return document_rows(read_document(file), file, is_wanted)
    reader = next((reader for suffix, reader in READERS.items() if file.name.lower().endswith(suffix)), text_rows)
    return with_embedded((reader if file.name else sidecar_rows)(file), file)


def document_rows(document: Any, file: CaptionFile, is_wanted: Callable[[str], bool]) -> Iterable[Row]:
    inner, label = unwrapped(document, file, is_wanted)
    return with_embedded(rows_in(inner, file, label), file)


def is_json(file: CaptionFile) -> bool:
    if (suffix := PurePosixPath(file.name).suffix.lower()) in _SPREADSHEETS:
        raise InputError(f"{file.address} is a spreadsheet. Save it as CSV, in UTF-8.")
    if suffix == ".zip":
        raise InputError(f"{file.address} is a zip archive. Unpack it, and name the file or folder inside.")
    if suffix in _OTHER_VECTORS:
        raise InputError(f"{file.address} is in a format that rsic does not read. {_AS_VECTORS}")
    if not file.name or file.name.lower().endswith((*PARQUET, *GDAL_FILES, *TARS)):
        return False
    return suffix in (*JSON, *GEOJSON) or bool(_JSON_START.match(read_start(file.files, file.name)))


def read_document(file: CaptionFile) -> Any:
    document = parse_json(read_text(file.files, file.name), file.address)
    is_one_line = file.name.lower().endswith((".jsonl", ".ndjson")) and isinstance(document, dict)
    has_parts = is_one_line and any(isinstance(value, list | dict) for value in document.values())
    return JsonLines([(1, document)]) if is_one_line and not has_parts else document
