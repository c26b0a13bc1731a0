"""Fused `lstm` trials: an epoch of several trials that see the same batches, computed as one stacked model.

Each member keeps its own loss, optimizer and learning rate, so its result is that of training alone, up to rounding.
Shapes: G members, N target tokens, K vocabulary size.
"""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from rsic.decoding.captions import IMAGES_AT_ONCE
from rsic.device import full_gpu_reported
from rsic.errors import RsicError
from rsic.models.base import Batch
from rsic.models.lstm import Lstm
from rsic.models.stacked_lstm import StackedLstm
from rsic.training.batching import mixed_precision
from rsic.training.decoder import DecoderTrial
from rsic.training.loop import TeacherForcing, Trainer, seeded
from rsic.training.losses import Loss
from rsic.training.optimizer import update_weights
from rsic.training.records import Task
from rsic.training.trial import Measures

# Four trials may share a GPU by default.
_SHARE_OF_FREE_MEMORY = 0.25
_CPU_BYTES = 2 * 1024**3


class LstmTrial(DecoderTrial):
    @full_gpu_reported()
    def prepare_like(self, task: Task, first: Any) -> None:
        self.trainer = Trainer(task, first.trainer.data, self.build_model)
        self.model = self.trainer.model

    @classmethod
    def train_fused(cls, trials: Sequence[Any], epoch: int) -> list[Measures | RsicError]:
        return fused_epoch([trial.trainer for trial in trials], epoch)


def fused_epoch(trainers: Sequence[Trainer], epoch: int) -> list[Measures | RsicError]:
    """A group that does not fit in memory is trained in equal parts."""
    size = math.ceil(len(trainers) / math.ceil(len(trainers) / _most_that_fit(trainers[0])))
    parts = (trainers[first : first + size] for first in range(0, len(trainers), size))
    return [measures for part in parts for measures in FusedTrainer(part).epoch(epoch)]


def _most_that_fit(trainer: Trainer) -> int:
    """How many members' gradients and activations fit in memory, if every caption had the greatest length."""
    data, config, room = trainer.data, trainer.config, float(_CPU_BYTES)
    tokens = max(config.batch_size or 0, IMAGES_AT_ONCE) * data.tokenizer.most_tokens(config.max_words)
    values = tokens * (16 * (config.hidden_size or 0) + 4 * len(data.tokenizer))
    values += 4 * sum(parameter.numel() for parameter in trainer.model.parameters())
    if data.device.type == "cuda":
        cached = torch.cuda.memory_reserved(data.device) - torch.cuda.memory_allocated(data.device)
        room = _SHARE_OF_FREE_MEMORY * (torch.cuda.mem_get_info(data.device)[0] + cached)
    return max(int(room / (values * torch.float32.itemsize)), 1)


class FusedTrainer:
    def __init__(self, members: Sequence[Trainer]) -> None:
        self._members, self._data, self._config = members, members[0].data, members[0].config
        self._stages = [cast(TeacherForcing, member.stage) for member in members]
        self._stack = StackedLstm([cast(Lstm, member.model) for member in members])

    def epoch(self, epoch: int) -> list[Measures | RsicError]:
        """Train and validate. A member whose loss is not finite gets an error, which affects no other member."""
        columns = zip(self._members, self.train_epoch(epoch), self.validation_loss(), self.validate(), strict=True)
        return [
            member.divergence(loss, epoch) or {"loss": loss, "val_loss": val_loss, "val_cider": val_cider}
            for member, loss, val_loss, val_cider in columns
        ]

    def train_epoch(self, epoch: int) -> list[float]:
        captions, total = self._stages[0].captions, torch.zeros(len(self._members), device=self._data.device)
        with seeded(self._members[0].seed, epoch, self._data.device) as random:
            losses = [
                _OwnRandomStream(stage.loss, self._data.device) if member.has_own_loss else stage.loss
                for member, stage in zip(self._members, self._stages, strict=True)
            ]
            for number, batch in enumerate(self._stages[0].batches(random), 1):
                total += self.step(batch, losses, [stage.learning_rate(epoch, number) for stage in self._stages])
        return [each / len(captions) for each in total.tolist()]

    def step(self, batch: Batch, losses: Sequence[Loss], learning_rates: Sequence[float]) -> Tensor:
        """Returns each member's loss, summed over the batch."""
        sums = self.backward(batch, losses)
        for member, rate in zip(self._members, learning_rates, strict=True):
            update_weights(member.optimizer, rate, member.config.grad_clip)
        return sums

    def backward(self, batch: Batch, losses: Sequence[Loss]) -> Tensor:
        with mixed_precision(batch, self._config.precision):
            logits = self._stack(batch)
        by_token = [loss(own, batch.targets) for loss, own in zip(losses, logits.float().unbind(), strict=True)]
        sums = torch.stack(by_token).sum(dim=1)
        (sums.sum() / len(batch.image_of)).backward()
        self._stack.hand_out_gradients()
        return sums.detach()

    @torch.no_grad()
    def validation_loss(self) -> list[float]:
        total = torch.zeros(len(self._members), device=self._data.device)
        with seeded(self._members[0].seed, 0, self._data.device) as random:
            for batch in self._members[0].validation_batches(random):
                total += torch.stack([cross_entropy(own, batch.targets, reduction="sum") for own in self._stack(batch)])
        return [each / len(self._data.val_captions) for each in total.tolist()]

    def validate(self) -> list[float]:
        data, tokenizer = self._data, self._data.tokenizer
        parts = np.split(np.arange(len(data.val)), range(IMAGES_AT_ONCE, len(data.val), IMAGES_AT_ONCE))
        most = tokenizer.most_tokens(self._config.max_words)
        captions = torch.cat([self._stack.greedy(cast(Tensor, data.val[part]), tokenizer, most) for part in parts], 1)
        return [data.cider_of(list(map(tokenizer.decode, own.tolist()))) for own in captions.cpu()]


class _OwnRandomStream:
    """A user's loss may draw random numbers. It gets those that it would get in a trial that trains alone."""

    def __init__(self, loss: Loss, device: torch.device) -> None:
        on_gpu = [torch.cuda.default_generators[device.index or 0]] if device.type == "cuda" else []
        self._loss, self._generators = loss, [torch.default_generator, *on_gpu]
        self._states = [generator.get_state() for generator in self._generators]

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)
        # Members' logits are views of one tensor, which autograd forbids a loss to change in place.
        losses = self._loss(logits.clone(), targets)
        self._states = [generator.get_state() for generator in self._generators]
        return losses
