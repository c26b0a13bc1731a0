"""Reading a user's text, JSON or JSONL file, with a clear error for each way in which it can be broken."""

import io
import json
import re
import reprlib
from collections import Counter
from typing import Any

from rsic.errors import InputError
from rsic.store import Store, StoreError, open_store

MAX_BYTES = 1024**3

_LIST_OF_RECORDS = re.compile(r"\s*\[\s*\{")

# The keys of an object with only these need no normalising, which saves time on COCO's 740,000 objects.
_USUAL_KEYS = {"id", "image_id", "imgid", "cocoid", "sentid", "sentids", "split", "file_name", "filename", "filepath"}
_USUAL_KEYS |= {"caption", "captions", "text", "raw", "tokens", "sentences", "width", "height", "license"}
_USUAL_KEYS |= {"coco_url", "flickr_url", "date_captured"}


def locate(address: str) -> tuple[Store, str]:
    folder, slash, name = address.rpartition("/")
    return open_store(folder + slash), name


def read_text(files: Store, name: str, if_absent: str = "Check the path.") -> str:
    where = files.address(name)
    try:
        size = files.size(name)
        if size == 0:
            raise InputError(f"{where} is empty. Copy it again.")
        if size and size > MAX_BYTES:
            raise InputError(f"{where} is larger than 1 GiB, the limit for a caption file. Split the dataset.")
        data = files.read(name)
        return data.decode(json.detect_encoding(data))
    except FileNotFoundError:
        raise InputError(f"{where} does not exist. {if_absent}") from None
    except StoreError as error:
        raise InputError(f"{error}\nCheck the address, and that you have permission to read it.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        in_excel = ', which Excel calls "CSV UTF-8"' * name.lower().endswith(".csv")
        raise InputError(f"{where}, line {line}: not UTF-8. Save it as UTF-8{in_excel}.") from None


def is_json_lines(name: str) -> bool:
    return name.lower().endswith((".jsonl", ".ndjson"))


def read_json(files: Store, name: str, if_absent: str = "Check the path.") -> Any:
    """The keys of objects are lower-cased. For a `.jsonl` file, the result is the list of its records."""
    if is_json_lines(name):
        return list(read_json_lines(files, name, if_absent).values())
    return parse_json(read_text(files, name, if_absent), files.address(name))


def read_json_lines(files: Store, name: str, if_absent: str = "Check the path.") -> dict[int, Any]:
    where, text = files.address(name), read_text(files, name, if_absent)
    if _LIST_OF_RECORDS.match(text):
        raise InputError(f"{where} holds one JSON list, and not a record on each line. Rename it to end in .json.")
    lines = enumerate(lines_of(text), 1)
    return {number: parse_json(line.rstrip(), where, number) for number, line in lines if line.strip()}


def lines_of(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


def parse_json(text: str, where: str, first_line: int = 1) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        near = " ".join(error.doc[max(error.pos - 30, 0) : error.pos + 20].split())
        advice = (
            "If the file has a record on each line, rename it to end in .jsonl."
            if error.msg == "Extra data"
            else "Correct the file, or save it again as JSON."
        )
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{where}, {place}: not JSON near {near!r} ({error.msg}). {advice}") from None
    except RecursionError:
        raise InputError(f"{where} is nested hundreds of levels deep. Is it the right file?") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys are lower-cased. A repeated key is an error, because one of its values would be lost silently."""
    fields = dict(pairs)
    if len(fields) == len(pairs) and _USUAL_KEYS.issuperset(fields):
        return fields
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) < len(pairs):
        key, _ = Counter(key.strip().lower() for key, _ in pairs).most_common(1)[0]
        raise ValueError(f'"{key}" appears twice in the object {reprlib.repr(fields)}. Remove one.')
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)
