import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from rsic.data.tokenizer import WordTokenizer
from rsic.errors import InputError
from rsic.retrieval import consensus
from rsic.retrieval.consensus import Consensus
from rsic.retrieval.search import Memory
from rsic.spec.settings import Decoding

CAPTION = st.lists(st.sampled_from("abcde"), min_size=1, max_size=7).map(tuple)
IMAGES = st.lists(st.lists(CAPTION, min_size=1, max_size=3), min_size=5, max_size=7)


def plain_scores(images, candidates):
    """G, by pycocoevalcap."""
    references = {i: list(map(" ".join, image)) for i, image in enumerate(images)}
    return np.array(
        [Cider().compute_score(references, {i: [" ".join(c)] for i in references})[1] for c in candidates]
    ).T


def plain_expected(training, query, scores, g, ridge, neighbours):
    standard = (np.vstack([training, query]) - training.mean(axis=0)) / training.std(axis=0)
    *training, query = standard / np.linalg.norm(standard, axis=1, keepdims=True)
    near = np.argsort(-(training @ query))[:neighbours]
    training, scores = np.array(training)[near], scores[near]
    kernel = np.exp(g * (training @ training.T - 1))
    weights = np.exp(g * (training @ query - 1)) @ np.linalg.inv(kernel + ridge * np.eye(len(near)))
    return weights @ (scores - scores.mean(axis=0)) + scores.mean(axis=0), near


@given(IMAGES, st.lists(CAPTION, min_size=1, max_size=3), st.integers(0, 99), st.sampled_from([None, 3]))
def test_it_equals_the_plain_formula(images, novel, seed, neighbours):
    training, queries = np.split(np.float32(np.random.default_rng(seed).normal(3, 2, (len(images) + 3, 4))), [-3])
    candidates = sorted({words for image in images for words in image} | set(novel))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(consensus, "_IMAGES_AT_ONCE", 2)
        if neighbours:
            patch.setattr(consensus, "MAX_EXACT", 4)
            patch.setattr(consensus, "NEIGHBOURS", neighbours)
        model = Consensus(Memory([], images, training), kernel_scale=2.0, ridge=0.3)
        ours = model.expected(queries, [candidates] * 3)
        chosen = model.choose(queries, WordTokenizer.of(candidates, 1), Decoding(30))
    scores = plain_scores(images, candidates)
    for query, row, caption in zip(queries, ours, chosen, strict=True):
        expected, near = plain_expected(training, query, scores, 2.0, 0.3, neighbours)
        np.testing.assert_allclose(row, expected, atol=1e-4)
        allowed = {words: expected[candidates.index(words)] for image in near for words in images[image]}
        assert allowed[caption] == pytest.approx(max(allowed.values()), abs=1e-4)


def test_it_keeps_the_sweeps_vocabulary_length_limit_and_blocking():
    images = [[tuple("ababx")], [tuple("ababx"), tuple("abab")], [tuple("abc")], [tuple("cd")], [tuple("dd")]]
    features = np.float32([[1, 0, 7], [1, 0.1, 7], [0.8, 0.5, 7], [0, 1, 7], [-1, 1, 7]])  # the last never varies
    model = Consensus(Memory([], images, features), 1.0, 0.01)

    def choice(words="abcdx", **decoding):
        return "".join(
            *model.choose(features[:1], WordTokenizer.of([tuple(words)], 1), Decoding(**{"max_words": 9} | decoding))
        )

    assert (choice(), choice("abcd"), choice(max_words=3), choice(no_repeat_ngram=2)) == ("ababx", "abab", "aba", "abc")
    with pytest.raises(InputError, match="no caption to choose"):
        choice("x")
