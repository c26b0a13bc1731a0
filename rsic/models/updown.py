"""Bottom-Up and Top-Down (Anderson et al., 2018): an attention LSTM, followed by a language LSTM."""

import torch
from torch import Tensor, nn

from rsic.models.attention import AdditiveAttention, mean_cell, weighted
from rsic.models.base import Cells, Model, ModelSizes, State
from rsic.models.layers import PlugIn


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

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        cells, keys, is_real, mean = image = state[:4]
        attention_state, language_state = state[4:6], state[6:]
        inputs = torch.cat([mean, self.embedding(tokens), language_state[0]], dim=1)
        attention_state = self.attention_lstm(inputs, attention_state)
        context = weighted(self.attention(keys, attention_state[0], is_real).softmax(dim=1), cells)
        language_state = self.language_lstm(torch.cat([context, attention_state[0]], dim=1), language_state)
        return self.output(self.dropout(language_state[0])), (*image, *attention_state, *language_state)
