"""Text with a caption on each line: after the image's name, as in Flickr's `7.jpg#0<TAB>A road .`, or alone.

RSITMD and other retrieval datasets name the images in a second file, such as `test_filename.txt` for `test_caps.txt`.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.file_names import IMAGE_SUFFIXES, is_image
from rsic.data.formats.columns import is_column
from rsic.data.formats.csv_tsv import find_header, rows_below_header
from rsic.data.text_file import lines_of, read_text
from rsic.errors import InputError, count, some

CAPTIONS_WORD = re.compile(r"captions|caps|sentences", re.IGNORECASE)
NAMES_WORD = re.compile(r"(?:file|image|img)_?names?|names|files|images|ids", re.IGNORECASE)

_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Flickr8k has one name that ends in .jpg.1. A tile's name ends in its window.
_NAME = rf"[^\t]{{1,1000}}?(?:{_SUFFIX})(?:\.\d|#xywh=\d+,\d+,\d+,\d+)?"
_FILE = re.compile(rf"({_NAME})(?:#\d+)?(?:[\s,;|:]+|$)(.*)", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"#\d+$")
_STEM = re.compile(r"([^\t]+(?=\t)|\S+)\s*(.*)", re.DOTALL)
_LIKE_A_NAME = re.compile(r"[^\t]*\t|\S*[\d_]")
_QUOTED = re.compile(r'"[^\t]*"\t"[^\t]*"')
# What `rsic caption` adds to its lines.
_FLAG = re.compile(r"\tunfamiliar: [^\t]*$")
_DETAIL = re.compile(r" {4}(?:confidence \d|near |\S+: )[^\t]*$")


def text_rows(file: CaptionFile) -> Iterable[Row]:
    lines = lines_of(read_text(file.files, file.name))
    if header := find_header(lines, file, least=2):
        return rows_below_header(header, lambda: iter(lines), file)
    file.columns = {}  # it has none to choose from
    filled = {at: _FLAG.sub("", line.strip()) for at, line in enumerate(lines, 1) if line.strip()}
    if "\t" in next(iter(filled.values()), "") or "\tunfamiliar: " in lines[0]:
        filled = {at: line for at, line in filled.items() if not _DETAIL.match(lines[at - 1])}
    filled = _name_first(filled)
    with_files = {number: _FILE.fullmatch(line) for number, line in filled.items()}
    has_suffixes = 2 * sum(map(bool, with_files.values())) > len(filled)
    # A sentence may begin with a number, but hardly all do.
    if has_suffixes or sum(map(_begins_with_a_name, filled.values())) >= 0.8 * len(filled) - (len(filled) > 4):
        return list(_named_rows(filled, with_files if has_suffixes else None, file))
    file.is_lines = True
    return [(f"line {number}", {"caption": line.strip()}) for number, line in enumerate(lines, 1)]


def with_listed_names(rows: Iterable[Row], file: CaptionFile) -> list[Row]:
    """The list has a name for each line, or one for each image if all images have the same number of captions."""
    folder, own = posixpath.split(file.name)
    expected = CAPTIONS_WORD.sub("*", own).lower()
    lists = [name for name in file.files.files(folder) if name != own and NAMES_WORD.sub("*", name).lower() == expected]
    if len(lists) != 1:
        hint = f"Keep only one of {some(lists)}" if lists else "Begin each line with its image's name"
        raise InputError(
            f"{file.address} has a caption on each line, and names no images. {hint}, or list the names in a file "
            "beside it, as test_filename.txt does for test_caps.txt."
        )
    file.other_files.append(path := posixpath.join(folder, lists[0]))
    names, every = [line.strip() for line in lines_of(read_text(file.files, path)) if line.strip()], list(rows)
    # An empty line is an empty caption if the numbers need it to be.
    filled = [row for row in every if row[1]["caption"]]
    trimmed = every[: every.index(filled[-1]) + 1] if filled else []
    fitting = (each for each in (filled, trimmed, every) if each and names and len(each) % len(names) == 0)
    if (captions := next(fitting, None)) is None:
        raise InputError(
            f"{file.address} has {count(len(filled), 'caption')}, and {lists[0]} has {count(len(names), 'name')}. "
            "Give each caption a name, or each image the same number of captions."
        )
    each = len(captions) // len(names)
    file.note(f"the images are named by {lists[0]}{f', one for every {each} lines' * (each > 1)}.")
    return [(place, cells | {"image": names[at // each]}) for at, (place, cells) in enumerate(captions)]


def _name_first(lines: dict[int, str]) -> dict[int, str]:
    """Two columns with no header, as a table writer saves them: perhaps in quotes, and perhaps with the name last."""
    if all(map(_QUOTED.fullmatch, lines.values())):
        lines = {at: line[1:-1].replace('"\t"', "\t").replace('""', '"') for at, line in lines.items()}
    if all(line.count("\t") == 1 and is_image(line) and not _FILE.fullmatch(line) for line in lines.values()):
        return {at: "\t".join(line.split("\t")[::-1]) for at, line in lines.items()}
    return lines


def _begins_with_a_name(line: str) -> bool:
    return bool(_LIKE_A_NAME.match(line)) and (" " in line or "\t" in line or line.isascii())


def _named_rows(
    lines: dict[int, str], files: dict[int, re.Match[str] | None] | None, file: CaptionFile
) -> Iterator[Row]:
    """`files` has each line's match, if the names have suffixes."""
    skipped, has_begun = 0, False
    for number, line in lines.items():
        found = files[number] if files else _FILE.fullmatch(line) or _STEM.fullmatch(line)
        is_name = found and (files or _begins_with_a_name(line))
        is_title = not has_begun and (not found or not is_name or all(is_column(part, {}) for part in found.groups()))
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
        file.note(f"left out {count(skipped, 'line')} of title or comment.")
