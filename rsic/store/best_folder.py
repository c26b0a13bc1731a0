"""A run's `best/`, which always has a complete model, although no store can replace several files atomically.

A folder with no `model.json` opens as the model in its own `best/`, as a run's folder does. So a new model is written
there first. Deleting the old `model.json` then switches to it, and it is in use while its files are copied up.

A changed run leaves the last model in place until it has its own. Until then, `best-origin.json` names its results.
"""

import hashlib
import json
import os
import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from rsic.errors import RsicError
from rsic.store import Json, Store, StrPath, open_store

FORMAT = 1
BEST = "best"
INCOMPLETE = "incomplete/best"
"""Holds an incomplete run's model, while `BEST` has a complete run's."""
ORIGINS = "best-origin.json"
MODEL_JSON, MODEL_CARD = "model.json", "MODEL_CARD.md"

_OF_PRETRAINED = re.compile(r"base-[0-9a-f]{16}-.+|adapter_config\.json")
_ORIGINS = {"models": {"*": {"model": str, "results": str, "is_complete": bool}}}


def is_a_model(address: StrPath) -> bool:
    """Whether the folder is itself a saved model, and not a run that has one."""
    with suppress(RsicError, OSError, ValueError):  # it may be any text
        return open_store(os.fspath(address).removesuffix(MODEL_JSON)).exists(MODEL_JSON)
    return False


@dataclass(frozen=True)
class BestFolder:
    """A model's `path` is relative to the run's folder, as in `results.json`."""

    store: Store
    run: str

    def paths(self, top: str = BEST) -> list[str]:
        files = (posixpath.split(f"{top}/{name}") for name in self.store.names(self._at(top)))
        return [path for path, name in files if name == MODEL_JSON]

    def replace(self, path: str, write: Callable[[str], None]) -> None:
        """`write` saves a model in the folder of the store that it is given."""
        self.settle(path)
        try:
            write(self._at(path, BEST))
            self.store.delete(self._at(path, MODEL_JSON))
        finally:
            self.settle(path)

    def settle(self, path: str) -> None:
        """Finish a replacement that has switched, or delete one that has not."""
        staged = f"{path}/{BEST}"
        if not (names := self._files(staged)):
            return
        if MODEL_JSON in names and not self.store.exists(self._at(path, MODEL_JSON)):
            self._delete(path)
            for name in names:
                self.store.link(self._at(path, name), self._at(staged, name))
        for name in reversed(names):
            self.store.delete(self._at(staged, name))
        self.store.drop_if_empty(self._at(staged))

    def copy(self, path: str, target: str) -> None:
        for name in self._files(path):
            if name.startswith("base-"):  # it may be gigabytes, and never changes
                self.store.link(f"{target}/{name}", self._at(path, name))
            else:
                self.store.write(f"{target}/{name}", self.store.read(self._at(path, name)))

    def digest(self, path: str) -> str | None:
        """A hash that identifies the model, or None if there is no model."""
        try:
            return hashlib.sha256(self.store.read(self._at(path, MODEL_JSON))).hexdigest()
        except FileNotFoundError:
            return None

    def keep_only(self, paths: Collection[str]) -> None:
        """Keep the current results' models. The others are in the history, or were the best of an incomplete run."""
        origins = self.origins()
        for path in [*origins, *self.paths(INCOMPLETE)]:
            if path not in paths:
                self._delete(path)
        for folder in (INCOMPLETE, posixpath.dirname(INCOMPLETE)):
            self.store.drop_if_empty(self._at(folder))
        self.set_origins({})

    def origins(self) -> dict[str, Json]:
        """For each model of earlier results: where those `results` are, and whether that run `is_complete`."""
        record = self.store.read_record(self._at(ORIGINS), FORMAT, shape=_ORIGINS) or {"models": {}}
        return {path: origin for path, origin in record["models"].items() if origin["model"] == self.digest(path)}

    def set_origins(self, origins: Mapping[str, Json]) -> None:
        """An origin includes its model's digest, so after a crash it cannot apply to another model."""
        if models := {path: origin | {"model": self.digest(path)} for path, origin in origins.items()}:
            self.store.write_json(self._at(ORIGINS), {"format": FORMAT, "models": models})
        else:
            self.store.delete(self._at(ORIGINS))

    def notes(self) -> list[str]:
        return [
            f"{self.store.address(self._at(path))} is not this run's model. It belongs to the results in "
            f"{self.store.address(posixpath.normpath(self._at(origin['results'])))}, and stays until a run of this "
            f"name {'is complete' if origin['is_complete'] else 'has a model'}."
            for path, origin in self.origins().items()
        ]

    def _at(self, *parts: str) -> str:
        return "/".join((self.run, *parts))

    def _files(self, path: str) -> list[str]:
        """The model's files, with `model.json` last."""
        return sorted(self.store.files(self._at(path)), key=lambda name: name == MODEL_JSON)

    def _delete(self, path: str) -> None:
        """A file that a user has put beside the model stays."""
        for name in reversed(self._files(path)):
            if name == MODEL_JSON or self._is_model_file(self._at(path, name)):
                self.store.delete(self._at(path, name))
        self.store.drop_if_empty(self._at(path))

    def _is_model_file(self, file: str) -> bool:
        if _OF_PRETRAINED.fullmatch(name := posixpath.basename(file)) or name == MODEL_CARD:
            return True
        if not file.endswith(".json"):
            return file.endswith((".safetensors", ".npy", ".npz", ".partial"))
        try:
            return "format" in json.loads(self.store.read(file))
        except (ValueError, TypeError):
            return False
