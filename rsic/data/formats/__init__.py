"""Caption formats. To add one, write its reader in a file here, and list its suffix in `READERS`."""

from collections.abc import Callable

from rsic.data.caption_file import CaptionFile
from rsic.data.dataset import CaptionedImage
from rsic.data.formats.csv_tsv import read_csv
from rsic.data.formats.flickr import read_lines
from rsic.data.formats.json_jsonl import read_document
from rsic.data.formats.parquet import read_parquet

READERS: dict[str, Callable[[CaptionFile], list[CaptionedImage]]] = {
    ".json": read_document,
    ".jsonl": read_document,
    ".ndjson": read_document,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_lines,
    ".token": read_lines,
    ".parquet": read_parquet,
}
