"""Bottom-Up and Top-Down (Anderson et al., 2018): one LSTM chooses where to look, and a second one writes."""

import torch
from torch import Tensor, nn

from rsic.models.attention import AdditiveAttention, mean_cell, weighted
from rsic.models.base import Cells, Model, ModelSizes, State
from rsic.models.encoders import PlugIn


class UpDown(Model[Cells]):
    def __init__(self, sizes: ModelSizes, plugin: str, dropout: float) -> None:
        super().__init__()
        self.plugin = PlugIn(sizes, plugin, dropout)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.attention_lstm = nn.LSTMCell(self.plugin.size + sizes.embedding + sizes.hidden, sizes.hidden)
        self.attention = AdditiveAttention(self.plugin.size, sizes.hidden)
        self.language_lstm = nn.LSTMCell(self.plugin.size + sizes.hidden, sizes.hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features: Cells) -> State:
        cells = self.plugin(features)
        return cells, self.attention.key(cells), features.is_real, mean_cell(cells, features.is_real)

    def start(self, encoded: State) -> State:
        zeros = encoded[-1].new_zeros(len(encoded[-1]), self.output.in_features)
        return *encoded, zeros, zeros, zeros, zeros

    def step(self, state: State, words: Tensor) -> tuple[Tensor, State]:
        cells, keys, is_real, mean = image = state[:4]
        looking, writing = state[4:6], state[6:]
        looking = self.attention_lstm(torch.cat([mean, self.embedding(words), writing[0]], dim=1), looking)
        context = weighted(self.attention(keys, looking[0], is_real).softmax(dim=1), cells)
        writing = self.language_lstm(torch.cat([context, looking[0]], dim=1), writing)
        return self.output(self.dropout(writing[0])), (*image, *looking, *writing)
