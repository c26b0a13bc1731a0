"""Images inside a caption file: in a cell of Parquet, CSV or JSON, or as members of a tar archive."""

import ast
import base64
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rsic.data.caption_file import CaptionFile, Embedded, Row
from rsic.data.formats.columns import FILES, IDS, SAMPLE_ROWS, VAGUE_IDS, find, names_in
from rsic.errors import InputError
from rsic.store import Entry, Folder, Store, cache_folder

# pandas writes a Hugging Face image as Python prints it. Other tools write base64, here of JPEG, PNG, TIFF and WebP.
_PRINTED = r"""\{'bytes': (?:b['"]|None)|\{'path': [^{}]{1,1000}, 'bytes': |b['"](?:\\x[0-9a-f]{2}|II|MM|BM|RIFF|GIF)"""
_BASE64 = r"(?:data:image/\w+;base64,)?(?=(?:/9j/|iVBORw0KGg|SUkqA|TU0AK|UklGR)[\w+/]{40})"
IMAGE_CELL = re.compile(f"(?P<printed>{_PRINTED})|{_BASE64}")


def with_embedded(rows: Iterable[Row], file: CaptionFile) -> Iterable[Row]:
    """The rows with each image's name in place of its bytes, which go to `file.embedded`."""
    sample = list(islice(rest := iter(rows), SAMPLE_ROWS))
    packed = names_in((place, {k: v for k, v in cells.items() if _is_image(v)}) for place, cells in _records(sample))
    if not packed:
        return rows if isinstance(rows, list) else chain(sample, rest)
    column, names = "image" if "image" in packed else packed[0], names_in(sample)
    naming = next(iter(find(file, names, "image", (*FILES, *IDS, *VAGUE_IDS))), "image")
    split = next(iter(find(file, names, "split", ["split"])), "")

    def unpacked(cells: dict[str, Any]) -> dict[str, Any]:
        path, data = _image_in(cells.get(column))
        cells = {key: value for key, value in cells.items() if key not in packed} | {column: path}
        if data is not None:
            name = str(cells.get(naming) or path or "").replace("\\", "/")
            cells[naming] = file.embedded.add(name, data, str(cells.get(split, file.split)))
        return cells

    return [
        (place, each)
        for place, cells in chain(sample, rest)
        for each in (file.problems.read(place, unpacked, cells) if isinstance(cells, dict) else [cells])
    ]


def _records(rows: list[Row]) -> Iterator[Row]:
    return (row for row in rows if isinstance(row[1], dict))


def _is_image(cell: Any) -> bool:
    if isinstance(cell, str):
        return bool(IMAGE_CELL.match(cell))
    return isinstance(cell, bytes) or (isinstance(cell, dict) and "bytes" in cell)


def _image_in(cell: Any) -> tuple[Any, bytes | None]:
    """The path and the bytes. Either may be absent."""
    try:
        if isinstance(cell, str) and (found := IMAGE_CELL.match(cell)):
            cell = ast.literal_eval(cell) if found["printed"] else base64.b64decode(cell[found.end() :])
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("the image's bytes are cut off or broken. Export the table again.") from None
    if isinstance(cell, dict):
        return cell.get("path"), _image_in(cell["bytes"])[1] if cell.get("bytes") is not None else None
    return (None, cell) if isinstance(cell, bytes) else (cell, None)


@dataclass(frozen=True)
class EmbeddedImages(Folder):
    """A store of the images inside caption files. For random access, each machine unpacks them once into its cache."""

    source: Store
    tables: tuple[str, ...]
    digests: dict[str, str] = field(repr=False, hash=False)
    rows_of: Callable[[CaptionFile], Iterable[Row]] = field(repr=False)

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
        cache, digest = cache_folder("unpacked"), self.digests[name]
        if not cache.exists(digest):
            cache.grow("lock", b"")
            with FileLock(cache.local("lock")):
                into_cache = Embedded(keep=lambda key, data: None if cache.exists(key) else cache.write(key, data))
                for table in () if cache.exists(digest) else self.tables:
                    list(self.rows_of(CaptionFile(self.source, table, embedded=into_cache)))
            if not cache.exists(digest):
                raise InputError(f"{self.address(name)} has changed since it was read. Run the same command again.")
        return cache.local(digest)
