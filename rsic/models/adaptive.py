"""Knowing When to Look (Lu et al., 2017): an attention LSTM that may attend to a sentinel instead of the image."""

import torch
from torch import Tensor, nn

from rsic.models.attention import AdditiveAttention, mean_cell, weighted
from rsic.models.base import Cells, Model, ModelSizes, State
from rsic.models.layers import PlugIn


class Adaptive(Model[Cells]):
    def __init__(self, sizes: ModelSizes, plugin: str, dropout: float) -> None:
        super().__init__()
        self.plugin = PlugIn(sizes, plugin, dropout)
        self.cells = nn.Linear(self.plugin.size, sizes.hidden)
        self.whole = nn.Linear(self.plugin.size, sizes.hidden)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.lstm = nn.LSTMCell(sizes.embedding + sizes.hidden, sizes.hidden)
        self.sentinel_gate = nn.Linear(sizes.embedding + 2 * sizes.hidden, sizes.hidden)
        self.sentinel_key = nn.Linear(sizes.hidden, sizes.hidden)
        self.attention = AdditiveAttention(sizes.hidden, sizes.hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features: Cells) -> State:
        values = self.plugin(features)
        cells, pooled = self.cells(values).relu(), self.whole(mean_cell(values, features.is_real)).relu()
        return cells, self.attention.key(cells), features.is_real, pooled

    def start(self, encoded: State) -> State:
        zeros = torch.zeros_like(encoded[-1])
        return *encoded, zeros, zeros

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        cells, keys, is_real, pooled, previous, memory = state
        inputs = torch.cat([self.embedding(tokens), pooled], dim=1)
        hidden, memory = self.lstm(inputs, (previous, memory))
        sentinel = self.sentinel_gate(torch.cat([inputs, previous], dim=1)).sigmoid() * memory.tanh()
        sentinel_score = self.attention(self.sentinel_key(sentinel)[:, None], hidden, is_real.new_ones(1, 1))
        weights = torch.cat([self.attention(keys, hidden, is_real), sentinel_score], dim=1).softmax(dim=1)
        context = weighted(weights[:, :-1], cells) + weights[:, -1:] * sentinel
        return self.output(self.dropout(context + hidden)), (cells, keys, is_real, pooled, hidden, memory)
