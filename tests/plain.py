"""Reference implementations that the fast paths must equal."""

import torch
from torch import nn


class PlainLstm(nn.Module):
    """torch's own LSTM on padded captions, with the image joined to every word."""

    def __init__(self, sizes):
        super().__init__()
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.embedding)
        self.lstm = nn.LSTM(sizes.features + sizes.embedding, sizes.hidden, batch_first=True)
        self.output = nn.Linear(sizes.hidden, sizes.vocabulary)

    def forward(self, features, words):
        repeated = features.unsqueeze(1).repeat(1, words.shape[1], 1)
        return self.output(self.lstm(torch.cat([repeated, self.embedding(words)], dim=2))[0])


def as_torch_lstm(tensors, embedding="embedding", output="output"):
    """Our weights, or their gradients, under the names of a model built on `nn.LSTM`."""
    return {
        f"{embedding}.weight": tensors["embedding.weight"],
        "lstm.weight_ih_l0": _torch_order(torch.cat([tensors["image_weight"], tensors["word_weight"]], dim=1)),
        "lstm.weight_hh_l0": _torch_order(tensors["hidden_weight"]),
        "lstm.bias_ih_l0": _torch_order(tensors["input_bias"]),
        "lstm.bias_hh_l0": _torch_order(tensors["hidden_bias"]),
        f"{output}.weight": tensors["output.weight"],
        f"{output}.bias": tensors["output.bias"],
    }


def padded(batch):
    """A batch's inputs, targets and mask of real words, each [captions, steps]."""
    columns = (batch.inputs, batch.targets, torch.ones_like(batch.targets, dtype=torch.bool))
    return [nn.utils.rnn.pad_sequence(column.split(batch.running)) for column in columns]


def _torch_order(gates):
    input_gate, forget_gate, output_gate, candidate = gates.chunk(4)
    return torch.cat([input_gate, forget_gate, candidate, output_gate])
