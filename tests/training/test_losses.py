import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rsic.spec.loading import load_spec
from rsic.spec.registry import LOSSES, Component
from rsic.training.loop import build_loss
from rsic.training.losses import negative_cross_entropy, truncated_cross_entropy


def by_the_formula(name, p, target, gamma):
    positive = -p[target].log()
    negative = -sum((1 - p[i]).log() for i in range(len(p)) if i != target) / (len(p) - 1)
    truncated = positive if p[target] < 1 - gamma else 0 * positive - math.log(1 - gamma)
    return {"pce": positive, "nce": negative, "pnce": positive + negative, "tce": truncated}[name]


@pytest.mark.parametrize("name", LOSSES)
@given(seed=st.integers(0, 1000), gamma=st.sampled_from([0, 0.1, 0.4, 0.9]))
def test_value_and_gradient_follow_the_formula(name, seed, gamma):
    torch.manual_seed(seed)
    logits, targets = (3 * torch.randn(6, 4, dtype=torch.float64)).requires_grad_(), torch.randint(4, (6,))
    ours = Component(name).load(LOSSES)(logits, targets, **({"gamma": gamma} if name == "tce" else {}))
    plain = torch.stack([by_the_formula(name, *row, gamma) for row in zip(logits.softmax(1), targets, strict=True)])
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(torch.autograd.grad(ours.sum(), logits), torch.autograd.grad(plain.sum(), logits))


def test_nce_is_exact_where_a_wrong_words_probability_rounds_to_one():
    logits = torch.tensor([[200.0, 0.0, 0.0]], requires_grad=True)
    loss = negative_cross_entropy(logits, torch.tensor([1]))
    loss.backward()
    assert loss.item() == pytest.approx((200 - math.log(2)) / 2)
    torch.testing.assert_close(logits.grad, torch.tensor([[0.5, -0.25, -0.25]]))


def test_tce_gives_a_likely_word_no_gradient():
    logits = torch.tensor([[0.95, 0.05], [0.85, 0.15]]).log().requires_grad_()
    truncated_cross_entropy(logits, torch.tensor([0, 0]), gamma=0.1).sum().backward()
    torch.testing.assert_close(logits.grad, torch.tensor([[0, 0], [-0.15, 0.15]]))


@pytest.mark.parametrize("share", [0, 0.1, 0.5])
def test_smoothed_pce_is_torchs_label_smoothing(share):
    torch.manual_seed(0)
    logits, targets = 3 * torch.randn(6, 4), torch.randint(4, (6,))
    (config,) = load_spec({"name": "a", "dataset": "d", "label_smoothing": share}).trials()
    plain = torch.nn.functional.cross_entropy(logits, targets, reduction="none", label_smoothing=share)
    torch.testing.assert_close(build_loss(Component("pce"), config)(logits, targets), plain)
