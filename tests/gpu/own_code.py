"""A user's own models and backbone."""

import torch
from torch import nn

from rsic.models.base import Model


class Gru(Model):
    layer, parts = nn.GRU, 1

    def __init__(self, sizes):
        super().__init__()
        self.image = nn.Linear(sizes.features, sizes.hidden)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.recurrence = self.layer(sizes.embedding, sizes.hidden)
        self.output = nn.Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features):
        return (self.image(features).tanh(),) * self.parts

    def start(self, encoded):
        return encoded

    def step(self, state, words):
        before = tuple(part[None].contiguous() for part in state)
        hidden, after = self.recurrence(self.embedding(words)[None], before if self.parts > 1 else before[0])
        return self.output(hidden[0]), tuple(part[0] for part in (after if self.parts > 1 else [after]))


class Lstm(Gru):
    layer, parts = nn.LSTM, 2


class StateOnTheCpu(Gru):
    def start(self, encoded):
        return (encoded[0] + torch.zeros(encoded[0].shape),)


class GradientOnTheCpu(Gru):
    def encode(self, features):
        (hidden,) = super().encode(features)
        if hidden.requires_grad:
            hidden.register_hook(lambda gradient: gradient * torch.ones(gradient.shape))
        return (hidden,)


class WrongOnTheGpu(Gru):
    def step(self, state, words):
        logits, state = super().step(state, words)
        return logits * (1.01 if logits.is_cuda else 1), state


def backbone(pretrained):
    """It has no kink, at which rounding could switch a gradient on or off."""
    network = nn.Sequential(nn.Conv2d(3, 16, 5, stride=2, bias=False), nn.BatchNorm2d(16), nn.Tanh())
    network.pretrained_cfg = {"input_size": (3, 32, 32)}
    return network


def plain_loss(logits, targets):
    return nn.functional.cross_entropy(logits, targets, reduction="none")
