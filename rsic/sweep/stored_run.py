"""A finished run, opened from the store alone."""

import os
from dataclasses import dataclass
from typing import Any

from rsic.components import Component
from rsic.errors import InputError, suggestion
from rsic.store import open_store
from rsic.sweep.run_folder import RunFolder, locate_run
from rsic.training.split import Split
from rsic.vision.backbones import Backbone
from rsic.vision.features import stored_digests


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    results: dict[str, Any]
    train: Split
    features: dict[str, dict[str, str]]
    """For each backbone, the key of each kind of features that the run trained on."""
    digests: list[str]
    """The image of each row of those features."""

    @classmethod
    def open(cls, run: str | os.PathLike[str], store: str | os.PathLike[str]) -> "StoredRun":
        """`run` is a name in `store`, or the address of a run's folder."""
        folder = locate_run(run, store)
        if (results := folder.read_results()) is None:
            names = folder.store.folders("runs")
            raise InputError(
                f"{folder.address('results.json')} does not exist. "
                f"Give a run's name with its --store, or its folder.{suggestion(folder.name, names)}"
            )
        if runs := [part.name for part in folder.parts(results).values()]:
            raise InputError(f"{folder.name} has several datasets, each with a run. Give one: {', '.join(runs)}.")
        inputs = results.get("inputs", {"train": "", "backbones": {}})
        train = Split.read(folder.store, inputs["train"])
        features = feature_keys(inputs)
        digests = [stored_digests(folder.store, key) or [] for kinds in features.values() for key in kinds.values()]
        if not (train and all(digests) and any(trial["val"] for trial in results["trials"])):
            raise InputError(
                f"{folder.address()} lacks what scoring needs. Run its spec again, which trains nothing that is stored."
            )
        return cls(folder, results, train, features, digests[0])

    def is_dataset(self, address: str) -> bool:
        """Whether the run read its dataset from there."""
        return open_store(address).address() == open_store(self.results["spec"]["dataset"]).address()

    def model(self, name: str) -> Component:
        return _unchanged(name, self.results["inputs"]["models"][name]["code"])

    def backbone(self, name: str) -> Backbone:
        entry = self.results["inputs"]["backbones"][name]
        return Backbone(_unchanged(entry.get("name", name), entry["code"]), **entry["backbone"])


def feature_keys(inputs: dict[str, Any]) -> dict[str, dict[str, str]]:
    """From the `inputs` of a run's results: for each backbone, the key of each kind of features."""
    return {name: entry.get("kinds", {"pooled": entry["features"]}) for name, entry in inputs["backbones"].items()}


def _unchanged(name: str, identity: str) -> Component:
    """A user's own code is read from their disk, never from the store."""
    component = Component.named(name)
    if component.identity != identity:
        raise InputError(f"{name} has changed since the run trained with it. Restore the file, or run the spec again.")
    return component
