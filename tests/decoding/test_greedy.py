import pytest
import torch

from rsic.data.vocabulary import END, START, UNKNOWN
from rsic.decoding.greedy import greedy
from rsic.models.base import ModelSizes
from rsic.models.lstm import Lstm
from tests.plain import PlainLstm, as_torch_lstm


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_it_equals_decoding_each_image_alone_with_no_state(seed):
    torch.manual_seed(seed)
    sizes = ModelSizes(features=6, vocabulary=6, embedding=8, hidden=12)
    model, plain, features = Lstm(sizes), PlainLstm(sizes), torch.randn(40, 6)
    model.output.weight *= 20
    model.output.bias[UNKNOWN] = 100
    plain.load_state_dict(as_torch_lstm(model.state_dict()))

    expected = []
    for image in features:
        words = [START]
        while len(words) <= 7 and words[-1] != END:
            logits = plain(image[None], torch.tensor([words]))[0, -1]
            words.append(max((END, 3, 4, 5), key=lambda word: logits[word]))
        expected.append(words[1:] + [END] * (8 - len(words)))
    assert len({row.count(END) for row in expected}) > 1, "the captions should end at different steps"
    assert greedy(model, features, max_words=7).tolist() == expected
