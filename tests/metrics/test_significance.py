import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from rsic.metrics.registry import METRICS
from rsic.metrics.scores import Measurement
from rsic.metrics.significance import holm, intervals, paired_test
from tests.simulation import Population, called_different, coverage


@pytest.fixture(scope="module")
def population():
    """Kinds of scene, each with its own few words."""
    random = np.random.default_rng(0)

    def caption(image):
        return tuple(map(str, random.integers(4, size=random.integers(4, 12)) + image // 20 * 2))

    return Population.of([[caption(image) for _ in range(5)] for image in range(600)], random)


def cider(values):
    rows = np.column_stack([values, np.ones(len(values))])
    others = dict.fromkeys(METRICS.keys() - {"cider"}, "not needed")
    return Measurement({"cider": rows}, others)


@pytest.mark.parametrize("metric", ["cider", "bleu4", pytest.param("rouge_l", marks=pytest.mark.soak)])
def test_equal_systems_are_called_different_about_5_percent_of_the_time(population, metric):
    assert 0.035 < called_different(population, 58, 4000, metric) < 0.065


@pytest.mark.parametrize("seeds", [{}, {"seeds": 3, "luck": 1.0}], ids=["one seed", "three seeds of unequal luck"])
def test_so_is_any_of_a_sweeps_equal_configurations(population, seeds):
    assert 0.02 < called_different(population, 58, 600, rivals=4, **seeds) < 0.07


def test_a_real_lead_is_found(population):
    assert called_different(population, 210, 100, edge=0.5) > 0.8


def test_intervals_hold_the_true_score_about_95_percent_of_the_time(population):
    assert all(0.9 < share < 0.985 for share in coverage(population, 58, 300).values())


def test_the_interval_and_the_test_of_a_mean_equal_scipys():
    a, b = np.random.default_rng(0).gamma(2, size=(2, 200))
    expected = scipy.stats.bootstrap([a], np.mean, method="percentile", random_state=0).confidence_interval
    assert intervals([cider(a)])["cider"] == pytest.approx(list(expected), abs=0.02)
    ours, theirs = paired_test([cider(a)], [cider(b)], "cider"), scipy.stats.ttest_rel(a, b)
    assert [ours.p_value, *ours.interval] == pytest.approx([theirs.pvalue, *theirs.confidence_interval()])


def test_one_lucky_seed_is_not_taken_for_a_better_method():
    control = np.random.default_rng(0).gamma(2, size=(3, 500))
    noisy = control + np.random.default_rng(1).normal(0, 0.3, control.shape)

    def p_value(*leads):
        return paired_test(list(map(cider, noisy + np.c_[list(leads)])), list(map(cider, control)), "cider").p_value

    assert p_value(0.2, 0.2, 0.2) < 0.01 and p_value(0.6, 0, 0) > 0.2


def test_where_only_seeds_vary_it_is_the_t_test_over_seeds():
    leads = np.array([0.5, 0.9, 0.6])
    ours = paired_test([cider([lead] * 30) for lead in leads], [cider([0] * 30)] * 3, "cider")
    theirs = scipy.stats.ttest_1samp(leads, 0)
    # A little wider, as its t distribution is that of 30 images and not the normal one.
    assert [ours.p_value, np.ptp(ours.interval)] == pytest.approx(
        [theirs.pvalue, np.ptp(theirs.confidence_interval())], rel=0.1
    )


@pytest.mark.parametrize(("a", "b", "expected"), [([1, 2], [1, 2], 1), ([2, 3, 4], [1, 2, 3], 0.25)])
def test_a_handful_of_images_proves_nothing(a, b, expected):
    assert paired_test([cider(a)], [cider(b)], "cider").p_value == expected


@given(st.lists(st.floats(0, 1), max_size=8))
def test_holm_equals_its_definition(p_values):
    ordered = sorted(p_values)
    expected = [min(1, max((len(ordered) - k) * q for k, q in enumerate(ordered) if q <= p)) for p in p_values]
    assert holm(p_values) == pytest.approx(expected)
