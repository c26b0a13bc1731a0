import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rsic.data.tokenizer import WordTokenizer
from rsic.models.base import Model, ModelSizes
from rsic.models.lstm import Lstm, _with_a_gradient
from rsic.training.batching import TrainingCaptions
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from tests.plain import PlainLstm, as_torch_lstm, padded

TOKENIZER = WordTokenizer.of([tuple("abcde")], 1)
SIZES = ModelSizes(features=7, vocabulary=len(TOKENIZER), embedding=5, hidden=20)
CAPTION = st.one_of(st.text("abcdez", max_size=8), st.text("ab", max_size=8)).map(tuple)  # the second often start alike
IMAGES = st.lists(st.lists(CAPTION, min_size=1, max_size=3), min_size=1, max_size=5)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def build(images, dtype=torch.float32, device="cpu"):
    torch.manual_seed(0)
    features = torch.randn(len(images), SIZES.features).to(device, dtype)
    captions = TrainingCaptions(images, features, TOKENIZER, max_words=30)
    return Lstm(SIZES).to(device, dtype), captions.batch(np.arange(len(captions)))


def gradients(model):
    return {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
@given(images=IMAGES)
def test_loss_and_gradients_equal_those_of_torchs_lstm(images, dtype, tolerance, device):
    model, batch = build(images, dtype, device)
    ours = positive_cross_entropy(model(batch).logits, batch.targets).mean()
    ours.backward()

    plain = PlainLstm(SIZES).to(dtype)
    plain.load_state_dict(as_torch_lstm(model.state_dict()))
    inputs, targets, real = (tensor.cpu() for tensor in padded(batch))
    theirs = torch.nn.functional.cross_entropy(plain(batch.features[batch.image_of].cpu(), inputs)[real], targets[real])
    theirs.backward()
    torch.testing.assert_close(
        (ours, as_torch_lstm(gradients(model))), (theirs, gradients(plain)), atol=tolerance, rtol=0, check_device=False
    )


@given(IMAGES, st.sampled_from([0.0, 0.3, 0.7]), st.integers(0, 1000))
def test_words_with_no_gradient_are_skipped_and_change_nothing(images, share_with_gradient, seed):
    model, batch = build(images, torch.float64)
    counts = torch.as_tensor(np.random.default_rng(seed).random(len(batch.targets)) < share_with_gradient)
    found = []
    for forward in (Lstm.forward, Model.forward):
        model.zero_grad()
        (positive_cross_entropy(forward(model, batch).logits, batch.targets) * counts).sum().backward()
        found.append(gradients(model))
    torch.testing.assert_close(*found, atol=1e-12, rtol=0)


def test_the_backward_pass_stops_at_each_captions_last_gradient():
    # Four steps of 2, 3, 2 and 1 prefixes. Only prefix 6 has a gradient; it follows 4, which follows 1.
    d_hidden = torch.zeros(8, 2).index_fill_(0, torch.tensor(6), -1.0)
    kept, parents, counts = _with_a_gradient(d_hidden, torch.tensor([0, 0, 0, 1, 1, 2, 4, 6]), [2, 3, 2, 1])
    assert (kept.tolist(), parents[2:].tolist(), counts) == ([0, 1, 4, 6], [1, 2], [2, 1, 1])


@given(IMAGES)
def test_steps_equal_the_fast_path(images):
    model, batch = build(images)
    torch.testing.assert_close(Model.forward(model, batch).logits, model(batch).logits)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_gradients_are_near_fp32s(device):
    model, batch = build([[tuple("abcde"), tuple("ba")], [tuple("edcbaabc")]], device=device)
    found = {}
    for precision in ("fp32", "bf16"):
        model.zero_grad()
        batch_loss(model, positive_cross_entropy, batch, precision).backward()
        found[precision] = gradients(model)
    for name, exact in found["fp32"].items():
        assert 0 < (found["bf16"][name] - exact).norm() / exact.norm() < 0.03, name
