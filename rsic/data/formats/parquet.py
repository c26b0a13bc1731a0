"""Parquet. Hugging Face writes an image as a cell of `{bytes, path}`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.text_file import reading
from rsic.errors import InputError, describe
from rsic.store.bucket import ONE_PART_BYTES

PARQUET = (".parquet", ".geoparquet")
_ROWS_AT_ONCE = 64


def parquet_rows(file: CaptionFile) -> Iterator[Row]:
    with _opened(file) as table:
        shapes = _geo(table).get("columns", {})  # they are binary, but no images
        batches = table.iter_batches(_ROWS_AT_ONCE, columns=[n for n in table.schema_arrow.names if n not in shapes])
        for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
            yield f"row {number}", cells


def geo_metadata(file: CaptionFile) -> dict[str, Any]:
    """Empty unless the file is GeoParquet."""
    with _opened(file) as table:
        return _geo(table)


def _geo(table: Any) -> dict[str, Any]:
    return dict(json.loads((table.schema_arrow.metadata or {}).get(b"geo", "{}")))


@contextmanager
def _opened(file: CaptionFile) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with reading(file.files, file.name), file.files.open(file.name) as source:
            yield pyarrow.parquet.ParquetFile(source, buffer_size=ONE_PART_BYTES, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{file.address} is truncated, or is not Parquet ({describe(error)}). Copy it again."
        ) from None
