"""Several LSTMs of one shape as one model, whose weights are stacked along a first dimension.

One pass of batched products then computes them all, with the tensor operations of one. No product mixes two members.
Shapes: G members, I images, N target tokens, D distinct tokens, H hidden size, K vocabulary size.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from rsic.data.tokenizer import Tokenizer
from rsic.models.base import Batch
from rsic.models.lstm import Lstm, lstm_recurrence, lstm_step
from rsic.models.onednn import linear


class StackedLstm:
    @torch.no_grad()
    def __init__(self, members: Sequence[Lstm]) -> None:
        """Each member's parameters become views of the stack, so its own optimizer updates the stack in place."""
        self._stacks: dict[str, Tensor] = {}
        self._parameters = {name: [each.get_parameter(name) for each in members] for name in members[0].state_dict()}
        for name, parameters in self._parameters.items():
            stack = torch.stack(list(parameters))
            for parameter, view in zip(parameters, stack, strict=True):
                parameter.set_(view)
            self._stacks[name] = stack.detach().requires_grad_()

    def __call__(self, batch: Batch) -> Tensor:
        """Teacher forcing: the logits, [G, N, K]."""
        prefixes = batch.prefixes
        token_gates = self._token_gates(self._stacks["embedding.weight"].index_select(1, prefixes.words))
        by_row = (gates.transpose(0, 1).contiguous() for gates in (self._image_gates(batch.features), token_gates))
        hidden = lstm_recurrence(next(by_row), next(by_row), self._stacks["hidden_weight"], prefixes)
        return self._logits(hidden.index_select(0, prefixes.of_word).transpose(0, 1))

    def hand_out_gradients(self) -> None:
        """After a backward pass, move each member's gradients to its own parameters."""
        for name, stack in self._stacks.items():
            assert stack.grad is not None
            for parameter, gradient in zip(self._parameters[name], stack.grad, strict=True):
                parameter.grad = gradient
            stack.grad = None

    @torch.no_grad()
    def greedy(self, features: Tensor, tokenizer: Tokenizer, max_tokens: int) -> Tensor:
        """Each member's caption of each image, [G, I, max_tokens], padded with the end token."""
        image_gates, embedding = self._image_gates(features), self._stacks["embedding.weight"]
        hidden = cell = image_gates.new_zeros(*image_gates.shape[:2], image_gates.shape[2] // 4)
        tokens = torch.full(hidden.shape[:2], tokenizer.start, device=hidden.device)
        captions = tokens.new_full((*tokens.shape, max_tokens), tokenizer.end)
        members, rows = (torch.arange(size, device=tokens.device) for size in tokens.shape)
        has_ended = torch.zeros_like(tokens, dtype=torch.bool)
        for position in range(max_tokens):
            distinct, token_of = tokens.unique(return_inverse=True)
            gates = image_gates + self._token_gates(embedding[:, distinct])[members[:, None], token_of]
            hidden, cell = lstm_step(gates + linear(hidden, self._stacks["hidden_weight"]), cell)
            logits = self._logits(hidden)
            logits[:, :, list(tokenizer.banned)] = -torch.inf
            captions[:, rows, position] = tokens = logits.argmax(dim=2).masked_fill_(has_ended, tokenizer.end)
            has_ended = tokens == tokenizer.end
            running = (~has_ended.all(dim=0)).nonzero()[:, 0]
            if not len(running):
                break
            if len(running) < len(rows):  # an image leaves the batch when every member has finished it
                rows, state = rows[running], (image_gates, hidden, cell, tokens, has_ended)
                image_gates, hidden, cell, tokens, has_ended = (part[:, running] for part in state)
        return captions

    def _image_gates(self, features: Tensor) -> Tensor:
        """The members read the same features, so this is one wide product. [G, I, 4H]."""
        weight, bias = self._stacks["image_weight"], self._stacks["input_bias"] + self._stacks["hidden_bias"]
        return linear(features, weight.flatten(0, 1), bias.flatten()).unflatten(1, bias.shape).transpose(0, 1)

    def _token_gates(self, embedded: Tensor) -> Tensor:
        return linear(embedded, self._stacks["word_weight"])

    def _logits(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self._stacks["output.weight"], self._stacks["output.bias"])
