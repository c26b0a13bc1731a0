"""A run's `best/`: a self-contained folder with the weights, backbone, preprocessing, vocabulary and index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from safetensors import SafetensorError

from rsic.errors import InputError, describe, some
from rsic.inference.scale import Scale
from rsic.inference.screening import PixelStatistics
from rsic.retrieval.search import Memory, Similarity
from rsic.spec.registry import Component
from rsic.spec.settings import Decoding, TrialConfig
from rsic.store import Store, StrPath, key_of, open_store
from rsic.training.records import Task, TrialRecord
from rsic.vision.backbones import Backbone
from rsic.vision.features import open_arrays, widths_of
from rsic.vision.images import PREPROCESSING
from rsic.vision.rendering import Rendering

FORMAT = 2
"""rsic 0.1.0 wrote format 1, which always keeps the training data, and has no `scale` and no `limits`."""


@dataclass(frozen=True)
class SavedModel:
    store: Store
    key: str
    """A hash of `model.json`, which identifies the model."""
    config: TrialConfig
    model: Component
    backbone: Backbone
    widths: dict[str, int]
    vocabulary: Any
    """The stored tokenizer, for `Trial.load_tokenizer`."""
    decoding: Decoding
    rendering: Rendering
    least_familiar: float
    """An image whose similarity to every training image is below this is flagged as unfamiliar."""
    keeps_training_data: bool
    scale: Scale | None
    limits: PixelStatistics
    """The thresholds on pixel statistics that flag an image."""
    any_scale: bool = False
    """Whether to accept images whose scale is far from `scale`."""
    are_bands_given: bool = False

    @classmethod
    def open(cls, address: StrPath, trust_code: bool) -> "SavedModel":
        """Open the model's folder, or its run's folder. This runs none of the code that the model may contain."""
        store = _folder_of_model(os.fspath(address).removesuffix("model.json"))
        saved = store.read_record("model.json", 1, FORMAT) or {}
        keeps_training_data = saved.pop("keep_training_data", True)  # it changes no caption, so the key omits it
        with reporting_damage(store):
            model, config = Component(**saved["model"]), TrialConfig.from_dict(saved["config"])
            backbone = Backbone(**saved["backbone"] | {"component": Component(**saved["backbone"]["component"])})
            opened = cls(
                store,
                key_of(saved),
                config,
                model,
                backbone,
                saved["widths"],
                saved["vocabulary"],
                Decoding(**saved["decoding"]),
                Rendering.from_dict(saved["rendering"]),
                saved["least_familiar"],
                keeps_training_data,
                Scale.from_dict(saved["scale"]) if saved.get("scale") else None,
                dict(saved.get("limits", {})),
            )
        if not trust_code and (model.source is not None or backbone.component.source is not None):
            raise InputError(
                f"{store.address('model.json')} contains its author's code, which would run with your permissions. "
                "Read the code, and then pass --trust-code or trust_code=True."
            )
        if absent := [file for part in ("model", *backbone.files) if not store.exists(file := f"{part}.safetensors")]:
            raise InputError(f"{store.address()} lacks {some(absent)}. Copy the whole folder.")
        return opened

    def weights(self, part: str) -> bytes:
        return self.store.read(f"{part}.safetensors")

    @cached_property
    def memory(self) -> Memory:
        with reporting_damage(self.store):
            memory = Memory.load(self.store)
            if self.keeps_training_data and len(memory.image_ids) != len(memory.features):
                raise ValueError("index.json does not match model.json")
            return memory


@contextmanager
def reporting_damage(store: Store) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the model in {store.address()} is damaged ({describe(error)}). Copy it again.") from error


def _folder_of_model(address: str) -> Store:
    given = open_store(address)
    for store in (given, open_store(given.address("best"))):
        if store.exists("model.json"):
            return store
        names = [name for name in store.folders("")[:100] if name != "best"]
        if datasets := [store.address(name) for name in names if store.exists(f"{name}/model.json")]:
            raise InputError(f"{store.address()} holds several models. Choose one: {some(datasets)}.")
    raise InputError(f"{given.address('model.json')} does not exist. Name a run's best/ folder before the images.")


def save_model(
    store: Store,
    folder: str,
    task: Task,
    record: TrialRecord,
    backbone: Backbone,
    rendering: Rendering,
    memory: Memory,
    decoding: Decoding,
    scale: Scale | None = None,
    limits: PixelStatistics | None = None,
) -> None:
    """`model.json` is deleted first and written last, so it never describes other weights. All of `memory` is saved."""
    for name in ("model.json", "backbone.safetensors", "classifier.safetensors", "index.json", "index.safetensors"):
        store.delete(f"{folder}/{name}")
    backbone = backbone if "classes" in task.features else backbone.without_classifier()
    for part, file in {"model": record.best_file, **backbone.files}.items():
        store.write(f"{folder}/{part}.safetensors", store.read(file))
    memory.save(store, folder)
    description = {
        "format": FORMAT,
        "trial": task.key,
        "epoch": record.best_epoch,
        "config": task.config.as_dict(),
        "model": asdict(task.model),
        "backbone": asdict(backbone),
        "widths": widths_of(open_arrays(store, task.features)),
        "preprocessing": PREPROCESSING,
        "rendering": rendering.as_dict(),
        "least_familiar": Similarity(memory.features).least_familiar(),
        "keep_training_data": bool(memory.image_ids),
        "scale": scale and scale.as_dict(),
        "limits": limits or {},
        "decoding": asdict(decoding),
        "vocabulary": record.read_vocabulary(store),
    }
    store.write_json(f"{folder}/model.json", description)
