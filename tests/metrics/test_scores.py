import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rsic.data.loading import read_dataset
from rsic.metrics import cider
from rsic.metrics.cider import Cider
from rsic.metrics.scores import Scorer, mean_scores
from tests.helpers import real_data
from tests.oracle import oracle_scores


def assert_equals_oracle(candidates, references):
    run = Scorer(references).measure(candidates)
    for metric, (corpus, each) in oracle_scores(candidates, references).items():
        assert run.score(metric) == pytest.approx(corpus, abs=1e-9), metric
        np.testing.assert_allclose(run.per_image(metric), each, atol=1e-9, err_msg=metric)


def captions(words, shortest, longest=9):
    return st.lists(st.sampled_from(words), min_size=shortest, max_size=longest).map(tuple)


def images(candidate, reference):
    return st.lists(st.tuples(candidate, st.lists(reference, min_size=1, max_size=4)), min_size=2, max_size=8)


@settings(max_examples=200)
@given(images(captions("abcxy", 0), captions("abcd", 1)))
def test_each_score_equals_pycocoevalcap(pairs):
    assert_equals_oracle(*zip(*pairs, strict=True))


@given(images(captions(["1", "1/2", "1\xa01/2", "é"], 60, 90), captions(["1", "1/2", "1\xa01/2", "a"], 1, 90)))
def test_long_captions_and_tokens_with_a_no_break_space_equal_pycocoevalcap(pairs):
    assert_equals_oracle(*zip(*pairs, strict=True))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("ucm", marks=pytest.mark.soak),
        "sydney",
        pytest.param("rsicd", marks=pytest.mark.soak),
        "formats/sydney_coco.json",
    ],
)
def test_every_real_image_scores_as_in_pycocoevalcap(name):
    references = [image.captions for image in read_dataset(str(real_data(name))).images]
    assert_equals_oracle([references[i - 1][0] for i in range(len(references))], references)


@given(images(captions("abcxy", 0), captions("abcd", 1)), st.data())
def test_prepared_references_score_any_candidates_for_any_images(pairs, data):
    candidates, references = zip(*pairs, strict=True)
    picks = data.draw(st.lists(st.integers(0, len(pairs) - 1), max_size=12))
    prepared = Cider(references)
    expected = prepared.scores(candidates)[picks]
    np.testing.assert_allclose(prepared.scores([candidates[i] for i in picks], picks), expected, atol=1e-12)


@given(images(captions("abcxy", 0), captions("abcd", 1)))
def test_a_constant_scores_as_if_it_were_given_to_every_image(pairs):
    candidates, references = zip(*pairs, strict=True)
    prepared = Cider(references)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cider, "CANDIDATES_AT_ONCE", 3)
        found = prepared.as_constants(candidates)
    np.testing.assert_allclose(found, [prepared.scores([one] * len(pairs)).mean() for one in candidates], atol=1e-9)


def test_one_image_has_no_cider_and_says_why():
    scores = mean_scores([Scorer([[tuple("abcde")]]).measure([tuple("abcde")])])
    assert (scores["cider"], scores["rouge_l"]) == (None, 1) and "single image" in scores["cider_reason"]
