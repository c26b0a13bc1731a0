"""The estimate that search ranks by, against the exact probability over every possible caption."""

from itertools import product

import pytest
import torch

from rsic.data.splits import Split
from rsic.data.subwords import SubwordTokenizer
from rsic.data.tokenizer import WordTokenizer
from rsic.decoding.mentions import mention_probabilities, spellings_of
from rsic.models.base import Model

TOKENIZER, LENGTH = WordTokenizer(["<END>", "<START>", "<UNKNOWN>", "a", "b", "c"]), 4


class Chain(Model):
    """The next token depends on the image and on the last token."""

    def encode(self, features):
        return (features,)

    def start(self, encoded):
        return encoded

    def step(self, state, tokens):
        return state[0][torch.arange(len(tokens)), tokens], state


def exact(logits, spellings):
    logits = logits.clone()
    logits[:, 1:3] = -torch.inf
    total, table = 0.0, logits.softmax(dim=1)
    for length in range(LENGTH + 1):
        for tokens in product((3, 4, 5), repeat=length):
            steps = [1, *tokens, *[0] * (length < LENGTH)]
            if any(tokens[at : at + len(each)] == each for each in spellings for at in range(length)):
                total += table[steps[:-1], steps[1:]].prod().item()
    return total


def test_it_approaches_the_probability_that_a_caption_has_the_word():
    images, words = torch.randn(3, 6, 6, generator=torch.Generator().manual_seed(0)), [[(3,)], [(4,), (5,)], [(3, 4)]]
    found = mention_probabilities(Chain(), images, TOKENIZER, LENGTH, words, samples=20_000)
    assert found.tolist() == [[pytest.approx(exact(image, each), abs=0.01) for each in words] for image in images]


def test_an_images_result_is_never_zero_and_does_not_depend_on_the_others():
    images = torch.randn(40, 6, 6, generator=torch.Generator().manual_seed(1))
    images[:, :, 3] -= 20
    together = mention_probabilities(Chain(), images, TOKENIZER, LENGTH, [[(3,)]], 16)
    alone = mention_probabilities(Chain(), images[37:38], TOKENIZER, LENGTH, [[(3,)]], 16)
    assert (together > 0).all() and together[37] == pytest.approx(alone[0], rel=1e-5, abs=0)


def test_subwords_are_spelt_in_each_letter_case_and_none_is_counted_twice():
    typed = [("Courts by a court.", "a court by Courts")] * 3
    tokenizer = SubwordTokenizer.of(Split([], [(("a",), ("b",))] * 3, [], typed=typed), 10)
    found = {" ".join(tokenizer.decode(each)) for each in spellings_of(["court", "courts"], tokenizer)}
    assert {"court", "Courts"} <= found and "courts" not in found
