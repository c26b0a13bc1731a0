"""The models, losses and backbones that a spec can name, and a user's own code as `file.py:name`."""

import hashlib
import importlib.util
import pkgutil
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rsic.errors import InputError, describe, suggestion

# Entries are import paths, so that a spec is checked without importing torch.
LOSSES = {
    "pce": "rsic.training.losses:positive_cross_entropy",
    "nce": "rsic.training.losses:negative_cross_entropy",
    "pnce": "rsic.training.losses:positive_negative_cross_entropy",
    "tce": "rsic.training.losses:truncated_cross_entropy",
}
DETECTOR, BOTTOM_UP = "faster-rcnn", "bottom-up"
REGION_BACKBONES = (DETECTOR, BOTTOM_UP)
# Any other backbone is looked up in timm or, if its name holds a slash, in transformers.
BACKBONES = {
    "alexnet": "rsic.vision.torchvision_backbones:alexnet",
    "vgg16": "rsic.vision.torchvision_backbones:vgg16",
    "googlenet": "rsic.vision.torchvision_backbones:googlenet",
    DETECTOR: "rsic.vision.detector:faster_rcnn",
}

Settings = Mapping[str, Any]

_TRAINING = {"loss": "pce", "label_smoothing": 0.0, "precision": "fp32", "seed": 0}
_LI = _TRAINING | {"hidden_size": 512, "batch_size": 64, "batch_by": "caption"}
_LI |= {"learning_rate": 1e-4, "warmup_epochs": 0.0, "epochs": 50, "embedding_size": 512}
_ZHAO = _TRAINING | {"hidden_size": 512, "batch_size": 80, "batch_by": "image", "dropout": 0.1}
_ZHAO |= {"learning_rate": 5e-4, "warmup_epochs": 1.0, "epochs": 10}
_ZHAO_LSTM = _ZHAO | {"embedding_size": 512}
_SOFT = _LI | {"coverage_weight": 1.0}
_STACK = {"layers": 6, "heads": 8, "feed_forward_size": 2048}
_SCST = {"scst_epochs": 5, "scst_learning_rate": 1e-5, "scst_batch_size": 16, "scst_captions": 4}
_KERNEL = {"kernel_scale": 1.0, "ridge": 1.0}

# The models of a sweep share these. Unless all are of Zhao et al., both are 1.
ZHAO_SHARED = {"min_word_count": 5, "beam_width": 4}
# `preset: small` puts these in place of the papers' values.
SMALL: dict[str, float] = {
    "embedding_size": 128,
    "hidden_size": 128,
    "layers": 2,
    "heads": 4,
    "feed_forward_size": 256,
    "grid_size": 3,
}
SMALL |= {"learning_rate": 2e-3, "epochs": 10, "scst_epochs": 3, "scst_learning_rate": 1e-4}


