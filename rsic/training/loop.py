"""The training loop of a step-by-step decoder. It uses neither Ray nor the store.

Checkpoints and seeding make resumed training equal to uninterrupted training, bit for bit.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer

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
from rsic.training.records import Task
from rsic.training.scst import Reward, SelfCritical
from rsic.vision.backbones import as_bytes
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


def build_optimizer(model: nn.Module) -> Optimizer:
    return torch.optim.Adam(model.parameters(), fused=True)


def optimizer_step(optimizer: Optimizer, loss: Tensor, learning_rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def batch_loss(model: Model, loss: Loss, batch: Batch, precision: str | None = "fp32") -> Tensor:
    """The loss is summed over each caption's tokens, and averaged over the batch's captions."""
    with mixed_precision(batch, precision):
        logits, extra_loss = model(batch)
    return (loss(logits.float(), batch.targets).sum() + extra_loss) / len(batch.image_of)


class TeacherForcing:
    def __init__(self, config: TrialConfig, captions: TrainingCaptions, loss: Loss) -> None:
        assert config.batch_size and config.learning_rate
        self._config, self._captions, self._loss, self._batch_size = config, captions, loss, config.batch_size
        self._rate, self._batches = config.learning_rate, math.ceil(len(captions) / config.batch_size)

    def learning_rate(self, epoch: int, batch: int) -> float:
        """Linear warm-up, then constant. Epochs and batches count from 1."""
        steps, warmup = (epoch - 1) * self._batches + batch, self._config.warmup_epochs * self._batches
        return self._rate * min(steps / warmup, 1) if warmup else self._rate

    def measures(self, model: Model, random: np.random.Generator) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """For each batch of an epoch: its size and its mean measures. The optimizer minimises `loss`."""
        model.train()
        for batch in self._captions.shuffled(self._batch_size, random, self._config.batch_by):
            yield len(batch.image_of), {"loss": batch_loss(model, self._loss, batch, self._config.precision)}


class Trainer:
    def __init__(self, task: Task, train: Split, val: Split, tokenizer: Tokenizer, inputs: Inputs) -> None:
        """`inputs` has the rows of the training images, and its arrays hold the validation images too."""
        config = self._config = task.config
        assert task.loss and config.seed is not None
        self._seed, self._device, self._tokenizer = config.seed, inputs.device, tokenizer
        self._val, self._cider = replace(inputs, rows=np.array(val.rows)), Cider(val.captions)
        self._val_captions = TrainingCaptions(val.captions, self._val, tokenizer, config.max_words)
        self._stage: TeacherForcing | SelfCritical
        if config.scst == "none":
            captions = TrainingCaptions(train.captions, inputs, tokenizer, config.max_words)
            self._stage = TeacherForcing(config, captions, build_loss(task.loss, config))
        else:
            self._stage = SelfCritical(config, inputs, Reward(train.captions, tokenizer))
        with seeded(self._seed, 0, self._device):
            self.model = build_model(task.model, config, widths_of(inputs.arrays), len(tokenizer)).to(self._device)
        self.optimizer = build_optimizer(self.model)

    def train_epoch(self, epoch: int) -> dict[str, float]:
        """One pass over the training split. Returns the mean of each measure. Epochs count from 1."""
        totals: dict[str, Tensor] = {}
        seen = 0
        with seeded(self._seed, epoch, self._device) as random:
            for batch, (size, measures) in enumerate(self._stage.measures(self.model, random), 1):
                optimizer_step(self.optimizer, measures["loss"], self._stage.learning_rate(epoch, batch))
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
        """The mean cross-entropy of a validation caption. It ignores the trial's loss, so trials are comparable."""
        self.model.eval()
        with seeded(self._seed, 0, self._device) as random:
            batches = self._val_captions.shuffled(_VALIDATION_BATCH, random, by="image")
            total = sum(cross_entropy(self.model(batch)[0], batch.targets, reduction="sum") for batch in batches)
        return float(total) / len(self._val_captions)

    def validate(self) -> float:
        """CIDEr-D of the greedy captions on the validation split."""
        captions = write_captions(self.model, self._val, self._tokenizer, Decoding(self._config.max_words))
        return float(self._cider.scores(captions).mean())


def save_checkpoint(model: nn.Module, optimizer: Optimizer) -> bytes:
    state = optimizer.state_dict()["state"]
    return as_bytes(
        {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        | {f"adam/{index}/{name}": tensor for index, tensors in state.items() for name, tensor in tensors.items()}
    )


def load_checkpoint(model: nn.Module, optimizer: Optimizer, checkpoint: bytes) -> None:
    weights: dict[str, Tensor] = {}
    state: dict[int, dict[str, Tensor]] = {}
    for path, tensor in safetensors.torch.load(checkpoint).items():
        owner, _, name = path.partition("/")
        if owner == "model":
            weights[name] = tensor
        else:
            index, _, name = name.partition("/")
            state.setdefault(int(index), {})[name] = tensor.clone()
    model.load_state_dict(weights)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})


@contextmanager
def seeded(seed: int, epoch: int, device: torch.device) -> Iterator[np.random.Generator]:
    """Each epoch has its own random streams, so a checkpoint needs no generator state."""
    random = np.random.default_rng([seed, epoch])
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(int(random.integers(2**63)))
        yield random
