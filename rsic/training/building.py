"""A trial's model and loss, from its settings."""

from collections.abc import Mapping
from functools import partial

from rsic.components import LOSSES, Component
from rsic.config import TrialConfig
from rsic.models.base import Model, ModelSizes
from rsic.recipes import MODELS, recipe_of
from rsic.training.losses import Loss, smoothed

_ARGUMENTS = ("dropout", "coverage_weight", "entropy_weight")


def plain_loss(loss: Component, config: TrialConfig) -> Loss:
    gamma = {} if config.gamma is None else {"gamma": config.gamma}
    return partial(loss.load(LOSSES), **gamma, **config.loss_args)


def build_loss(loss: Component, config: TrialConfig) -> Loss:
    plain = plain_loss(loss, config)
    return partial(smoothed, loss=plain, share=config.label_smoothing) if config.label_smoothing else plain


def build_model(model: Component, config: TrialConfig, widths: Mapping[str, int], vocabulary_size: int) -> Model:
    """`widths` has the number of values of the features in each role."""
    sizes = ModelSizes(
        features=widths.get("cells", widths["pooled"]),
        vocabulary=vocabulary_size,
        embedding=config.embedding_size or 0,
        hidden=config.hidden_size or 0,
        classes=widths.get("classes", 0),
        heads=config.heads or 0,
        layers=config.layers or 0,
        feed_forward=config.feed_forward_size or 0,
    )
    arguments = {name: value for name in _ARGUMENTS if (value := getattr(config, name)) is not None}
    plugin = {"plugin": config.plugin} if recipe_of(config.model).has_plugin else {}
    return model.load(MODELS)(sizes, **arguments, **plugin, **config.model_args)
