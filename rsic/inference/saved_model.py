"""A run's `best/`: a self-contained folder with the weights, backbone, preprocessing, vocabulary and index."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from safetensors import SafetensorError

from rsic.errors import InputError, describe, some
from rsic.inference.model_card import completed, model_card
from rsic.inference.scale import UNKNOWN_TILE, Scale
from rsic.inference.screening import PixelStatistics
from rsic.inference.seen import Seen
from rsic.pretrained import adapter
from rsic.pretrained.files import BaseModel, checked_path
from rsic.retrieval.search import Memory, Similarity
from rsic.spec.registry import Component
from rsic.spec.settings import Decoding, TrialConfig
from rsic.store import Damaged, Json, Store, StrPath, key_of, open_store
from rsic.store.base import DAMAGE, check_sum
from rsic.store.best_folder import MODEL_CARD, MODEL_JSON
from rsic.store.shapes import NUMBER, check_shape
from rsic.store.tensors import read_tensors
from rsic.training.records import Task, TrialRecord
from rsic.vision.backbones import Backbone, check_weights
from rsic.vision.extent import ChipSizes, TileSize
from rsic.vision.features import open_arrays, widths_of
from rsic.vision.rendering import PREPROCESSING, Rendering

FORMAT = 2
"""rsic 0.1.0 wrote format 1, which always keeps the training data, and has no `scale`, `limits` or checksums."""

_INDEX = ("index.json", "index.safetensors")
_SEEN = "seen.safetensors"
_OUTSIDE_THE_KEY = {"keep_training_data", "checksum", "checksums", "about"}  # they change no caption
_ADVICE = "Copy the model again, or run its spec again."
_SHAPE: Json = {"config": dict, "model": dict, "backbone": {"component": dict}, "decoding": dict, "vocabulary": object}
_SHAPE |= {"preprocessing": str, "rendering": {"bands": [int], "stretches": dict}, "least_familiar": NUMBER}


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
    preprocessing: str
    rendering: Rendering
    least_familiar: float
    """An image whose similarity to every training image is below this is flagged as unfamiliar."""
    keeps_training_data: bool
    scale: Scale | None
    limits: PixelStatistics
    """The thresholds on pixel statistics that flag an image."""
    checksums: dict[str, int]
    """The CRC-32 of each file."""
    base: BaseModel | None = None
    """The pretrained model that it adapts. Its files are in the folder too."""
    earlier_images: Sequence[str] = ()
    """The digests of the images that the model of its `init_from` was trained on."""
    about: Json | None = None
    """Where it came from, and its scores. A model of rsic 0.1.0 has none."""
    chips: Json | None = None
    """If it was trained on shapes, the `least` side of their chips, and that of a `point`'s."""
    any_scale: bool = False
    """Whether to accept images whose scale is far from `scale`."""
    are_bands_given: bool = False

    @classmethod
    def open(cls, address: StrPath, trust_code: bool, checks_files: bool = True) -> "SavedModel":
        """Open the model's folder, or its run's folder. This runs none of the code that the model may contain.

        Each file is compared with its checksum when it is read. `checks_files` only checks that it exists.
        """
        store = folder_of_model(os.fspath(address).removesuffix(MODEL_JSON))
        try:
            saved = store.read_record(MODEL_JSON, 1, FORMAT, checks_sum=False) or {}
        except Damaged as error:
            raise store.damaged(MODEL_JSON, describe(error.__cause__ or error), _ADVICE) from error
        with store.checking(MODEL_JSON, _ADVICE):
            opened = cls._described(store, saved)
            if outside := opened.backbone.outside_reference():
                raise InputError(
                    f"{store.address(MODEL_JSON)} refers to {outside}, and a saved model may read nothing outside its "
                    "folder. rsic did not write it so. Get the model again from its author."
                )
        with store.checking(MODEL_JSON, f'{_ADVICE} If you have edited it, remove its field "checksum".'):
            check_sum(saved)
        if not trust_code and (opened.model.source is not None or opened.backbone.component.source is not None):
            raise InputError(
                f"{store.address(MODEL_JSON)} contains its author's code, which would run with your permissions. "
                "Read the code, and then pass --trust-code or trust_code=True."
            )
        if absent := [file for file in opened.files if checks_files and not store.exists(file)]:
            raise InputError(f"{store.address()} lacks {some(absent)}. Copy the whole folder.")
        if not checks_files or opened.preprocessing == PREPROCESSING:
            return opened
        return replace(opened, rendering=opened.rendering.as_trained(opened.preprocessing, opened.memory.files))

    @classmethod
    def _described(cls, store: Store, saved: Json) -> "SavedModel":
        check_shape(saved, _SHAPE)
        check_shape(saved, {"about": {"run": str}} if saved.get("about") else {})
        config, component = TrialConfig.from_dict(saved["config"]), Component(**saved["backbone"]["component"])
        check_shape(saved, {"widths": dict.fromkeys(config.kinds, int)})
        return cls(
            store,
            _key(saved),
            config,
            Component(**saved["model"]),
            Backbone(**saved["backbone"] | {"component": component}),
            saved["widths"],
            saved["vocabulary"],
            Decoding(**saved["decoding"]),
            saved["preprocessing"],
            Rendering.from_dict(saved["rendering"]),
            saved["least_familiar"],
            saved.get("keep_training_data", True),
            Scale.from_dict(saved["scale"]) if saved.get("scale") else None,
            dict(saved.get("limits", {})),
            dict(saved.get("checksums", {})),
            BaseModel.of(saved["base_model"], store, "") if config.base_model else None,
            list(saved.get("earlier_images", ())),
            saved.get("about"),
            dict(saved["chips"]) if saved.get("chips") else None,
        )

    @property
    def name(self) -> str:
        """What outputs call it."""
        return _name(self.about, self.key)

    @property
    def chip_sizes(self) -> ChipSizes:
        """No smaller than in training. Without shapes or points in training, they are as large as a usual image."""
        usual = TileSize(self.scale.side.usual, False) if self.scale else UNKNOWN_TILE
        if self.scale and self.scale.footprint and not self.any_scale:
            usual = TileSize(self.scale.footprint.usual, True)
        given = [(self.chips or {}).get(name) for name in ChipSizes._fields]
        return ChipSizes(*(TileSize.of(size) if size else usual for size in given))

    @cached_property
    def seen(self) -> Seen | None:
        return Seen.from_bytes(self._read(_SEEN)) if _SEEN in self.checksums else None

    @property
    def files(self) -> list[str]:
        """Those besides `model.json`."""
        pretrained = [*(self.base.files if self.base else ()), *(adapter.FILES if self.config.lora_rank else ())]
        weights = [f"{part}.safetensors" for part in ("model", *self.backbone.files)]
        return [*weights, *pretrained, *[_SEEN] * (_SEEN in self.checksums), *_INDEX]

    def weights(self, part: str) -> bytes:
        return self._read(f"{part}.safetensors")

    @cached_property
    def memory(self) -> Memory:
        record, arrays = map(self._read, _INDEX)
        with self.store.checking(_INDEX[0], _ADVICE):
            memory = Memory.from_files(record, arrays)
            if self.keeps_training_data and not len(memory.image_ids) == len(memory.captions) == len(memory.features):
                raise ValueError("it does not match model.json")
            return memory

    def damage(self) -> Iterator[Damaged]:
        """This reads every file."""
        for file in self.files:
            try:
                checked_path(self.store, file) if self.base and file in self.base.files else self._read(file)
                if file == _INDEX[-1]:
                    len(self.memory.features)
            except Damaged as error:
                yield error

    def _read(self, file: str) -> bytes:
        """A model of rsic 0.1.0 has no checksums, except that its backbone's digest is one."""
        try:
            data = self.store.read(file)
        except FileNotFoundError:
            raise self.store.damaged(file, None, _ADVICE) from None
        with self.store.checking(file, _ADVICE):
            if self.checksums and zlib.crc32(data) != self.checksums.get(file):
                raise ValueError("its checksum is wrong")
            if not self.checksums and file.endswith(".safetensors"):
                check_weights(data, PurePosixPath(self.backbone.files.get(file.partition(".")[0], "")).stem)
        return data


