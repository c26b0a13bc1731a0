"""A base model's files. They are downloaded once, into the store, where workers and later runs read them."""

import hashlib
import json
import math
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from rsic.errors import InputError, describe
from rsic.spec.registry import repository_and_revision
from rsic.store import Json, Store, key_of
from rsic.store.best_folder import MODEL_JSON

FORMAT = 1
LARGE_PARAMETERS = 10**9
STORED_NAME = re.compile(r"base-([0-9a-f]{16})-[\w.-]+")

_SMALL_FILES = ("*.json", "*.txt", "*.jinja", "*.model", "*.tiktoken")
_WEIGHTS, _PICKLED = ("model.safetensors", "model-*.safetensors"), ("pytorch_model.bin", "pytorch_model-*.bin")
# With the first, transformers would load another base model, by name.
_LEFT_OUT = ("adapter_config.json", "pytorch_model.bin.index.json", "*/*")
# Each of these can name code on the hub.
_CODE_KEYS = ("auto_map", "attn_implementation", "experts_implementation", "custom_pipelines")
# A vision tower from timm could load another model, by name or path.
_NAMES_A_MODEL = re.compile(r'(?:local.dir|hf.hub):[^"]*|"checkpoint_path": "[^"]+"', re.IGNORECASE)


@dataclass(frozen=True)
class BaseModel:
    name: str
    """On the hub, or the folder that it was read from."""
    commit: str | None
    digests: dict[str, str]
    """The SHA-256 of each file, by its name in the model's folder."""
    parameters: int
    store: Store = field(compare=False, repr=False)
    folder: str = field(default="backbones/", compare=False, repr=False)
    """Where the store has the files."""
    is_fast: bool = True
    """Whether it takes the fast path. A sweep finds that out after it has fetched the model."""

    @classmethod
    def of(cls, stored: Json, store: Store, folder: str = "backbones/") -> "BaseModel":
        model = cls(**stored, store=store, folder=folder)
        if "adapter_config.json" in model.digests or not all(map(STORED_NAME.fullmatch, model.stored_names.values())):
            raise ValueError("it names a file that a base model cannot have")
        return model

    def as_dict(self) -> Json:
        return {name: value for name, value in vars(self).items() if name not in ("store", "folder")}

    def __hash__(self) -> int:
        return hash(self.identity)

    @property
    def identity(self) -> str:
        """What enters a key."""
        return key_of(self.commit, self.digests)

    @property
    def is_large(self) -> bool:
        """A large model is loaded in bf16, and its trials take a whole GPU."""
        return self.parameters > LARGE_PARAMETERS

    @property
    def weight_bytes(self) -> int:
        """Once it is loaded."""
        return self.parameters * (2 if self.is_large else 4)

    @property
    def stored_names(self) -> dict[str, str]:
        """A stored file is named after its contents, so it never changes, and a node may keep its copy."""
        return {name: f"base-{digest[:16]}-{name}" for name, digest in self.digests.items()}

    @property
    def files(self) -> list[str]:
        return [self.folder + name for name in self.stored_names.values()]

    def copied_to(self, store: Store, folder: str = "backbones/") -> "BaseModel":
        copy = replace(self, store=store, folder=folder)
        for source, target in zip(self.files, copy.files, strict=True):
            if store == self.store and source != target:
                checked_path(store, source)
                store.link(target, source)
            elif not store.exists(target):
                with checked_path(self.store, source).open("rb") as file:
                    store.upload(target, file)
        return copy

    @contextmanager
    def opened(self, has_weights: bool = True) -> Iterator[Path]:
        """A folder on this machine that transformers can load, and that names no code. It may raise `Damaged`."""
        with tempfile.TemporaryDirectory(prefix="rsic-") as temporary:
            for name, file in zip(self.digests, self.files, strict=True):
                if name.endswith("config.json"):
                    settings = _without_code(json.loads(checked_path(self.store, file).read_bytes()))
                    if outside := _NAMES_A_MODEL.search(text := json.dumps(settings)):
                        raise InputError(
                            f"{self.name} refers to {outside[0]}, outside its files. Choose another model."
                        )
                    Path(temporary, name).write_text(text)
                elif has_weights or not name.endswith(".safetensors"):
                    Path(temporary, name).symlink_to(checked_path(self.store, file).absolute())
            yield Path(temporary)


def checked_path(store: Store, file: str) -> Path:
    """One of a base model's stored files, on this machine's disk."""
    for _ in range(2):  # the damage may be only in this node's copy
        try:
            if f"base-{_digest(path := store.local(file))[:16]}-" in file:
                return path
        except FileNotFoundError:
            raise store.damaged(file, None) from None
        store.discard_copy(file)
    raise store.damaged(file, "its checksum is wrong")


