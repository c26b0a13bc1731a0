"""The first stage: a loss for each word of the training captions."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from rsic.config import TrialConfig
from rsic.models.base import Batch, Model
from rsic.training.batching import TrainingCaptions
from rsic.training.losses import Loss


def narrowed(batch: Batch, precision: str | None) -> torch.autocast:
    return torch.autocast(batch.targets.device.type, torch.bfloat16, enabled=precision == "bf16")


def batch_loss(model: Model, loss: Loss, batch: Batch, precision: str | None = "fp32") -> Tensor:
    """The mean, over the batch's captions, of the sum over their words."""
    with narrowed(batch, precision):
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
