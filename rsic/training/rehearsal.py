"""Trying a user's own loss or model on a toy batch, so that a mistake shows before any costly work."""

import numpy as np
import torch

from rsic.data.dataset import Words
from rsic.data.tokenizer import Tokenizer
from rsic.decoding.captions import write_captions
from rsic.models.base import Model
from rsic.spec.settings import Decoding
from rsic.training.batching import Inputs, TrainingCaptions
from rsic.training.loop import build_model, plain_loss
from rsic.training.records import Task
from rsic.vision.features import widths_of

_CAPTIONS: list[list[Words]] = [[("a", "road"), ("a", "wide", "river")], [("trees",)]]


def rehearse(task: Task, feature_size: int, cells: int, tokenizer: Tokenizer) -> None:
    with torch.random.fork_rng(devices=[]):
        values = torch.rand(len(_CAPTIONS), cells, feature_size).numpy()
        arrays = {"pooled": values.mean(axis=1)} | ({"cells": values} if "cells" in task.features else {})
        inputs = Inputs(arrays, np.arange(len(_CAPTIONS)), torch.device("cpu"))
        batch = TrainingCaptions(_CAPTIONS, inputs, tokenizer, task.config.max_words).batch(np.arange(3))
        logits = torch.randn(len(batch.targets), len(tokenizer), requires_grad=True)
        if task.model.source is not None:
            with task.model.blamed("fails on a toy batch"):
                model = build_model(task.model, task.config, widths_of(arrays), len(tokenizer))
                if not isinstance(model, Model):
                    raise TypeError("it must be a subclass of rsic.models.base.Model")
                _expect("logits", model(batch).logits, logits.shape)
                write_captions(model, inputs, tokenizer, Decoding(max_words=2))
        if task.loss and task.loss.source is not None:
            with task.loss.blamed("fails on a toy batch, called as loss(logits, targets, **loss_args)"):
                # Smoothing would broadcast a wrong shape into the right one.
                losses = plain_loss(task.loss, task.config)(logits, batch.targets)
                _expect("one value for each word", losses, batch.targets.shape)


def _expect(what: str, value: object, shape: torch.Size) -> None:
    if not isinstance(value, torch.Tensor) or value.shape != shape:
        found = list(value.shape) if isinstance(value, torch.Tensor) else type(value).__name__
        raise ValueError(f"it must give {what}, a tensor of shape {list(shape)}, and gave {found}")
    if not value.isfinite().all():
        raise ValueError("its result is not finite")
    if not value.requires_grad:
        raise ValueError("its result has no gradient")
