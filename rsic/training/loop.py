"""The epoch loop. It knows nothing of Ray or of storage."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from rsic.config import Decoding
from rsic.data.vocabulary import Vocabulary
from rsic.decoding.captions import write_captions
from rsic.errors import RsicError
from rsic.metrics.cider import Cider
from rsic.models.base import Model
from rsic.training.adam import Adam
from rsic.training.batching import TrainingCaptions
from rsic.training.building import build_loss, build_model
from rsic.training.inputs import Inputs
from rsic.training.resuming import seeded
from rsic.training.scst import Reward, SelfCritical
from rsic.training.split import Split
from rsic.training.task import Task
from rsic.training.teacher_forcing import TeacherForcing
from rsic.vision.features import widths_of

_VALIDATION_BATCH = 256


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
