"""Caption formats. A new one is a file here and a line in `READERS`."""

from collections.abc import Callable

from rsic.data.caption_file import CaptionFile
from rsic.data.dataset import CaptionedImage
from rsic.data.formats.csv_tsv import read_delimited
from rsic.data.formats.flickr import read_lines
from rsic.data.formats.json_jsonl import read_document
from rsic.data.formats.parquet import read_parquet

READERS: dict[str, Callable[[CaptionFile], list[CaptionedImage]]] = {
    ".json": read_document,
    ".jsonl": read_document,
    ".ndjson": read_document,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_lines,
    ".token": read_lines,
    ".parquet": read_parquet,
}
