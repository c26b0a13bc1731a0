"""The training loop of a step-by-step decoder. It knows nothing of Ray or of storage."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from rsic.data.splits import Split
from rsic.data.tokenizer import Vocabulary
from rsic.decoding.captions import write_captions
from rsic.errors import RsicError
from rsic.metrics.cider import Cider
from rsic.models.base import Batch, Model, ModelSizes
from rsic.spec.registry import LOSSES, MODELS, Component, recipe_of
from rsic.spec.settings import Decoding, TrialConfig, model_arguments
from rsic.training.batching import Inputs, TrainingCaptions, mixed_precision
from rsic.training.checkpoints import Adam, seeded
from rsic.training.losses import Loss, smoothed
from rsic.training.records import Task
from rsic.training.scst import Reward, SelfCritical
from rsic.vision.features import widths_of

_VALIDATION_BATCH = 256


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
    plugin = {"plugin": config.plugin} if recipe_of(config.model).has_plugin else {}
    return model.load(MODELS)(sizes, **model_arguments(config), **plugin, **config.model_args)


def batch_loss(model: Model, loss: Loss, batch: Batch, precision: str | None = "fp32") -> Tensor:
    """The mean, over the batch's captions, of the sum over their words."""
    with mixed_precision(batch, precision):
        logits, extra_loss = model(batch)
    return (loss(logits.float(), batch.targets).sum() + extra_loss) / len(batch.image_of)


class TeacherForcing:
    def __init__(self, config: TrialConfig, captions: TrainingCaptions, loss: Loss) -> None:
        assert config.batch_size and config.learning_rate
        self._config, self._captions, self._loss, self._batch_size = config, captions, loss, config.batch_size
        self._rate, self._batches = config.learning_rate, -(-len(captions) // config.batch_size)

    def learning_rate(self, epoch: int, batch: int) -> float:
        steps, warm_up = (epoch - 1) * self._batches + batch, self._config.warmup_epochs * self._batches
        return self._rate * min(steps / warm_up, 1) if warm_up else self._rate

    def measures(self, model: Model, random: np.random.Generator) -> Iterator[tuple[int, dict[str, Tensor]]]:
        model.train()
        for batch in self._captions.shuffled(self._batch_size, random, self._config.batch_by):
            yield len(batch.image_of), {"loss": batch_loss(model, self._loss, batch, self._config.precision)}


class Stage(Protocol):
    def learning_rate(self, epoch: int, batch: int) -> float:
        """Both count from 1."""

    def measures(self, model: Model, random: np.random.Generator) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """For each batch of an epoch: its size, and its means. The one named `loss` is minimised."""


class Trainer:
    def __init__(self, task: Task, train: Split, val: Split, vocabulary: Vocabulary, inputs: Inputs) -> None:
        """`inputs` is of the training images, and its arrays hold the validation images too."""
        config = self._config = task.config
        assert task.loss and config.seed is not None
        self._seed, self._device, self._vocabulary = config.seed, inputs.device, vocabulary
        self._val, self._cider = replace(inputs, rows=np.array(val.rows)), Cider(val.captions)
        self._val_captions = TrainingCaptions(val.captions, self._val, vocabulary, config.max_words)
        self._stage: Stage
        if config.scst == "none":
            captions = TrainingCaptions(train.captions, inputs, vocabulary, config.max_words)
            self._stage = TeacherForcing(config, captions, build_loss(task.loss, config))
        else:
            self._stage = SelfCritical(config, inputs, Reward(train.captions, vocabulary))
        with seeded(self._seed, 0, self._device):
            self.model = build_model(task.model, config, widths_of(inputs.arrays), len(vocabulary)).to(self._device)
        self.optimizer = Adam(self.model.parameters())

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """One pass over the training split. Gives the means of its measures. Epochs count from 1."""
        totals: dict[str, Tensor] = {}
        seen = 0
        with seeded(self._seed, epoch, self._device) as random:
            for batch, (size, measures) in enumerate(self._stage.measures(self.model, random), 1):
                self.optimizer.descend(measures["loss"], self._stage.learning_rate(epoch, batch))
                totals = {name: totals.get(name, 0) + value.detach() * size for name, value in measures.items()}
                seen += size
        means = {name: total.item() / seen for name, total in totals.items()}
        if not math.isfinite(means["loss"]):
            stage, prefix = ("epoch", "") if self._config.scst == "none" else ("SCST epoch", "scst_")
            raise RsicError(
                f"the loss is {means['loss']} in {stage} {epoch}. Lower {prefix}learning_rate, or check the loss."
            )
        return means

    @torch.no_grad()
    def validation_loss(self) -> float:
        """Ordinary cross entropy of a validation caption, whatever the trial's loss, so that losses can be compared."""
        self.model.eval()
        with seeded(self._seed, 0, self._device) as random:
            batches = self._val_captions.shuffled(_VALIDATION_BATCH, random, by="image")
            total = sum(cross_entropy(self.model(batch)[0], batch.targets, reduction="sum") for batch in batches)
        return float(total) / len(self._val_captions)

    def validate(self) -> float:
        """CIDEr-D of the greedy captions on the validation split."""
        captions = write_captions(self.model, self._val, self._vocabulary, Decoding(self._config.max_words))
        return float(self._cider.scores(captions).mean())
