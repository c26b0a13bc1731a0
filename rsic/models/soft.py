"""Show, Attend and Tell with soft attention (Xu et al., 2015), and with attributes added (Zhang et al., 2019).

Shapes: B captions, N tokens in step order, C cells.
"""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from rsic.models.attention import AdditiveAttention, mean_cell, weighted
from rsic.models.base import Batch, Cells, Model, ModelSizes, Output, State


class AttendAndTell(Model[Cells]):
    """What soft and hard attention share. They differ in how scores become weights, and in their extra loss."""

    def __init__(self, sizes: ModelSizes) -> None:
        super().__init__()
        self.first_state = nn.Linear(sizes.features, 2 * sizes.hidden)
        self.attention = AdditiveAttention(sizes.features, sizes.hidden)
        self.gate = nn.Linear(sizes.hidden, 1)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.lstm = nn.LSTMCell(sizes.features + sizes.embedding, sizes.hidden)
        self.output = nn.Linear(sizes.hidden + sizes.features + sizes.embedding, sizes.vocabulary)

    def encode(self, features: Cells) -> State:
        hidden, memory = self.first_state(mean_cell(features.values, features.is_real)).tanh().chunk(2, dim=1)
        return features.values, self._keys(features), features.is_real, self._samples(features), hidden, memory

    def start(self, encoded: State) -> State:
        return encoded

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The new state ends with this step's attention scores and weights, which the extra losses need."""
        cells, keys, is_real, samples, hidden, memory = state[:6]
        scores = self.attention(keys, hidden, is_real)
        weights = self._weights(scores, samples)
        inputs = torch.cat([self.gate(hidden).sigmoid() * weighted(weights, cells), self.embedding(tokens)], dim=1)
        hidden, memory = self.lstm(inputs, (hidden, memory))
        return self.output(torch.cat([hidden, inputs], dim=1)), (*state[:4], hidden, memory, scores, weights)

    def forward(self, batch: Batch) -> Output:
        steps = [(logits, state[3], *state[-2:]) for logits, state in self.steps(batch)]
        logits, samples, scores, weights = map(torch.cat, zip(*steps, strict=True))
        return Output(logits, self._extra_loss(batch, logits, samples, scores, weights))

    def _keys(self, features: Cells) -> Tensor:
        return self.attention.key(features.values)

    def _samples(self, features: Cells) -> Tensor:
        """For each image, whether attention samples one of its cells."""
        return features.is_real.new_zeros(len(features))

    def _weights(self, scores: Tensor, samples: Tensor) -> Tensor:
        return scores.softmax(dim=1)

    @abstractmethod
    def _extra_loss(self, batch: Batch, logits: Tensor, samples: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
        """From each token's logits, `samples` [N], and scores and weights [N, C]."""


class Soft(AttendAndTell):
    def __init__(self, sizes: ModelSizes, coverage_weight: float) -> None:
        super().__init__(sizes)
        self.coverage_weight = coverage_weight

    def _extra_loss(self, batch: Batch, logits: Tensor, samples: Tensor, scores: Tensor, weights: Tensor) -> Tensor:
        """Doubly stochastic attention: each cell's weights should sum to 1 over a caption."""
        shortfall = (1 - batch.sum_by_caption(weights)) * batch.features.is_real[batch.image_of]
        return self.coverage_weight * shortfall.square().sum()


class FcAttention(Soft):
    """The attributes are the backbone's class scores."""

    def __init__(self, sizes: ModelSizes, coverage_weight: float) -> None:
        super().__init__(sizes, coverage_weight)
        self.attributes = nn.Linear(sizes.classes, sizes.hidden, bias=False)

    def _keys(self, features: Cells) -> Tensor:
        if features.classes is None:
            raise ValueError("attribute attention needs class scores")
        return super()._keys(features) + self.attributes(self._attributes(features.classes))[:, None]

    def _attributes(self, classes: Tensor) -> Tensor:
        return classes


class SoftmaxAttention(FcAttention):
    """The attributes are the classes' probabilities."""

    def _attributes(self, classes: Tensor) -> Tensor:
        return classes.softmax(dim=1)
