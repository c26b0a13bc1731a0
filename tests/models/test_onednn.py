import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from rsic.models import onednn
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from tests.zoo import assert_near, batch_of, build, features_of, gradients


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("name", ["lstm", "retrieval"])
def test_onednn_gives_the_loss_and_gradients_of_torchs_own_products(name, monkeypatch):
    model, batch, found, kernels = build(name), batch_of(features_of(name)), [], []
    monkeypatch.setattr(onednn, "MIN_MULTIPLICATIONS", 1)
    for is_slow in (False, True):
        monkeypatch.setattr(onednn, "MKL_IS_SLOW", is_slow)
        with FlopCounterMode(display=False) as counter:
            loss = batch_loss(model, positive_cross_entropy, batch)
            found.append((loss, gradients(model, loss)))
        kernels.append(set(map(str, counter.flop_counts["Global"])))
    assert "aten.mm" in kernels[0] - kernels[1]
    assert_near(*found)


def test_other_processors_use_torchs_own_product(monkeypatch):
    monkeypatch.setattr(onednn, "MKL_IS_SLOW", False)
    with FlopCounterMode(display=False) as counter:
        onednn.multiplier(torch.ones(4, 3))(torch.ones(2, 3))
    assert list(map(str, counter.flop_counts["Global"])) == ["aten.mm"]
