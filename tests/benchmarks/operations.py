"""Counting the necessary floating-point operations of matrix products: two for each multiplication."""

from collections import Counter
from contextlib import ExitStack, contextmanager

import torch
from torch import nn


def lstm_operations(model, batches, learns):
    """Each image, each distinct word and each state that a word follows meets its weights once. So does each output."""
    total, passes = 0, 3 if learns else 1
    for batch in batches:
        prefixes = batch.prefixes
        followed = len(prefixes.parents[prefixes.counts[0] :].unique())
        total += min(passes, 2) * len(batch.features) * model.image_weight.numel()  # features take no gradient
        total += passes * (len(prefixes.words) * model.word_weight.numel() + followed * model.hidden_weight.numel())
        total += passes * len(prefixes.parents) * model.output.weight.numel()
    return 2 * total


@contextmanager
def counting(network):
    """Counts under "operations" those of the linear layers and convolutions, with the backward passes to come."""
    count = Counter()

    def add(layer, inputs, output):
        passes = 1 + torch.is_grad_enabled() * (1 + inputs[0].requires_grad)
        count["operations"] += 2 * passes * output.numel() * layer.weight[0].numel()

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(add))
        yield count
