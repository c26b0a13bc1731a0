"""Parquet as Hugging Face writes it, where an image is a cell of `{bytes, path}`."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from rsic.data.caption_file import CaptionFile
from rsic.data.dataset import CaptionedImage
from rsic.data.formats.table import Row, columns_of, read_rows
from rsic.errors import InputError, describe
from rsic.store import Entry, Folder, Store, cache_folder
from rsic.store.bucket import ONE_PART_BYTES

_ROWS_AT_ONCE = 64


def read_parquet(file: CaptionFile) -> list[CaptionedImage]:
    rows: list[Row] = []
    columns = None
    for number, (cells, column, data) in enumerate(_records(file.files, file.name), 1):
        columns = columns or columns_of(file, cells)
        if data is not None:
            digest = hashlib.sha256(data).hexdigest()
            name = PurePosixPath(str(cells[columns.image] or cells[column] or "")).name
            # Some exports give all images the same name, or none.
            if not name or file.embedded.get(name, digest) != digest:
                name = f"{cells[columns.split] if columns.split else file.split}-{digest[:16]}"
            cells[columns.image], file.embedded[name] = name, digest
        rows.append((f"row {number}", cells))
    return read_rows(rows, file, columns)


def _records(files: Store, name: str) -> Iterator[tuple[dict[str, Any], str, bytes | None]]:
    """For each row: its cells with a path in place of the image, the image's column, and the image's bytes."""
    import pyarrow
    import pyarrow.parquet

    try:
        with files.open(name) as source:
            table = pyarrow.parquet.ParquetFile(source, buffer_size=ONE_PART_BYTES, pre_buffer=False)
            packed = [each.name for each in table.schema_arrow if "binary" in str(each.type)]
            column = "image" if "image" in packed else next(iter(packed), "")
            for batch in table.iter_batches(_ROWS_AT_ONCE):
                for cells in batch.to_pylist():
                    image = cells.get(column) if isinstance(cells.get(column), dict) else {"bytes": cells.get(column)}
                    yield cells | ({column: image.get("path")} if column else {}), column, image.get("bytes")
    except FileNotFoundError:
        raise InputError(f"{files.address(name)} does not exist. Check the path.") from None
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"{files.address(name)} is truncated, or is not Parquet ({describe(error)}). Copy it again."
        ) from None


@dataclass(frozen=True)
class ParquetImages(Folder):
    """A store of the images inside Parquet files. For random access, each machine unpacks them once into its cache."""

    source: Store
    tables: tuple[str, ...]
    digests: dict[str, str] = field(repr=False, hash=False)

    def address(self, name: str = "") -> str:
        return f"{name} in {self.source.address()}" if name else self.source.address()

    def read(self, name: str) -> bytes:
        return self.local(name).read_bytes()

    def entries(self, folder: str) -> dict[str, Entry]:
        return {name: Entry(self.size(name) or 0) for name in self.digests if name.startswith(folder)}

    def size(self, name: str) -> int | None:
        return self.local(name).stat().st_size

    def local(self, name: str) -> Path:
        from filelock import FileLock

        if name not in self.digests:
            raise FileNotFoundError(name)
        cache = cache_folder("unpacked")
        if not cache.exists(self.digests[name]):
            cache.grow("lock", b"")
            with FileLock(cache.local("lock")):
                for table in () if cache.exists(self.digests[name]) else self.tables:
                    for _, _, data in _records(self.source, table):
                        if data is not None and not cache.exists(digest := hashlib.sha256(data).hexdigest()):
                            cache.write(digest, data)
        return cache.local(self.digests[name])