def is_user_code(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


def parts_of(backbone: str) -> list[str]:
    """The backbones that `A+B` joins; none for any other name."""
    is_joined = "+" in backbone and not is_user_code(backbone) and not Path(backbone).is_dir()
    return [part.strip() for part in backbone.split("+")] if is_joined else []


def is_transformers_model(name: str) -> bool:
    """`OWNER/MODEL` on Hugging Face's hub, or the folder of such a model."""
    return "/" in name and not name.startswith("hf-hub:") and not is_user_code(name) and not parts_of(name)


@dataclass(frozen=True)
class Component:
    """A name from a spec. A user's file travels as its text, so workers need no copy of it."""

    name: str
    source: str | None = field(default=None, repr=False)

    @classmethod
    def named(cls, name: str) -> "Component":
        if not is_user_code(name):
            return cls(name)
        path = Path(name.rpartition(":")[0]).expanduser()
        try:
            return cls(name, importlib.util.decode_source(path.read_bytes()))
        except (OSError, SyntaxError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or describe(error)
            raise InputError(f"{path} cannot be read ({cause}). Check the path in {name}.") from error

    @property
    def identity(self) -> str:
        """What enters a key. Moving a user's file changes nothing; editing it does."""
        if self.source is None:
            return self.name
        return f"{hashlib.sha256(self.source.encode()).hexdigest()}:{self.name.rpartition(':')[2]}"

    def load(self, table: Mapping[str, str]) -> Callable[..., Any]:
        if self.source is None:
            return pkgutil.resolve_name(table[self.name])
        file, _, attribute = self.name.rpartition(":")
        module = type(sys)(f"rsic_user_{self.identity[:16]}")
        module.__file__ = file
        sys.modules[module.__name__] = module  # dataclasses look their module up
        with self.blamed("cannot be run (it may import installed packages, but no other file of yours)"):
            exec(compile(self.source, file, "exec"), vars(module))
        if not callable(found := getattr(module, attribute, None)):
            raise InputError(f'{file} defines no function or class "{attribute}".{suggestion(attribute, vars(module))}')
        return found

    @contextmanager
    def blamed(self, what: str) -> Iterator[None]:
        """Turn an exception into a message that names this component, and the line if it is in the user's file."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            file = self.name.rpartition(":")[0]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            place = f", line {lines[-1]}," if lines else ""
            raise InputError(f"{self.name}{place} {what}: {describe(error)}") from error


@dataclass(frozen=True)
class Recipe:
    path: str
    """An import path, so that a spec is checked without importing torch."""
    settings: Settings
    reads: tuple[str, ...] = ("cells",)
    """`pooled`, `cells` (a grid or regions) or both."""
    has_plugin: bool = False
    needs_classes: bool = False
    retrieves: bool = False
    is_zhaos: bool = False
    trial: str = "rsic.training.decoder:DecoderTrial"
    """The class that trains it and captions with it. See `rsic.training.trial.Trial`."""
    is_light: bool = False
    """It trains in seconds and needs no torch, so the driver trains it and no worker is started."""


RECIPES = {
    "lstm": Recipe("rsic.models.lstm:Lstm", _LI, reads=("pooled",)),
    "soft": Recipe("rsic.models.soft:Soft", _SOFT),
    "hard": Recipe("rsic.models.hard:Hard", _LI | {"entropy_weight": 0.002}),
    "fc-att": Recipe("rsic.models.soft:FcAttention", _SOFT, needs_classes=True),
    "sm-att": Recipe("rsic.models.soft:SoftmaxAttention", _SOFT, needs_classes=True),
    "nic": Recipe("rsic.models.nic:Nic", _ZHAO_LSTM, reads=("pooled", "cells"), has_plugin=True, is_zhaos=True),
    "adaptive": Recipe("rsic.models.adaptive:Adaptive", _ZHAO_LSTM, has_plugin=True, is_zhaos=True),
    "updown": Recipe("rsic.models.updown:UpDown", _ZHAO_LSTM, has_plugin=True, is_zhaos=True),
    "transformer": Recipe("rsic.models.transformer:Transformer", _ZHAO | _STACK, is_zhaos=True),
    "retrieval": Recipe("rsic.models.transformer:Retrieval", _ZHAO | _STACK, retrieves=True, is_zhaos=True),
    "consensus": Recipe(
        "rsic.retrieval.consensus:Consensus",
        _KERNEL,
        reads=("pooled",),
        trial="rsic.training.consensus:ConsensusTrial",
        is_light=True,
    ),
}
MODELS = {name: recipe.path for name, recipe in RECIPES.items()}

_OWN = Recipe("", _LI, reads=("pooled", "cells"))


def recipe_of(model: str) -> Recipe:
    return RECIPES.get(model, _OWN)


def is_trained(model: str) -> bool:
    """Whether it learns by gradient steps."""
    return "loss" in recipe_of(model).settings


def are_zhaos(models: list[str]) -> bool:
    """Whether a sweep takes its vocabulary and beam from Zhao et al.: only if all its trained models are theirs."""
    trained = [recipe_of(model) for model in models if is_trained(model)]
    return bool(trained) and all(recipe.is_zhaos for recipe in trained)


def defaults(trial: Settings, preset: str) -> dict[str, Any]:
    """The settings that a trial obeys, given the choices made for it so far."""
    recipe = recipe_of(trial["model"])
    dependent: list[tuple[object, Settings]] = [
        (trial.get("loss") == "tce", {"gamma": 0.1}),
        (trial.get("plugin") in ("v", "vt"), _STACK),
        (trial.get("plugin") == "vt" or recipe.retrieves, {"search": "exact"}),
        (trial.get("features") == "grid", {"grid_size": None}),
        (trial["model"] == "consensus", {"folds": None}),
        (trial.get("adapt_epochs"), {"adapt_learning_rate": 3e-4}),
        (trial.get("scst") in ("beam", "sample"), _SCST),
    ]
    obeyed = {**recipe.settings, **{k: v for applies, more in dependent if applies for k, v in more.items()}}
    return {key: SMALL.get(key, value) for key, value in obeyed.items()} if preset == "small" else obeyed


def obstacle(key: str, value: Any, trial: Settings) -> str | None:
    """Why a trial, as chosen so far, cannot take this value."""
    model, backbone = trial["model"], value if key == "backbone" else trial["backbone"]
    recipe, has_regions, parts = recipe_of(model), backbone in REGION_BACKBONES, parts_of(backbone)
    match key, value:
        case "backbone", _ if len(set(parts)) < len(parts):
            return "it joins a backbone to itself"
        case "backbone", _ if {"", *REGION_BACKBONES} & {*parts}:
            return "+ joins different backbones that give pooled features, as in resnet18+resnet50"
        case "backbone", _ if parts and "pooled" not in recipe.reads:
            return f"{model} attends over a grid, and joined backbones give pooled features alone"
        case "backbone", _ if recipe.needs_classes and (
            has_regions or is_user_code(value) or is_transformers_model(value)
        ):
            return f"{model} reads a classifier's scores, and this backbone has none"
        case "plugin", "v" | "vt" if not recipe.has_plugin:
            takers = ", ".join(name for name, other in RECIPES.items() if other.has_plugin)
            return f"{model} takes no plug-in (those that do: {takers})"
        case "features", "pooled" if trial["plugin"] != "none":
            return "a plug-in attends over a grid or regions, and pooled features have no cells"
        case "features", "pooled" if "pooled" not in recipe.reads:
            return f"{model} attends over a grid or regions, and pooled features have no cells"
        case "features", "grid" | "regions" if "cells" not in recipe.reads:
            return f"{model} reads pooled features alone"
        case "features", "grid" if has_regions:
            return f"{backbone} gives regions, and no grid"
        case "features", "regions" if not has_regions:
            return f"{backbone} gives a grid; regions come from the backbones {' and '.join(REGION_BACKBONES)}"
        case "views", _ if value > 1 and has_regions:
            return f"{backbone} gives regions, which cannot be turned"
        case "views", _ if value > 1 and trial["features"] != "pooled":
            return f"views are averaged in pooled features, and {model} reads a {trial['features']}"
        case "adapt_epochs", _ if value and has_regions:
            return f"{backbone} cannot be adapted"
        case "adapt_epochs", _ if value and recipe.needs_classes:
            return f"{model} reads the backbone's classifier, which adapting would leave behind"
        case "scst", "beam" | "sample" if not is_trained(model):
            return f"{model} takes no gradient steps"
    return None
