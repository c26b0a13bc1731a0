import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider as Oracle

from rsic.data.karpathy import load_dataset
from rsic.metrics.cider import Cider
from rsic.metrics.scores import score_captions
from tests.helpers import real_data


def assert_equals_oracle(candidates, references):
    truth = {i: [" ".join(words) for words in image] for i, image in enumerate(references)}
    _, expected = Oracle().compute_score(truth, {i: [" ".join(words)] for i, words in enumerate(candidates)})
    np.testing.assert_allclose(Cider(references).scores(candidates), expected, atol=1e-9)


def captions(words, shortest):
    return st.lists(st.sampled_from(words), min_size=shortest, max_size=9).map(tuple)


@settings(max_examples=200)
@given(st.lists(st.tuples(captions("abcxy", 0), st.lists(captions("abcd", 1), min_size=1, max_size=4)), min_size=1))
def test_each_score_equals_pycocoevalcap(images):
    assert_equals_oracle(*zip(*images, strict=True))


@pytest.mark.parametrize("name", ["ucm", "sydney", "rsicd"])
def test_real_captions_score_as_in_pycocoevalcap(name):
    references = [image.captions for image in load_dataset(str(real_data(name))).split("val")]
    assert_equals_oracle([references[i - 1][0] for i in range(len(references))], references)


def test_a_perfect_and_an_empty_caption():
    references = [[tuple("abcde")], [tuple("fghij")]]
    scores = score_captions([tuple("abcde"), ()], references)
    assert (scores["cider"], scores["rouge_l"]) == pytest.approx((5, 0.5))
    assert scores["bleu4"] == pytest.approx(np.exp(-1), abs=1e-6)
    assert scores["meteor"] is None and scores["meteor_reason"]
