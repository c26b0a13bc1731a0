"""Each test runs on a real GPU, where there is one, and on fake CUDA tensors. None needs Ray, pydantic or faiss."""

import pytest
import torch

from rsic.device import choose_device
from tests.gpu.fake_cuda import fake_cuda


@pytest.fixture(params=["real", "fake"])
def gpu(request):
    if request.param == "fake":
        with fake_cuda():
            yield choose_device("cuda")
    elif torch.cuda.is_available():
        yield choose_device("cuda")
    else:
        pytest.skip("PyTorch sees no GPU here")


def pytest_itemcollected(item):
    """A test that is slow on fake tensors is left to `make soak`, and still runs on a real GPU."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    if given.get("gpu") == "fake" and any(getattr(value, "is_slow", False) for value in given.values()):
        item.add_marker(pytest.mark.soak)
