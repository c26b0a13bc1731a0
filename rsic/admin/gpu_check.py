"""Small computations whose GPU results are compared with the CPU's. `rsic doctor` runs some, and tests/gpu all."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rsic.data.splits import Split
from rsic.decoding.captions import write_captions
from rsic.spec.registry import Component, recipe_of
from rsic.spec.settings import Decoding, TrialConfig, defaults
from rsic.training.batching import Inputs, Retrieved
from rsic.training.loop import Examples, Trainer, seeded
from rsic.training.records import Task

# Relative to a result's largest value. fp32 rounding errors are far smaller.
TOLERANCE = 1e-3
# Together these cover the hand-written recurrence, torch's LSTM cell, batched products and attention.
QUICK_MODELS = ("lstm", "adaptive", "retrieval")

Results = Mapping[str, Any]
"""Named results. Arrays must be close, and lists must be equal."""

_CAPTIONS = [("a wide road", "a road"), ("trees by a river", "trees"), ("a river", "a wide river"), ("a road", "trees")]
_WORDS = [tuple(tuple(text.split()) for text in image) for image in _CAPTIONS]
TRAIN, VAL = Split([0, 1, 2, 3], _WORDS, [0, 1, 2, 3]), Split([4, 5], _WORDS[:2], [4, 5])
TOKENIZER = TRAIN.vocabulary(1)

# An epoch is one batch.
_TINY: dict[str, Any] = {"embedding_size": 12, "hidden_size": 16, "layers": 2, "heads": 2, "feed_forward_size": 20}
_TINY |= {"dropout": 0.0, "learning_rate": 1e-3, "scst_learning_rate": 1e-3, "batch_size": 8, "scst_batch_size": 4}
_SHAPES = {"pooled": [10], "cells": [5, 10], "classes": [9]}


def toy_config(model: str, **settings: Any) -> TrialConfig:
    features = "pooled" if "pooled" in recipe_of(model).reads and not settings.get("plugin") else "grid"
    chosen: dict[str, Any] = {"model": model, "backbone": "toy", "features": features, "min_word_count": 1}
    chosen |= {"max_words": 5} | settings
    return TrialConfig(**{key: _TINY.get(key, value) for key, value in defaults(chosen, "paper").items()} | chosen)


def toy_trainer(config: TrialConfig, device: torch.device) -> tuple[Trainer, Inputs]:
    """The initial weights are the same on every device."""
    random, rows = np.random.default_rng(0), len(TRAIN.rows) + len(VAL.rows)
    arrays = {
        role: 3 * random.standard_normal((rows, *_SHAPES[role]), np.float32) for role in _SHAPES if role in config.kinds
    }
    if "cells" in arrays:
        arrays["cells"][1, 3:] = np.nan  # absent regions
    nearest = (np.arange(rows) + 1) % len(TRAIN.rows)
    retrieved = Retrieved(nearest, TRAIN.captions, TOKENIZER, config.max_words) if config.search else None
    inputs = Inputs(arrays, np.array(TRAIN.rows), device, retrieved)
    task = Task("toy", config, Component.named(config.model), Component.named(config.loss or "pce"), {}, TRAIN.key)
    return Trainer(task, Examples(TRAIN, VAL, TOKENIZER, inputs, config.max_words)), inputs


def training(config: TrialConfig, device: torch.device) -> Results:
    """The captions before any step, the first step's gradients, and the loss before and after that step."""
    trainer, inputs = toy_trainer(config, device)
    captions = write_captions(trainer.model, inputs, TOKENIZER, Decoding(config.max_words))
    gradients: dict[str, Tensor] = {}

    def keep(name: str, gradient: Tensor) -> None:
        gradients.setdefault(name, gradient.flatten().clone())

    for name, weights in trainer.model.named_parameters():
        weights.register_hook(partial(keep, name))
    losses = [trainer.train_epoch(epoch)["loss"] for epoch in (1, 2)]
    joined = torch.cat([gradients[name] for name in sorted(gradients)])
    return {"captions": captions, "losses": np.array(losses), "gradients": joined.cpu().numpy()}


def convolutions(device: torch.device) -> Results:
    """Forward and backward through the layers that backbones are made of, with no weights to download."""
    with seeded(0, 0, device):
        network = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.Tanh(), nn.Conv2d(32, 32, 3, stride=2))
        images = torch.randn(4, 3, 16, 16)
    maps = network.to(device)(images.to(device, memory_format=torch.channels_last))
    gradients = torch.autograd.grad(maps.square().mean(), list(network.parameters()))
    joined = torch.cat([gradient.flatten() for gradient in gradients])
    return {"features": maps.detach().cpu().numpy(), "gradients": joined.cpu().numpy()}


def differences(
    work: Callable[[torch.device], Results], device: torch.device, tolerance: float = TOLERANCE
) -> list[str]:
    """How the work's results on this device differ from those on the CPU. The list is empty if they agree."""
    expected, found, messages = work(torch.device("cpu")), work(device), []
    for name, reference in expected.items():
        if isinstance(reference, list):
            if found[name] != reference:
                messages.append(f"{name} differ")
        elif not (gap := np.abs(found[name] - reference).max()) <= tolerance * (largest := np.abs(reference).max()):
            messages.append(f"{name} differ by {gap:.2g}, in values of up to {largest:.2g}")
    return messages


def quick_differences(device: torch.device) -> list[str]:
    works: dict[str, Callable[[torch.device], Results]] = {"a backbone's layers": convolutions}
    works |= {model: partial(training, toy_config(model)) for model in QUICK_MODELS}
    return [f"{name}: {line}" for name, work in works.items() for line in differences(work, device)]
