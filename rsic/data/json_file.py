"""A user's JSON file, with each way that it can be wrong put into words."""

import json
import reprlib
from collections import Counter
from typing import Any

from rsic.errors import InputError
from rsic.store import Store, StoreError, open_store

MOST_BYTES = 1024**3


def locate(address: str) -> tuple[Store, str]:
    """A file's folder or bucket, and its name there."""
    folder, slash, name = address.rpartition("/")
    return open_store(folder + slash), name


def read_json(files: Store, name: str, if_absent: str) -> Any:
    """The keys of objects come in lower case. A `.jsonl` file gives the list of its lines."""
    where = files.address(name)
    try:
        size = files.size(name)
        if size == 0:
            raise InputError(f"{where} is empty. Copy it again.")
        if size and size > MOST_BYTES:
            raise InputError(f"{where} is larger than 1 GiB, the limit for a caption file. Split the dataset.")
        if name.lower().endswith(".jsonl"):
            lines = enumerate(files.read(name).splitlines(), 1)
            return [parse_json(line, where, number) for number, line in lines if line.strip()]
        return parse_json(files.read(name), where)
    except FileNotFoundError:
        raise InputError(f"{where} does not exist. {if_absent}") from None
    except StoreError as error:
        raise InputError(f"{error}\nCheck the address and your right to read it.") from error


def parse_json(data: bytes | str, where: str, first_line: int = 1) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_object, strict=False)
    except json.JSONDecodeError as error:
        near = " ".join(error.doc[max(error.pos - 30, 0) : error.pos + 20].split())
        advice = (
            "If it has a record on each line, end its name in .jsonl."
            if error.msg == "Extra data"
            else "Mend it, or save it again as JSON."
        )
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{where}, {place}: not JSON near {near!r} ({error.msg}). {advice}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{where}, byte {error.start}: not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{where} is nested hundreds of levels deep. Is it the right file?") from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keys ignore case. A repeated key would lose a value in silence."""
    fields = {key.strip().lower(): value for key, value in pairs}
    if len(fields) < len(pairs):
        key, _ = Counter(key.strip().lower() for key, _ in pairs).most_common(1)[0]
        raise ValueError(f'"{key}" stands twice in the object {reprlib.repr(fields)}. Remove one.')
    return fields
