import itertools

import pytest
import torch

from rsic.decoding.search import beam, greedy
from rsic.models.base import ModelSizes
from rsic.models.lstm import Lstm
from tests.models.test_lstm import DEVICES
from tests.plain import PlainLstm, as_torch_lstm
from tests.plain_retrieval import plain_beam
from tests.zoo import END, START, TOKENIZER, WORDS, ZOO, assert_near, build, features_of, forced, until_end

SIZES = ModelSizes(features=6, vocabulary=6, embedding=8, hidden=12)


def given(model, features):
    return model, model.encode(features), torch.arange(len(features), device=features.device), TOKENIZER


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
    assert beam(*given(model, features), 7, width=1)[0][:, 0].tolist() == greedy(*given(model, features), 7).tolist()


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
    assert expected != greedy(*given(model, features), 3).tolist(), "this test needs a case that greedy gets wrong"
    found, _ = beam(*given(model.to(device), features.to(device)), 3, len(captions), penalty)
    assert found[:, 0].tolist() == expected


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_every_models_one_beam_equals_greedy(name):
    what = given(build(name), features_of(name, 16))
    captions = greedy(*what, 6)
    assert len(captions.unique(dim=0)) > 1, "the captions should differ"
    assert (captions[:, 1] != END).any(), "some should go past their first word"
    assert beam(*what, 6, width=1)[0][:, 0].equal(captions)


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_every_models_wide_beam_ranks_all_captions_as_teacher_forcing_does(name):
    model, features = build(name), features_of(name, 2)
    possible = [[*words, END][:3] for length in (3, 2, 1, 0) for words in itertools.product(WORDS, repeat=length)]
    pairs = [(image, words) for words in possible for image in range(2)]
    log_p = {
        (image, *words): logits.log_softmax(dim=1)[range(len(words)), words].sum().item()
        for (image, words), logits in zip(pairs, forced(model, features, pairs), strict=True)
    }
    for penalty in (0, 0.7):
        captions, scores = beam(*given(model, features), 3, len(possible), penalty)
        for image in range(2):
            found = list(map(until_end, captions[image].tolist()))
            assert sorted(found) == sorted(possible)
            assert_near(scores[image], torch.tensor([log_p[image, *words] / len(words) ** penalty for words in found]))
        assert (scores.diff() <= 0).all()


@pytest.mark.parametrize(("width", "penalty"), [(2, 0), (3, 1), (9, 0.5)])
@torch.no_grad()
def test_a_narrow_beam_equals_a_plain_search_of_each_image_alone(width, penalty):
    model, features, images = build("lstm"), features_of("lstm", 8), [7, 0, 3, 3, 5, 1, 2, 6]
    captions, scores = beam(model, model.encode(features), torch.tensor(images), TOKENIZER, 6, width, penalty)
    assert len((captions == END).sum(dim=2).unique()) > 2, "beams should end at different steps"
    for image, rows, row_scores in zip(images, captions.tolist(), scores.tolist(), strict=True):

        def next_log_p(prefixes, image=image):
            logits = forced(model, features, [(image, [*words[1:], END]) for words in prefixes])
            return torch.stack(logits)[:, -1].log_softmax(dim=1)

        expected = plain_beam(next_log_p, 6, width, penalty)
        assert rows == [words + [END] * (6 - len(words)) for _, words in expected]
        assert row_scores == pytest.approx([score for score, _ in expected], abs=1e-4)
