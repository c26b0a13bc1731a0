"""The epoch loop. It knows nothing of Ray or of storage."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsic.components import LOSSES, MODELS, Component
from rsic.decoding.captions import write_captions
from rsic.errors import RsicError
from rsic.metrics.cider import Cider
from rsic.models.base import Batch, Model, ModelSizes
from rsic.spec import Decoding, TrialConfig
from rsic.training.batching import TrainingCaptions
from rsic.training.split import Split
from rsic.training.task import Task

Loss = Callable[[Tensor, Tensor], Tensor]


def build_loss(task: Task) -> Loss:
    gamma = {} if task.config.gamma is None else {"gamma": task.config.gamma}
    return partial(task.loss.load(LOSSES), **gamma, **task.config.loss_args)


def build_model(model: Component, config: TrialConfig, feature_size: int, vocabulary_size: int) -> Model:
    sizes = ModelSizes(feature_size, vocabulary_size, config.embedding_size, config.hidden_size)
    return model.load(MODELS)(sizes, **config.model_args)


def batch_loss(model: Model, loss: Loss, batch: Batch, precision: str = "fp32") -> Tensor:
    """The mean, over the batch's captions, of the sum over their words."""
    with torch.autocast(batch.features.device.type, torch.bfloat16, enabled=precision == "bf16"):
        logits, extra_loss = model(batch)
    return (loss(logits.float(), batch.targets).sum() + extra_loss) / len(batch.image_of)


class Trainer:
    """Each epoch's randomness comes from the seed and the epoch's number, so a resumed trial equals an unbroken one."""

    def __init__(
        self, task: Task, train: Split, val: Split, features: NDArray[np.float32], device: torch.device
    ) -> None:
        config = self._config = task.config
        self._device = device
        self.vocabulary = train.vocabulary(config.min_word_count)
        train_features = torch.as_tensor(features[train.rows], device=device)
        self._captions = TrainingCaptions(train.captions, train_features, self.vocabulary, config.max_words)
        self._val_features = torch.as_tensor(features[val.rows], device=device)
        self._cider = Cider(val.captions)
        self._loss = build_loss(task)
        with self._seeded(epoch=0):
            self.model = build_model(task.model, task.config, features.shape[1], len(self.vocabulary)).to(device)
        self._optimizer = torch.optim.Adam(self.model.parameters(), lr=config.learning_rate, fused=True)

    def train_epoch(self, epoch: int) -> float:
        """Train on every caption once, and give a caption's mean loss. Epochs count from 1."""
        self.model.train()
        total = torch.zeros((), device=self._device)
        with self._seeded(epoch) as random:
            for batch in self._captions.shuffled(self._config.batch_size, random):
                loss = batch_loss(self.model, self._loss, batch, self._config.precision)
                self._optimizer.zero_grad()
                loss.backward()
                self._optimizer.step()
                total += loss.detach() * len(batch.image_of)
        mean = total.item() / len(self._captions)
        if not math.isfinite(mean):
            raise RsicError(f"the loss is {mean} in epoch {epoch}. Lower learning_rate, or check the loss.")
        return mean

    def validate(self) -> float:
        """CIDEr-D of the greedy captions on the validation split."""
        captions = write_captions(self.model, self._val_features, self.vocabulary, Decoding(self._config.max_words))
        return float(self._cider.scores(captions).mean())

    def state(self) -> dict[str, Tensor]:
        """The weights and the optimiser's moments, as one flat table."""
        moments = self._optimizer.state_dict()["state"]
        return {f"model/{name}": tensor for name, tensor in self.model.state_dict().items()} | {
            f"adam/{index}/{name}": tensor for index, tensors in moments.items() for name, tensor in tensors.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        weights: dict[str, Tensor] = {}
        moments: dict[int, dict[str, Tensor]] = {}
        for path, tensor in state.items():
            owner, _, name = path.partition("/")
            if owner == "model":
                weights[name] = tensor
            else:
                index, _, name = name.partition("/")
                moments.setdefault(int(index), {})[name] = tensor.clone()
        self.model.load_state_dict(weights)
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})

    @contextmanager
    def _seeded(self, epoch: int) -> Iterator[np.random.Generator]:
        random = np.random.default_rng([self._config.seed, epoch])
        with torch.random.fork_rng(devices=[self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(int(random.integers(2**63)))
            yield random
