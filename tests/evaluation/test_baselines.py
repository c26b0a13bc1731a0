import numpy as np
import pytest

from rsic.data.loading import load_dataset
from rsic.evaluation.baselines import best_constant, caption_statistics, most_typical, one_against_the_rest
from rsic.metrics.cider import Cider
from tests.helpers import real_data
from tests.oracle import oracle_scores

IMAGES = [list(map(tuple, image)) for image in (["xy", "abcd", "abce"], ["fgh", "fghi", "fghi"], ["abc", "jk", "jkl"])]


def test_one_constant_caption_scores_over_one_on_sydney():
    dataset = load_dataset(str(real_data("sydney")))
    train, val, test = ([image.captions for image in dataset.split(name)] for name in ("train", "val", "test"))
    scores = [Cider(test).scores([best_constant(train, judge)] * len(test)).mean() for judge in (val, test)]
    assert scores == pytest.approx([1.058, 1.071], abs=1e-3)


def test_an_images_most_typical_caption():
    assert most_typical(Cider(IMAGES), np.array([1, 2, 1])) == [tuple("fghi"), tuple("jkl"), tuple("fghi")]


def test_each_reference_takes_a_turn_against_the_rest():
    turns = [oracle_scores([i[k] for i in IMAGES], [i[:k] + i[k + 1 :] for i in IMAGES]) for k in range(3)]
    run = one_against_the_rest(IMAGES)
    for metric in ("cider", "rouge_l"):
        assert run.score(metric) == pytest.approx(np.mean([turn[metric][0] for turn in turns]))


def test_caption_statistics():
    found = caption_statistics([tuple("ab"), tuple("ab"), tuple("abcd"), ()], {tuple("ab"), tuple("abc")})
    assert found == {"copied": 0.5, "distinct": 3, "mean_length": 2, "empty": 1, "loose_ends": 0}
    assert caption_statistics([("a", "road", "with"), ("a", "road"), ("with", "a"), ()], set())["loose_ends"] == 0.5
