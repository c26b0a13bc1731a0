"""The share of the matrix-multiply rate is only as true as the count of operations."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from rsic.models.base import Model
from tests.benchmarks.operations import counting, lstm_operations
from tests.zoo import batch_of, build, features_of


def test_hooks_count_what_torch_counts_in_convolutions_and_linear_layers():
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(36, 7))
    with counting(network) as count, FlopCounterMode(display=False) as theirs:
        network(torch.randn(2, 3, 5, 5)).sum().backward()
    assert count["operations"] == theirs.get_total_flops()


@pytest.mark.parametrize("learns", [False, True])
def test_the_lstms_count_is_that_of_plain_steps_where_nothing_can_be_shared(learns):
    model = build("lstm")
    batch = batch_of(features_of("lstm", 1), [(0, [3, 4, 5, 0])])
    with FlopCounterMode(display=False) as theirs:
        logits = Model.forward(model, batch).logits
        if learns:
            logits.sum().backward()
    on_the_zero_state = 2 * (1 + learns) * model.hidden_weight.numel()
    assert lstm_operations(model, [batch], learns) == theirs.get_total_flops() - on_the_zero_state
