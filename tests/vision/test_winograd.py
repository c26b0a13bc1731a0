import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from rsic.vision.winograd import use_winograd


@settings(max_examples=25)
@given(st.integers(1, 9), st.integers(1, 30), st.integers(1, 30), st.booleans(), st.booleans())
@torch.no_grad()
def test_it_equals_the_plain_convolution(count, height, width, has_bias, channels_last):
    torch.manual_seed(0)
    convolution, images = nn.Conv2d(128, 136, 3, padding=1, bias=has_bias), torch.randn(count, 128, height, width)
    expected = convolution(images)
    use_winograd(convolution)
    ours = convolution(images.contiguous(memory_format=torch.channels_last) if channels_last else images)
    assert not torch.equal(ours, expected), "the fast path was not taken"
    torch.testing.assert_close(ours, expected, atol=3e-5, rtol=0)


@pytest.mark.parametrize(
    "other",
    [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "reflect"}, {"kernel_size": 1}],
    ids=str,
)
@torch.no_grad()
def test_other_convolutions_are_left_alone(other):
    convolution, images = nn.Conv2d(128, 128, **{"kernel_size": 3, "padding": 1} | other), torch.randn(1, 128, 8, 8)
    expected = convolution(images)
    use_winograd(convolution)
    assert torch.equal(convolution(images), expected)
