"""A user's own backbone, model and losses, as the tests name them in specs."""

import os

import torch
import torch.nn.functional as F
from torch import nn

from rsic.models.base import Model


def tiny_backbone(pretrained):
    network = nn.Sequential(nn.Conv2d(3, 24, 5, stride=2), nn.BatchNorm2d(24), nn.ReLU())
    network.pretrained_cfg = {"input_size": (3, 32, 32), "mean": (0.5, 0.5, 0.5), "std": (0.1, 0.1, 0.1)}
    return network


def flat_backbone(pretrained):
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())


class Gru(Model):
    def __init__(self, sizes, dropout=0.0):
        super().__init__()
        self.first = nn.Linear(sizes.features, sizes.hidden)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.hidden)
        self.cell = nn.GRUCell(sizes.hidden, sizes.hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(sizes.hidden, sizes.vocabulary)
        self.output.weight = self.embedding.weight

    def encode(self, features):
        return (self.first(features).tanh(),)

    def start(self, encoded):
        return encoded

    def step(self, state, words):
        hidden = self.cell(self.embedding(words), state[0])
        return self.output(self.dropout(hidden)), (hidden,)


class CellGru(Gru):
    def encode(self, features):
        return super().encode(features.values.amax(dim=1))


class NanAfterTraining(Gru):
    """Its gradients are sound in the first stage, and not in SCST, which runs with no dropout."""

    def __init__(self, sizes):
        super().__init__(sizes)
        self.output.bias.register_hook(lambda gradient: gradient if self.training else gradient * torch.nan)


def useless(logits, targets):
    return 0 * F.cross_entropy(logits, targets, reduction="none")


def unsound(logits, targets, fault):
    """Passes on a toy batch, and fails on a real one."""
    if len(targets) > 20 and fault == "raise":
        raise ZeroDivisionError("a planted fault")
    if len(targets) > 20 and fault == "die":
        os._exit(1)
    return F.cross_entropy(logits, targets, reduction="none") * (torch.nan if len(targets) > 20 else 1)


def noisy(logits, targets, share):
    """It draws random numbers, and changes its argument in place."""
    logits += share * torch.randn_like(logits)
    return F.cross_entropy(logits, targets, reduction="none")


def reduced(logits, targets):
    return F.cross_entropy(logits, targets)


def scaled(logits, targets, *, factor=1.0):
    return factor * F.cross_entropy(logits, targets, reduction="none")


def open_minded(logits, targets, **arguments):
    return F.cross_entropy(logits, targets, reduction="none")
