"""Caption formats. To add one, write its reader in a file here, and list its suffix in `READERS`."""

from collections.abc import Callable

from rsic.data.caption_file import CaptionFile
from rsic.data.dataset import CaptionedImage
from rsic.data.formats.csv_tsv import read_csv
from rsic.data.formats.flickr import read_lines
from rsic.data.formats.json_jsonl import read_document
from rsic.data.formats.parquet import read_parquet

READERS: dict[str, Callable[[CaptionFile], list[CaptionedImage]]] = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), read_document),
    **dict.fromkeys((".csv", ".tsv"), read_csv),
    **dict.fromkeys((".txt", ".token"), read_lines),
    ".parquet": read_parquet,
}
