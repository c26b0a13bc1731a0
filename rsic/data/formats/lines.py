"""A name and a caption on each line, as in Flickr's token files: `7.jpg#0<TAB>A road .`"""

import re
from collections.abc import Iterator

from rsic.data.caption_file import CaptionFile
from rsic.data.dataset import CaptionedImage
from rsic.data.file_names import IMAGE_SUFFIXES
from rsic.data.formats.csv_tsv import find_header, read_below_header
from rsic.data.formats.json_jsonl import read_document
from rsic.data.formats.table import Columns, Row, is_column, read_rows
from rsic.data.json_file import lines_of, read_text
from rsic.errors import count

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Flickr8k has one name that ends in .jpg.1.
_FILE = re.compile(rf"([^\t]{{1,1000}}?(?:{_SUFFIX})(?:\.\d)?)(?:#\d+)?(?:[\s,;|:]+|$)(.*)", re.IGNORECASE | re.DOTALL)
_JSON = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_NUMBER = re.compile(r"#\d+$")
_STEM = re.compile(r"([^\t]+(?=\t)|\S+)\s*(.*)", re.DOTALL)


def read_lines(file: CaptionFile) -> list[CaptionedImage]:
    if _JSON.match(text := read_text(file.files, file.name)):
        return read_document(file)
    lines = lines_of(text)
    if header := find_header(lines, file, least=2):
        return read_below_header(header, lines, file)
    return read_rows(_rows(lines, file), file, Columns("image", ["caption"], None, None))


def _rows(lines: list[str], file: CaptionFile) -> Iterator[Row]:
    filled = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    with_files = {number: _FILE.fullmatch(line) for number, line in filled.items()}
    has_suffixes = 2 * sum(map(bool, with_files.values())) > len(filled)
    skipped, has_begun = 0, False
    for number, line in filled.items():
        found = with_files[number] or (None if has_suffixes else _STEM.fullmatch(line))
        is_title = not has_begun and (not found or all(is_column(part, {}) for part in found.groups()))
        if is_title or line.startswith("# "):
            skipped += 1
        elif not found:
            file.problems.add(f"line {number}", "no image is named. Write its name, a space and the caption.")
        elif "\t" in found[2]:
            file.problems.add(f"line {number}", 'several columns. Add a header, with "image" and "caption" in it.')
        else:
            has_begun = True
            yield f"line {number}", {"image": _NUMBER.sub("", found[1]), "caption": found[2]}
    if skipped:
        file.notes.append(f"{file.address}: left out {count(skipped, 'line')} of title or comment.")
