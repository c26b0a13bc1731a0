"""A spec that lists several datasets stands for one spec for each. Their scores are never ranked together."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from rsic.errors import InputError, suggestion

MOST_DATASETS = 100
OWN_KEYS = ("dataset", "images", "columns", "split_seed", "split_by", "bands", "stretch", "bottom_up", "text")

_NAMELESS = ("dataset", "metadata", "captions", "annotations")
_EXAMPLE = "dataset: {ucm: data/ucm, mine: {dataset: my.csv, images: tiles}}"


def by_dataset(given: Mapping[str, Any], origin: str) -> dict[str, dict[str, Any]]:
    """Unchecked settings, by the dataset's name. A lone dataset has the name "", and its run keeps the spec's name."""
    listed = given.get("dataset")
    if not isinstance(listed, list | tuple | Mapping):
        return {"": dict(given)}
    if not 0 < len(listed) <= MOST_DATASETS:
        raise InputError(f"{origin}: dataset has {len(listed):,} entries. Give 1 to {MOST_DATASETS}.")
    named = listed.items() if isinstance(listed, Mapping) else ((None, entry) for entry in listed)
    parts: dict[str, dict[str, Any]] = {}
    for key, entry in named:
        own = dict(entry) if isinstance(entry, Mapping) else {"dataset": entry}
        if others := [str(key) for key in own if key not in OWN_KEYS]:
            hint = suggestion(others[0], OWN_KEYS)
            raise InputError(f'{origin}: a dataset has no key "{others[0]}". Write {_EXAMPLE}.{hint}')
        if not isinstance(own.get("dataset"), str):
            raise InputError(f"{origin}: an entry of dataset has no path. Write {_EXAMPLE}.")
        name = re.sub(r"[^\w-]+", "-", _name_of(own["dataset"]) if key is None else str(key)).strip("_-")
        if not name or name.casefold() in map(str.casefold, parts):
            raise InputError(f'{origin}: {own["dataset"]} has no name of its own ("{name}"). Name each: {_EXAMPLE}.')
        parts[name] = {**given, **own}
    if len(parts) == 1:
        return {"": parts[name]}
    # UCM and Sydney both have a 1.tif, so one folder would give one of them the other's pictures.
    if shared := [key for key in ("images", "bottom_up") if given.get(key)]:
        raise InputError(f"{origin}: {shared[0]} cannot serve several datasets. Give each its own: {_EXAMPLE}.")
    return parts


def _name_of(address: str) -> str:
    path = PurePosixPath(address)
    return path.parent.name if path.stem.lower() in _NAMELESS and path.parent.name else path.stem
