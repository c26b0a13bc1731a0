"""Show and Tell (Vinyals et al., 2015): an LSTM that sees the pooled image once, as its first input."""

from torch import Tensor, nn

from rsic.models.attention import mean_cell
from rsic.models.base import Cells, Model, ModelSizes, State
from rsic.models.layers import PlugIn


class Nic(Model[Tensor | Cells]):
    def __init__(self, sizes: ModelSizes, plugin: str, dropout: float) -> None:
        super().__init__()
        self.plugin = PlugIn(sizes, plugin, dropout)
        self.image = nn.Linear(self.plugin.size, sizes.embedding)
        # Without batch norm, a plug-in's V collapses to one large vector that saturates the LSTM's gates.
        self.norm = nn.BatchNorm1d(sizes.embedding)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.lstm = nn.LSTMCell(sizes.embedding, sizes.hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features: Tensor | Cells) -> State:
        pooled = mean_cell(self.plugin(features), features.is_real) if isinstance(features, Cells) else features
        self.norm.train(self.training and len(pooled) > 1)  # batch norm needs at least two images
        return self.lstm(self.norm(self.image(pooled)))

    def start(self, encoded: State) -> State:
        return encoded

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        hidden, cell = self.lstm(self.embedding(tokens), state)
        return self.output(self.dropout(hidden)), (hidden, cell)
