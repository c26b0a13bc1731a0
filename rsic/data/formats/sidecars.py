"""A text file for each image, such as `7.txt` for `7.jpg`: in a folder, or in the tar archives of WebDataset."""

import json
import posixpath
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from rsic.data.caption_file import CaptionFile, Row
from rsic.data.dataset import UNSPLIT, split_in
from rsic.data.file_names import all_names, image_stem, is_hidden, is_image, natural_order
from rsic.data.formats.columns import is_text, names_a_file
from rsic.data.json_file import parse_json
from rsic.data.text_file import lines_of, reading
from rsic.errors import InputError, count, describe, some
from rsic.store.base import read_ahead

SUFFIXES = (".txt", ".caption", ".json")
MAX_TEXT_BYTES, MAX_IMAGE_BYTES = 1024**2, 512 * 1024**2

_READERS = 16
_NUMBER = re.compile(r"-?[\d.]+(?:e-?\d+)?,?")


def pair_sidecars(names: Iterable[str]) -> dict[str, list[str]]:
    """The text files of each image that has any: those with its name beside it, or else in a folder of their own."""
    visible = [name for name in names if not is_hidden(name)]
    beside, anywhere, pairs = defaultdict(list), defaultdict(list), defaultdict(list)
    for image in filter(is_image, visible):
        folder, stem = posixpath.dirname(image), image_stem(image)
        for key in {stem, posixpath.basename(image).casefold()}:  # 7.txt or 7.jpg.txt
            beside[folder, key].append(image)
            anywhere[key].append(image)
    for text in (name for name in visible if name.lower().endswith(SUFFIXES)):
        folder, key = posixpath.dirname(text), image_stem(text.rpartition(".")[0] + ".jpg")
        found = beside.get((folder, key)) or anywhere.get(key, [])
        if len(found) > 1 and (folder, key) not in beside:  # such as captions/train/7.txt for images/train/7.jpg
            parts = set(folder.split("/"))
            shared = {image: len(parts.intersection(image.split("/"))) for image in found[:100]}
            found = [image for image, number in shared.items() if number == max(shared.values())]
        for image in found:
            pairs[image].append(text)
    return pairs


def sidecar_rows(file: CaptionFile) -> list[Row]:
    def read(name: str) -> bytes:
        with reading(file.files, name), file.files.open(name) as source:
            return source.read(MAX_TEXT_BYTES + 1)

    pairs = pair_sidecars(names := all_names(file.files))
    file.other_files = sorted({text for texts in pairs.values() for text in texts})
    with ThreadPoolExecutor(_READERS) as pool:
        contents = dict(zip(file.other_files, read_ahead(pool, read, file.other_files, _READERS), strict=True))
    file.note(f"the captions are read from a text file for each image, such as {file.other_files[0]}.")
    folders = set(map(posixpath.dirname, contents))
    _note_unpaired(file, [name for name in names if posixpath.dirname(name) in folders], pairs)
    return _rows(file, pairs, contents, {image: image for image in pairs})


def tar_rows(file: CaptionFile) -> list[Row]:
    """The archive is read once, from start to end. No member is written under its own name."""
    images, contents = dict[str, str](), dict[str, bytes]()
    for name, data in _members(file):
        if is_image(name):
            images[name] = file.embedded.add(name, data, file.split)
        else:
            contents[name] = data
    if not (pairs := pair_sidecars([*images, *contents])):
        raise InputError(f"{file.address} holds no image with a text file of its name, such as 7.jpg and 7.txt.")
    if bare := [name for name in images if name not in pairs]:
        file.note(f"left out {count(len(bare), 'image')} with no caption: {some(bare, 3)}.")
    _note_unpaired(file, contents, pairs)
    return _rows(file, pairs, contents, images)


def _members(file: CaptionFile) -> Iterator[tuple[str, bytes]]:
    try:
        with (
            reading(file.files, file.name),
            file.files.open(file.name) as source,
            tarfile.open(fileobj=source, mode="r|*") as archive,
        ):
            for member in archive:
                name = member.name.removeprefix("./")
                most = MAX_IMAGE_BYTES if is_image(name) else MAX_TEXT_BYTES * name.lower().endswith(SUFFIXES)
                if not (most and member.isfile() and (opened := archive.extractfile(member))) or is_hidden(name):
                    continue
                if member.size > most:
                    raise InputError(f"{file.address}: {name} is over {most >> 20} MiB, the limit. Remove it.")
                yield name, opened.read()
            # tarfile ends quietly at a header that is cut off. A whole archive ends with two blocks of zeros.
            if archive.fileobj is None or archive.fileobj.read(1) != b"\0":
                raise EOFError("it has no end marker")
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise InputError(
            f"{file.address} is truncated, or is not a tar archive ({describe(error)}). Copy it again."
        ) from None


def _note_unpaired(file: CaptionFile, names: Iterable[str], pairs: Mapping[str, list[str]]) -> None:
    paired = {text for texts in pairs.values() for text in texts}
    if rest := [n for n in names if n.lower().endswith(SUFFIXES) and n not in paired and not is_hidden(n)]:
        file.note(f"left out {count(len(rest), 'text file')} that no image has the name of: {some(rest, 3)}.")


def _rows(
    file: CaptionFile, pairs: Mapping[str, list[str]], contents: Mapping[str, bytes], names: Mapping[str, str]
) -> list[Row]:
    has_splits = all(split_in(posixpath.dirname(image)) != UNSPLIT for image in pairs)
    rows, image_of = [], dict[str, str]()
    for image, texts in sorted(pairs.items(), key=lambda pair: natural_order(pair[0])):
        cells = {"file_name": names[image]} | ({"split": split_in(posixpath.dirname(image))} if has_splits else {})
        if (other := next((image_of[text] for text in texts if text in image_of), None)) is not None:
            file.problems.add(texts[0], f"both {other} and {image} have its name. Rename or remove one.")
        image_of |= dict.fromkeys(texts, image)
        read = partial(_cells, file, {text: contents[text] for text in texts})
        rows += [(texts[-1], found | cells) for found in file.problems.read(texts[-1], read)]
    if several := sum(isinstance(row.get("caption"), list) and len(row["caption"]) > 1 for _, row in rows):
        file.note(f"{count(several, 'image')} with several lines of text: each line is one caption.")
    return rows


def _cells(file: CaptionFile, contents: Mapping[str, bytes]) -> dict[str, Any]:
    """A text file has the captions. A JSON file has other columns, or the captions if there is no text file."""
    fields: dict[str, Any] = {}
    captions: list[list[str]] = []
    for name, data in contents.items():
        if len(data) > MAX_TEXT_BYTES:
            raise ValueError("it is over 1 MiB, the limit for the text of one image. Is it the right file?")
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8. Save it as UTF-8.") from None
        if name.lower().endswith(".json"):
            record = parse_json(text, f"{name} in {file.address}")
            fields |= record if isinstance(record, dict) else {"caption": record}
        elif 2 * sum(bool(_NUMBER.fullmatch(word)) for word in text.split()) <= len(text.split()):
            captions.append([line.strip() for line in lines_of(text) if line.strip()])
        elif len(contents) == 1:
            raise ValueError("it holds numbers, as a file of boxes does, and no caption. Pass the file of captions.")
    if captions[1:]:
        raise ValueError("the image has several text files. Keep one.")
    fields = {key: value for key, value in fields.items() if not names_a_file({key: value})}
    if captions and "caption" not in file.columns:
        return {key: value for key, value in fields.items() if not is_text(key)} | {"caption": captions[0]}
    return {"txt": captions[0]} | fields if captions else fields
