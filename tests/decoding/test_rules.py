import itertools
from functools import partial

import pytest
import torch

from rsic.decoding.search import beam, forbid, sample
from tests.plain_retrieval import plain_beam
from tests.zoo import END, START, TOKENIZER, UNKNOWN, WORDS, build, features_of, forced, until_end

DECODERS = {
    "greedy": partial(sample, temperature=0),
    "sample": sample,
    "beam": lambda *what, **rules: beam(*what, width=3, **rules)[0].flatten(0, 1),
}


def repeats(words, n):
    grams = [tuple(words[first : first + n]) for first in range(len(words) - n + 1)]
    return len(set(grams)) < len(grams)


@pytest.fixture
@torch.no_grad()
def model():
    """It would rather write a banned token than any word, and any word than end."""
    model = build("lstm")
    model.output.bias[[START, UNKNOWN]] += 10
    model.output.bias[END] -= 5
    return model


@pytest.mark.parametrize("n", [0, 1, 2, 3])
def test_it_forbids_the_banned_tokens_and_exactly_the_words_that_complete_an_earlier_n_gram(n):
    for length in range(6):
        prefixes = list(itertools.product(WORDS[:3], repeat=length))
        scores = forbid(
            torch.zeros(len(prefixes), len(TOKENIZER)), TOKENIZER, torch.tensor(prefixes, dtype=torch.int64), n
        )
        for words, row in zip(prefixes, scores.tolist(), strict=True):
            grams = {words[first : first + n] for first in range(length - n + 1)}
            banned = {START, UNKNOWN} | {word for word in WORDS if n and (*words, word)[-n:] in grams}
            assert row == [-torch.inf if word in banned else 0 for word in range(len(TOKENIZER))]


@pytest.mark.parametrize("decoder", DECODERS)
@torch.no_grad()
def test_no_decoder_writes_a_banned_token_or_a_blocked_n_gram(model, decoder):
    what = model, model.encode(features_of("lstm", 20)), torch.arange(20), TOKENIZER, 10
    torch.manual_seed(0)
    free = DECODERS[decoder](*what)
    assert set(free.flatten().tolist()) <= {END, *WORDS}
    for n in (1, 2, 3):
        assert any(repeats(until_end(row), n) for row in free.tolist()), "this test needs something to block"
        blocked = DECODERS[decoder](*what, no_repeat_ngram=n)
        assert set(blocked.flatten().tolist()) <= {END, *WORDS}
        assert not any(repeats(until_end(row), n) for row in blocked.tolist())


@pytest.mark.parametrize("n", [1, 2, 3])
@torch.no_grad()
def test_blocking_equals_a_plain_search_that_skips_repeats(model, n):
    features = features_of("lstm", 3)
    what = model, model.encode(features), torch.arange(3), TOKENIZER, 7
    for width, found in [(1, sample(*what, 0, n)[:, None]), (3, beam(*what, 3, 0, n)[0])]:
        for image, rows in enumerate(found.tolist()):

            def next_log_p(prefixes, image=image):
                logits = forced(model, features, [(image, [*words[1:], END]) for words in prefixes])
                banned = [[repeats([*words, word], n) for word in range(len(TOKENIZER))] for words in prefixes]
                return torch.stack(logits)[:, -1].log_softmax(dim=1).masked_fill(torch.tensor(banned), -torch.inf)

            assert list(map(until_end, rows)) == [words for _, words in plain_beam(next_log_p, 7, width)]
