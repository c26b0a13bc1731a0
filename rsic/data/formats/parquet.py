"""Parquet. Hugging Face writes an image as a cell of `{bytes, path}`."""

from collections.abc import Iterator

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.text_file import reading
from rsic.errors import InputError, describe
from rsic.store.bucket import ONE_PART_BYTES

_ROWS_AT_ONCE = 64


def parquet_rows(file: CaptionFile) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        with reading(file.files, file.name), file.files.open(file.name) as source:
            table = pyarrow.parquet.ParquetFile(source, buffer_size=ONE_PART_BYTES, pre_buffer=False)
            shapes = ["geometry"] if b"geo" in (table.schema_arrow.metadata or {}) else []  # binary, but no image
            batches = table.iter_batches(
                _ROWS_AT_ONCE, columns=[n for n in table.schema_arrow.names if n not in shapes]
            )
            for number, cells in enumerate((cells for batch in batches for cells in batch.to_pylist()), 1):
                yield f"row {number}", cells
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"{file.address} is truncated, or is not Parquet ({describe(error)}). Copy it again."
        ) from None
