import numpy as np
import pytest
import torch

from rsic.data.tokenizer import WordTokenizer
from rsic.decoding.search import beam, greedy, sample
from rsic.training.scst import Reward, SelfCritical, log_likelihoods
from tests.oracle import oracle_scores
from tests.plain_retrieval import plain_scst, plain_twin
from tests.zoo import (
    END,
    START,
    TOKENIZER,
    UNKNOWN,
    ZOO,
    Table,
    assert_near,
    build,
    config_of,
    features_of,
    gradients,
    pick,
    stepped,
    until_end,
)

REFERENCES = [
    [tuple(text) for text in image]
    for image in (["abcd", "abd", "a"], ["ccab", "cz"], ["dd", "dbca", "b"], ["badc", "bb", "bb"], ["c", "adda"])
]


def oracle_reward(row, image):
    """pycocoevalcap takes its document frequencies from the images that it scores, so it is given all of them."""
    words = tuple("end" if word == END else TOKENIZER.token(word) for word in until_end(row))
    references = [[(*caption, "end") for caption in captions] for captions in REFERENCES]
    return oracle_scores([words] * len(references), references)["cider"][1][image].item()


def plain_log_p(model, features, image, row):
    words = until_end(row)
    logits = stepped(model, features, image, words).index_fill(1, torch.tensor([START, UNKNOWN]), -torch.inf)
    return logits.log_softmax(dim=1)[range(len(words)), words].sum()


def first_batch(model, features, config):
    """Its images, and what SCST measured on them."""
    stage = SelfCritical(config, Table(features), Reward(REFERENCES, TOKENIZER))
    torch.manual_seed(0)
    size, measures = next(stage.measures(model.train(), np.random.default_rng(0)))
    return np.random.default_rng(0).permutation(len(features))[:size].tolist(), measures


def test_the_reward_is_cider_d_with_an_end_word_that_a_cut_caption_lacks():
    rows = [[3, 4, 5, 6], [3, 4, 6, END], [5, 5, END, END], [4, 3, 6, 5], [4, END, END, END], [END] * 4]
    images = [3, 0, 1, 0]
    rewards = Reward(REFERENCES, TOKENIZER)(torch.tensor([rows] * len(images)), np.array(images))
    assert_near(rewards.tolist(), [[oracle_reward(row, image) for row in rows] for image in images])


def test_the_end_word_makes_it_costly_to_stop_on_with_a():
    texts = [
        ["a red house with a pool", "a red house with a lawn", "there is a red house"],
        ["many cars on the road"],
        ["some boats in the harbor"],
    ]
    references = [[tuple(text.split()) for text in image] for image in texts]
    tokenizer = WordTokenizer.of([words for image in references for words in image], 1)
    whole, dangling = ("a", "red", "house"), ("a", "red", "house", "with", "a")
    rows = [tokenizer.encode(words) + [END] * (6 - len(words)) for words in (whole, dangling)]
    rewards = Reward(references, tokenizer)(torch.tensor([rows]), np.array([0]))[0]
    plain = [oracle_scores([words] * 3, references)["cider"][1][0] for words in (whole, dangling)]
    assert rewards[1] < plain[1]
    assert rewards[1] - rewards[0] < (plain[1] - plain[0]) / 2


@pytest.mark.parametrize("name", ZOO)
@torch.no_grad()
def test_log_likelihoods_equal_the_sum_over_steps(name):
    model, features = build(name), features_of(name, 2)
    captions = [[[3, END, END], [4, 4, 6], [END, END, END]], [[5, 3, END], [6, END, END], [6, 5, 4]]]
    expected = [[plain_log_p(model, features, image, row) for row in rows] for image, rows in enumerate(captions)]
    assert_near(log_likelihoods(model, features, torch.tensor(captions), TOKENIZER), torch.tensor(expected))


# One word allows five captions, so two of the last case's beams do not exist.
@pytest.mark.parametrize(("name", "max_words", "k"), [("retrieval", 4, 3), ("lstm", 4, 3), ("lstm", 1, 7)])
def test_the_beam_form_weighs_each_caption_by_its_gain_over_the_greedy_one(name, max_words, k):
    model, features = build(name), features_of(name, len(REFERENCES))
    config = config_of(name, scst="beam", scst_captions=k, scst_batch_size=3, max_words=max_words)
    images, measures = first_batch(model, features, config)
    expected, rewards = 0, []
    for image in images:
        what = model.eval(), model.encode(pick(features, [image])), torch.tensor([0]), TOKENIZER, max_words
        baseline = oracle_reward(greedy(*what)[0].tolist(), image)
        for row in beam(*what, k)[0][0, :5].tolist():
            rewards.append(oracle_reward(row, image))
            expected -= (rewards[-1] - baseline) * plain_log_p(model, features, image, row) / k / 3
    assert abs(expected) > 0.01
    assert measures["reward"].item() == pytest.approx(np.mean(rewards), abs=1e-5)
    assert_near((measures["loss"], gradients(model, measures["loss"])), (expected, gradients(model, expected)))


@pytest.mark.parametrize("name", ["retrieval", "lstm"])
def test_the_sampling_form_weighs_each_caption_by_its_gain_over_its_images_mean(name):
    model, features = build(name), features_of(name, len(REFERENCES))
    config = config_of(name, scst="sample", scst_captions=4, scst_batch_size=3, max_words=4)
    images, measures = first_batch(model, features, config)
    torch.manual_seed(0)  # the same draws again
    drawn = sample(model.eval(), model.encode(features), torch.tensor(images).repeat_interleave(4), TOKENIZER, 4)
    expected = 0
    for image, rows in zip(images, drawn.view(3, 4, 4).tolist(), strict=True):
        rewards = [oracle_reward(row, image) for row in rows]
        for reward, row in zip(rewards, rows, strict=True):
            expected -= (reward - sum(rewards) / 4) * plain_log_p(model, features, image, row) / 4 / 3
    assert abs(expected) > 0.01
    assert_near((measures["loss"], gradients(model, measures["loss"])), (expected, gradients(model, expected)))


def test_the_benchmarks_plain_step_has_the_same_loss_for_the_captions_that_it_draws():
    model, cells, drawn = build("retrieval"), features_of("retrieval", 2), []
    rewards = torch.tensor([[1.0, 0.0, 5.0], [2.0, 2.0, -1.0]])
    plain = plain_twin(model, config_of("retrieval"))
    loss = plain_scst(plain, cells, lambda captions: drawn.append(captions) or rewards, k=3, max_words=5)
    assert_near(
        loss, -((rewards - rewards.mean(1, keepdim=True)) * log_likelihoods(model, cells, drawn[0], TOKENIZER)).mean()
    )
