import itertools

import pytest
import torch

from rsic.data.vocabulary import END, START
from rsic.decoding.beam import beam
from rsic.decoding.greedy import greedy
from rsic.models.base import ModelSizes
from rsic.models.lstm import Lstm
from tests.models.test_lstm import DEVICES
from tests.plain import PlainLstm, as_torch_lstm

SIZES = ModelSizes(features=6, vocabulary=6, embedding=8, hidden=12)


@pytest.fixture
@torch.no_grad()
def model():
    torch.manual_seed(0)
    model = Lstm(SIZES)
    model.output.weight *= 20
    return model


@pytest.mark.parametrize("device", DEVICES)
def test_one_beam_equals_greedy(model, device):
    model, features = model.to(device), torch.randn(40, 6).to(device)
    assert beam(model, features, 7, width=1).tolist() == greedy(model, features, 7).tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("penalty", [0, 1])
@torch.no_grad()
def test_a_wide_beam_equals_exhaustive_search(model, penalty, device):
    features, plain = torch.randn(12, 6), PlainLstm(SIZES)
    plain.load_state_dict(as_torch_lstm(model.state_dict()))
    captions = [[*words, END][:3] for length in range(4) for words in itertools.product([3, 4, 5], repeat=length)]

    def score(image, words):
        log_p = plain(image[None], torch.tensor([[START, *words[:-1]]]))[0].log_softmax(dim=1)
        return log_p[range(len(words)), words].sum() / len(words) ** penalty

    expected = [[*max(captions, key=lambda words: score(image, words)), END, END][:3] for image in features]
    assert expected != greedy(model, features, 3).tolist(), "this test needs a case that greedy gets wrong"
    assert beam(model.to(device), features.to(device), 3, len(captions), penalty).tolist() == expected
