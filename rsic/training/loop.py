"""The training loop of a step-by-step decoder. It uses neither Ray nor the store.

Checkpoints and seeding make resumed training equal to uninterrupted training, bit for bit.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from rsic.data.dataset import Words
from rsic.data.splits import Split
from rsic.data.tokenizer import Tokenizer
from rsic.decoding.captions import write_captions
from rsic.errors import RsicError
from rsic.metrics.cider import Cider
from rsic.models.base import Batch, Model, ModelSizes
from rsic.spec.registry import LOSSES, MODELS, Component, recipe_of
from rsic.spec.settings import Decoding, TrialConfig, model_arguments
from rsic.training.batching import Inputs, TrainingCaptions, mixed_precision
from rsic.training.losses import Loss, smoothed
from rsic.training.optimizer import build_optimizer, learning_rate_at, optimizer_step
from rsic.training.records import Task
from rsic.training.scst import Reward, SelfCritical
from rsic.vision.features import widths_of

_VALIDATION_BATCH = 256


def build_loss(loss: Component, config: TrialConfig) -> Loss:
    gamma = {} if config.gamma is None else {"gamma": config.gamma}
    plain = partial(loss.load(LOSSES), **gamma, **config.loss_args)
    return partial(smoothed, loss=plain, share=config.label_smoothing) if config.label_smoothing else plain


def build_model(model: Component, config: TrialConfig, widths: Mapping[str, int], vocabulary_size: int) -> Model:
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
    """The loss is summed over each caption's tokens, and averaged over the batch's captions."""
    with mixed_precision(batch, precision):
        logits, extra_loss = model(batch)
    return (loss(logits.float(), batch.targets).sum() + extra_loss) / len(batch.image_of)


class TeacherForcing:
    def __init__(self, config: TrialConfig, captions: TrainingCaptions, loss: Loss) -> None:
        assert config.batch_size and config.learning_rate
        self._config, self.captions, self.loss, self._batch_size = config, captions, loss, config.batch_size
        self._batches = math.ceil(len(captions) / config.batch_size)

    def learning_rate(self, epoch: int, batch: int) -> float:
        """Epochs and batches count from 1."""
        return learning_rate_at(self._config, (epoch - 1) * self._batches + batch, self._batches)

    def batches(self, random: np.random.Generator) -> Iterator[Batch]:
        return self.captions.shuffled(self._batch_size, random, self._config.batch_by)

    def measures(self, model: Model, random: np.random.Generator) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """For each batch of an epoch: its size and its mean measures. The optimizer minimises `loss`."""
        model.train()
        for batch in self.batches(random):
            yield len(batch.image_of), {"loss": batch_loss(model, self.loss, batch, self._config.precision)}


class Examples:
    """The training and validation splits, ready for a model. Fused trials share them."""

    def __init__(self, train: Split, val: Split, tokenizer: Tokenizer, inputs: Inputs, max_words: int) -> None:
        """`inputs` has the rows of the training images, and its arrays hold the validation images too."""
        self.train, self.tokenizer, self.inputs, self._max_words = train, tokenizer, inputs, max_words
        self.device, self.val, self._cider = (
            inputs.device,
            replace(inputs, rows=np.array(val.rows)),
            Cider(val.captions),
        )
        self.val_captions = TrainingCaptions(val.captions_for(tokenizer), self.val, tokenizer, max_words)
        self.as_scored = partial(val.as_scored, tokenizer=tokenizer)

    @cached_property
    def captions(self) -> TrainingCaptions:
        return TrainingCaptions(self.train.captions_for(self.tokenizer), self.inputs, self.tokenizer, self._max_words)

    def cider_of(self, captions: Sequence[Words]) -> float:
        """CIDEr-D of a caption for each validation image."""
        return float(self._cider.scores(list(map(self.as_scored, captions))).mean())


class Trainer:
    def __init__(self, task: Task, data: Examples, build: Callable[[], Model] | None = None) -> None:
        """`build` makes the model, if `build_model` cannot."""
        config = self.config = task.config
        assert task.loss and config.seed is not None
        self.data, self.seed, self.has_own_loss = data, config.seed, task.loss.source is not None
        self.stage: TeacherForcing | SelfCritical
        if config.scst == "none":
            self.stage = TeacherForcing(config, data.captions, build_loss(task.loss, config))
        else:
            self.stage = SelfCritical(config, data.inputs, Reward(data.train.captions, data.tokenizer, data.as_scored))
        build = build or partial(build_model, task.model, config, widths_of(data.inputs.arrays), len(data.tokenizer))
        with seeded(self.seed, 0, data.device):
            self.model = build().to(data.device)
        self.optimizer = build_optimizer(self.model, config.optimizer, config.weight_decay)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """One pass over the training split. Returns the mean of each measure. Epochs count from 1."""
        totals: dict[str, Tensor] = {}
        seen = 0
        with seeded(self.seed, epoch, self.data.device) as random:
            for batch, (size, measures) in enumerate(self.stage.measures(self.model, random), 1):
                rate = self.stage.learning_rate(epoch, batch)
                optimizer_step(self.optimizer, measures["loss"], rate, self.config.grad_clip)
                totals = {name: totals.get(name, 0) + value.detach() * size for name, value in measures.items()}
                seen += size
        means = {name: total.item() / seen for name, total in totals.items()}
        if error := self.divergence(means["loss"], epoch):
            raise error
        return means

    def divergence(self, loss: float, epoch: int) -> RsicError | None:
        stage, prefix = ("epoch", "") if self.config.scst == "none" else ("SCST epoch", "scst_")
        message = f"the loss is {loss} in {stage} {epoch}. Lower {prefix}learning_rate, or check the loss."
        return None if math.isfinite(loss) else RsicError(message)

    def validation_batches(self, random: np.random.Generator) -> Iterator[Batch]:
        return self.data.val_captions.shuffled(min(_VALIDATION_BATCH, self.model.rows_at_once), random, by="image")

    @torch.no_grad()
    def validation_loss(self) -> float:
        """The mean cross-entropy of a validation caption. It ignores the trial's loss, so trials are comparable."""
        self.model.eval()
        with seeded(self.seed, 0, self.data.device) as random:
            batches = self.validation_batches(random)
            total = sum(cross_entropy(self.model(batch)[0], batch.targets, reduction="sum") for batch in batches)
        return float(total) / len(self.data.val_captions)

    def validate(self) -> float:
        """CIDEr-D of the greedy captions on the validation split."""
        data = self.data
        return data.cider_of(write_captions(self.model, data.val, data.tokenizer, Decoding(self.config.max_words)))


@contextmanager
def seeded(seed: int, epoch: int, device: torch.device) -> Iterator[np.random.Generator]:
    """Each epoch has its own random streams, so a checkpoint needs no generator state."""
    random = np.random.default_rng([seed, epoch])
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(int(random.integers(2**63)))
        yield random
