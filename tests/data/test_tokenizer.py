"""Nothing outside a tokenizer depends on the values of its ids."""

import copy

import numpy as np
import pytest
import torch

from rsic.data.tokenizer import Tokenizer, WordTokenizer
from rsic.decoding.captions import token_probabilities, write_candidates
from rsic.spec.settings import Decoding
from rsic.training.batching import Inputs, Retrieved, TrainingCaptions
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from rsic.training.scst import Reward, SelfCritical
from tests.zoo import CELLS, END, FEATURES, START, TOKENIZER, UNKNOWN, assert_near, build, config_of

CAPTIONS = [[tuple(text) for text in image] for image in (["abcd", "abd"], ["ccab"], ["dd", "b"], ["badc"], ["adda"])]


class Gpt2Like(Tokenizer):
    """It starts and ends with one token, has no unknown token, bans nothing, and gives words the ids 0, 1 and 2."""

    tokens = ("c", "a", "d", "<END>", "b")
    start = end = 3
    unknown, banned = None, ()

    def __len__(self):
        return len(self.tokens)

    def encode(self, caption):
        return list(map(self.tokens.index, caption))

    def decode(self, ids):
        return tuple(self.tokens[each] for each in ids if each != self.end)

    def token(self, token_id):
        return self.tokens[token_id]

    def as_json(self):
        return self.tokens


WORD_IDS = TOKENIZER.encode(Gpt2Like.tokens)
"""The word tokenizer's id for each id of `Gpt2Like`."""


@torch.no_grad()
def equivalent_models(name):
    """A model for each tokenizer. They have the same weights, in the order of their own ids."""
    model = build(name)
    model.output.bias[[START, UNKNOWN]] = -1e4
    other = copy.deepcopy(model)
    other.output.weight.data, other.output.bias.data = model.output.weight[WORD_IDS], model.output.bias[WORD_IDS]
    for module in other.modules():
        if isinstance(module, torch.nn.Embedding):
            # END is never an input of the decoder. A retrieval that finds nothing reads UNKNOWN.
            special = START if module is other.embedding else UNKNOWN
            module.weight.data = module.weight[[special if each == END else each for each in WORD_IDS]]
    return model, other


def results(name, model, tokenizer):
    random = np.random.default_rng(0)
    role, shape = ("pooled", [FEATURES]) if name == "lstm" else ("cells", [CELLS, FEATURES])
    retrieved = Retrieved(np.array([1, -1, 3, 0, 2]), CAPTIONS, tokenizer, 3)
    arrays = {role: 2 * random.standard_normal((5, *shape), np.float32)}
    images = Inputs(arrays, np.arange(5), torch.device("cpu"), retrieved)

    methods = [Decoding(5), Decoding(5, no_repeat_ngram=1), Decoding(5, 3, 0.7, 2), Decoding(5, temperature=2.0)]
    captions = [list(write_candidates(model, images, tokenizer, method)) for method in methods]
    assert len({len(words) for image in captions[-1] for words in image}) > 1, "captions should differ in length"
    explained = token_probabilities(model, images, [image[0] for image in CAPTIONS], tokenizer, 4, top=9)
    likeliest = [[each["word"] for each in step["likeliest"]] for _, steps in explained for step in steps]

    batches = TrainingCaptions(CAPTIONS, images, tokenizer, 3).shuffled(4, random)
    losses = [batch_loss(model, positive_cross_entropy, batch) for batch in batches]
    for form in ("beam", "sample"):
        stage = SelfCritical(config_of(name, scst=form, max_words=5), images, Reward(CAPTIONS, tokenizer))
        torch.manual_seed(0)
        losses += next(stage.measures(model, random))[1].values()
    assert all(losses)
    gradient = torch.autograd.grad(sum(losses), next(model.parameters()))  # it reads the image, so no id orders it
    return (captions, likeliest), ([confidence for confidence, _ in explained], losses, gradient)


@pytest.mark.parametrize("name", ["lstm", "retrieval"])
def test_other_ids_give_the_same_captions_and_losses(name, monkeypatch):
    model, other = equivalent_models(name)
    expected = results(name, model, TOKENIZER)

    exponential = torch.Tensor.exponential_

    def same_noise_for_each_token(values, generator=None):
        return exponential(torch.empty(*values.shape[:-1], len(TOKENIZER)), generator=generator)[..., WORD_IDS]

    monkeypatch.setattr(torch.Tensor, "exponential_", same_noise_for_each_token)
    found = results(name, other, Gpt2Like())
    assert found[0] == expected[0]
    assert_near(found[1], expected[1])


def test_the_word_tokenizer_is_stored_as_a_list_of_the_special_tokens_and_the_frequent_words():
    stored = WordTokenizer.of([("b", "a", "rare"), ("a", "b")], min_count=2).as_json()
    assert stored == ["<END>", "<START>", "<UNKNOWN>", "a", "b"]
    assert WordTokenizer(stored).encode(("b", "rare")) == [4, 2]
