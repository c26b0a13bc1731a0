"""The CNN + LSTM of Li et al.: one layer, whose input at each step is the image's features and the previous word.

The input weights are kept as two halves, so the image's half is applied once for each image and the word's half once
for each distinct word. Gates are in the order input, forget, output, candidate.
Shapes: B captions, H hidden values.
"""

import torch
from torch import Tensor, nn

from rsic.models.base import Batch, Model, ModelSizes, Output, State
from rsic.models.products import Linear, linear
from rsic.models.recurrence import lstm_recurrence


class Lstm(Model[Tensor]):
    def __init__(self, sizes: ModelSizes) -> None:
        super().__init__()
        gates, bound = 4 * sizes.hidden, sizes.hidden**-0.5

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.image_weight = parameter(gates, sizes.features)
        self.word_weight = parameter(gates, sizes.embedding)
        self.hidden_weight = parameter(gates, sizes.hidden)
        # Two biases, as in torch.nn.LSTM: Adam moves their sum twice as fast as it would move one.
        self.input_bias = parameter(gates)
        self.hidden_bias = parameter(gates)
        self.output = Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features: Tensor) -> State:
        return (linear(features, self.image_weight, self.input_bias + self.hidden_bias),)

    def start(self, encoded: State) -> State:
        (image_gates,) = encoded  # [B, 4H]
        zeros = image_gates.new_zeros(len(image_gates), self.output.in_features)
        return image_gates, zeros, zeros

    def step(self, state: State, words: Tensor) -> tuple[Tensor, State]:
        image_gates, hidden, cell = state
        distinct, word_of = words.unique(return_inverse=True)
        gates = image_gates + self._word_gates(distinct)[word_of] + linear(hidden, self.hidden_weight)
        admit, keep, show, candidate = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = show.sigmoid() * cell.tanh()
        return self.output(hidden), (image_gates, hidden, cell)

    def forward(self, batch: Batch) -> Output:
        (image_gates,), prefixes = self.encode(batch.features), batch.prefixes
        hidden = lstm_recurrence(image_gates, self._word_gates(prefixes.words), self.hidden_weight, prefixes)
        return Output(self.output(hidden).index_select(0, prefixes.of_word))

    def _word_gates(self, words: Tensor) -> Tensor:
        return linear(self.embedding(words), self.word_weight)