def _key(description: Json) -> str:
    return key_of({name: description[name] for name in description.keys() - _OUTSIDE_THE_KEY})


def _name(about: Json | None, key: str) -> str:
    return f"{about['run'] if about else 'model'}@{key[:8]}"


def first_damage(store: Store, folder: str) -> str | None:
    """What is wrong with the model in a folder of a store, as a sentence without its full stop."""
    try:
        saved = SavedModel.open(store.address(folder), trust_code=True, checks_files=False)
        return next((error.summary for error in saved.damage()), None)
    except InputError as error:
        return error.summary if isinstance(error, Damaged) else f"the model in {store.address(folder)} cannot be opened"


@contextmanager
def reporting_damage(store: Store) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, *DAMAGE, RuntimeError) as error:
        raise InputError(f"the model in {store.address()} is damaged ({describe(error)}). {_ADVICE}") from error


def folder_of_model(address: str) -> Store:
    given = open_store(address)
    for store in (given, open_store(given.address("best"))):
        if store.exists(MODEL_JSON):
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
    earlier_images: Sequence[str] = (),
    *,
    origin: Json | None = None,
    seen: Seen | None = None,
    chips: Json | None = None,
) -> None:
    """`model.json` is deleted first and written last, so it never describes other weights. All of `memory` is saved."""
    for name in (MODEL_JSON, "backbone.safetensors", "classifier.safetensors", "index.json", "index.safetensors"):
        store.delete(f"{folder}/{name}")
    backbone = backbone if "classes" in task.features else backbone.without_classifier()
    files = {f"{part}.safetensors": backbone.read(store, part) for part in backbone.files}
    files |= {
        "model.safetensors": read_tensors(store, record.best_file),
        **dict(zip(_INDEX, memory.as_files(), strict=True)),
    }
    files |= {_SEEN: seen.as_bytes()} if seen else {}
    if task.base:
        task.base.copied_to(store, f"{folder}/")
    if task.base and task.config.lora_rank:
        files |= adapter.adapter_files(files["model.safetensors"], task.config.lora_rank, task.base)
    for name, data in files.items():
        store.write(f"{folder}/{name}", data)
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
        "checksums": {name: zlib.crc32(data) for name, data in files.items()},
        "vocabulary": record.read_vocabulary(store),
    }
    description |= {"base_model": task.base.as_dict()} if task.base else {}
    description |= {"earlier_images": list(earlier_images)} if earlier_images else {}
    description |= {"chips": chips} if chips else {}
    if origin:
        description = {"format": FORMAT, "about": (about := completed(origin, rendering, scale))} | description
        card = model_card(_name(about, _key(description)), about, task.config, rendering, scale, chips)
        store.write(f"{folder}/{MODEL_CARD}", card.encode(errors="replace"))
    store.write_record(f"{folder}/{MODEL_JSON}", description)
