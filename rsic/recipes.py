"""The table of models: where each one's code lies, the settings that it obeys, and their defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rsic.components import REGION_BACKBONES, is_transformers_model, is_user_code, parts_of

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
    "consensus": Recipe("rsic.retrieval.consensus:Consensus", _KERNEL, reads=("pooled",)),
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
