import pytest
import torch

from rsic.decoding.search import greedy, sample
from rsic.models.base import ModelSizes
from rsic.models.lstm import Lstm
from tests.plain import PlainLstm, as_torch_lstm
from tests.zoo import END, START, TOKENIZER, UNKNOWN, WORDS, build, features_of, stepped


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
    assert greedy(model, model.encode(features), torch.arange(40), TOKENIZER, max_tokens=7).tolist() == expected


@pytest.mark.parametrize(("temperature", "is_seeded"), [(0.5, False), (2.0, True)])
@torch.no_grad()
def test_samples_follow_the_softmax_of_the_allowed_words(temperature, is_seeded):
    model, features, allowed = build("lstm"), features_of("lstm"), [END, *WORDS]
    generators = [torch.manual_seed(0)] * 20_000
    arguments = model, model.encode(features), torch.full((20_000,), 2), TOKENIZER
    drawn = sample(*arguments, 2, temperature, 0, generators if is_seeded else None)
    assert (drawn[drawn[:, 0] == END, 1] == END).all()
    for word in WORDS:
        first, second = (stepped(model, features, 2, [word, END])[:, allowed] / temperature).softmax(dim=1)
        shares = [(drawn == torch.tensor([word, then])).all(dim=1).float().mean().item() for then in allowed]
        assert shares == pytest.approx((first[allowed.index(word)] * second).tolist(), abs=0.01)
