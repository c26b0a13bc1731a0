"""An example of a custom model: `model: examples/gru.py:Gru`. docs/adding-a-model.md explains it."""

from torch import Tensor, nn

from rsic.models.base import Model, ModelSizes, State


class Gru(Model[Tensor]):
    """A GRU whose first state is the image."""

    def __init__(self, sizes: ModelSizes) -> None:
        super().__init__()
        self.image = nn.Linear(sizes.features, sizes.hidden)
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.cell = nn.GRUCell(sizes.embedding, sizes.hidden)
        self.output = nn.Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features: Tensor) -> State:
        return (self.image(features).tanh(),)

    def start(self, encoded: State) -> State:
        return encoded

    def step(self, state: State, words: Tensor) -> tuple[Tensor, State]:
        hidden = self.cell(self.embedding(words), state[0])
        return self.output(hidden), (hidden,)