@dataclass(frozen=True)
class BaseModelRequest:
    name: str
    setting: str
    """`model`, `language_model` or `bertscore`."""
    salt: str = ""
    """That of a fresh run, whose own download leaves the base model of other runs as it is."""

    @property
    def record_file(self) -> str:
        origin = {file.name: _digest(file) for file in _wanted(self._folder)} if self._folder else None
        return f"backbones/{key_of(FORMAT, 'base model', self.name, self.setting, origin, self.salt)}.json"

    def stored(self, store: Store) -> BaseModel | None:
        """None if it was never fetched, or has lost a file."""
        if not (record := store.read_record(file := self.record_file, FORMAT)):
            return None
        with store.checking(file):
            model = BaseModel.of(record["base_model"], store)
        return model if all(map(store.exists, model.files)) else None

    def check(self) -> None:
        """Refuse what can be refused without a download."""
        if self._folder:
            self._check_config(self._folder)
        elif self.name.startswith((".", "/", "~")) or self.name.count("/") > 1:
            raise InputError(f"{self.setting}: the folder {self.name} does not exist. Check the path.")

    def fetch(self, store: Store) -> BaseModel:
        with tempfile.TemporaryDirectory(prefix="rsic-") as temporary:
            folder, commit = self._downloaded()
            files = _as_safetensors(_wanted(folder), Path(temporary))
            if not (weights := [file for file in files if file.suffix == ".safetensors"]):
                raise InputError(f"{self.setting}: {self.name} has no model.safetensors. Name a model with weights.")
            digests = {file.name: _digest(file) for file in files}
            model = BaseModel(self.name, commit, digests, sum(map(self._parameters_in, weights)), store)
            for file, target in zip(files, model.files, strict=True):
                with file.open("rb") as source:
                    store.upload(target, source)
        store.write_record(self.record_file, {"format": FORMAT, "name": self.name, "base_model": model.as_dict()})
        return model

    @property
    def _folder(self) -> Path | None:
        return folder if (folder := Path(self.name).expanduser()).is_dir() else None

    def _downloaded(self) -> tuple[Path, str | None]:
        """The folder and the commit. The configuration comes first, so that a wrong model costs no download."""
        self.check()
        if self._folder:
            return self._folder, None
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        def download(revision: str | None, patterns: tuple[str, ...]) -> Path:
            only: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": list(_LEFT_OUT)}
            try:
                with disable_progress_bars():
                    return Path(snapshot_download(repository, revision=revision, **only))
            except Exception as error:
                raise InputError(
                    f"{self.setting}: {self.name} cannot be downloaded ({describe(error)}).\nCheck the name, and set "
                    "HF_TOKEN for a gated model. Without internet, name a folder from `hf download --local-dir`."
                ) from error

        repository, revision = repository_and_revision(self.name)
        self._check_config(folder := download(revision, _SMALL_FILES))
        if not any(download(folder.name, _WEIGHTS).glob("model*.safetensors")):
            download(folder.name, _PICKLED)
        return folder, folder.name

    def _check_config(self, folder: Path) -> None:
        from transformers.models.auto import modeling_auto as auto

        about = f"{self.setting}: {self.name}"
        try:
            config = json.loads((folder / "config.json").read_bytes())
            kind = config["model_type"]
        except (OSError, ValueError, LookupError, TypeError):
            advice = "set init_from to continue a saved model" if (folder / MODEL_JSON).exists() else "check the name"
            raise InputError(f"{about} has no config.json that names a model_type, so {advice}.") from None
        what, known = {
            "model": ("an image-to-text model", auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES),
            "language_model": ("a causal language model", auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
            "bertscore": ("a text encoder like BERT", auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
        }[self.setting]
        if kind not in known and config.get("auto_map"):
            raise InputError(f"{about} needs code from its repository, which rsic never runs. Choose another model.")
        if kind not in known:
            hint = " An image encoder goes into backbone, and a language model into language_model, with model: prefix."
            raise InputError(
                f'{about} has the type "{kind}", which is not {what}. Name one.' + hint * (self.setting == "model")
            )
        if config.get("quantization_config"):
            raise InputError(f"{about} is quantized, and rsic fine-tunes only full weights. Name the original model.")

    def _parameters_in(self, file: Path) -> int:
        from safetensors import SafetensorError, safe_open

        try:
            with safe_open(file, "np") as tensors:
                return sum(math.prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(f"{self.setting}: {file} is damaged ({error}). Download it again.") from error


def _wanted(folder: Path) -> list[Path]:
    def matching(patterns: tuple[str, ...]) -> list[Path]:
        files = (file for file in sorted(folder.iterdir()) if file.is_file() and re.fullmatch(r"[\w.-]+", file.name))
        return [file for file in files if file.name not in _LEFT_OUT and any(fnmatch(file.name, p) for p in patterns)]

    return matching(_SMALL_FILES) + (matching(_WEIGHTS) or matching(_PICKLED))


def _as_safetensors(files: list[Path], temporary: Path) -> list[Path]:
    """Older models have pickled weights. They are read without running code, and never stored."""
    if not (pickled := [file for file in files if file.suffix == ".bin"]):
        return files
    import safetensors.torch
    import torch

    try:
        state = {k: v.contiguous().clone() for f in pickled for k, v in torch.load(f, "cpu", weights_only=True).items()}
    except Exception as error:
        raise InputError(f"{pickled[0]} holds more than weights, or is cut off. Use a model.safetensors.") from error
    safetensors.torch.save_file(state, converted := temporary / "model.safetensors", {"format": "pt"})
    return [*(file for file in files if file not in pickled), converted]


def _without_code(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    return {key: _without_code(value) for key, value in settings.items() if not any(k in key for k in _CODE_KEYS)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
