"""What a CPU can prove of the GPU path."""

import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from rsic.training import batching
from rsic.training.batching import Inputs, Retrieved, TrainingCaptions
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from rsic.training.optimizer import build_optimizer, optimizer_step
from tests.zoo import CELLS, CLASSES, FEATURES, TOKENIZER, ZOO, build, config_of

CAPTIONS = [[tuple("abc"), tuple("abd")], [tuple("d")], [tuple("cab"), tuple("a")]]


def inputs_of(name, device):
    random, config = np.random.default_rng(0), config_of(name)
    shapes = {"pooled": [FEATURES], "cells": [CELLS, FEATURES], "classes": [CLASSES]}
    arrays = {role: random.random((5, *shapes[role]), np.float32) for role in config.kinds if role in shapes}
    retrieved = Retrieved(np.array([1, 2, 0, 0, 1]), CAPTIONS, TOKENIZER, 30) if config.search else None
    return Inputs(arrays, np.array([4, 0, 2]), torch.device(device), retrieved)


@pytest.mark.parametrize("name", ["lstm", "fc-att", "retrieval"])
def test_features_that_stay_on_the_device_are_those_of_the_file(name, monkeypatch):
    images = np.array([2, 0])
    expected = inputs_of(name, "cpu")[images]
    monkeypatch.setitem(batching.RESIDENT_BYTES, "cpu", 10**6)
    (resident := inputs_of(name, "cpu"))[images]
    for array in resident.arrays.values():
        array[:] = 0
    torch.testing.assert_close(*(vars(each) or each for each in (resident[images], expected)))


@pytest.mark.parametrize("name", ZOO)
def test_training_asks_the_device_for_no_value(name, monkeypatch):
    """A meta tensor has no values, so whatever would make the host wait for a GPU raises an error."""
    monkeypatch.setitem(batching.RESIDENT_BYTES, "meta", 10**6)
    model = build(name).train().to("meta")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # it knows no meta device
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_, **__: None)
    optimizer, captions = (
        build_optimizer(model),
        TrainingCaptions(CAPTIONS, inputs_of(name, "meta"), TOKENIZER, 30),
    )
    for batch in captions.shuffled(3, np.random.default_rng(0)):
        optimizer_step(optimizer, loss := batch_loss(model, positive_cross_entropy, batch), 1e-3)
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()
