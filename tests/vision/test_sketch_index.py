"""The large near-duplicate search, against the plain formula."""

import sys

import numpy as np
import pytest

from rsic.errors import InputError
from rsic.vision import duplicates
from rsic.vision.duplicates import NEAR, closest, groups_of
from rsic.vision.sketch_index import CANDIDATES, SketchIndex


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_EXACT_PAIRS", 100)
    monkeypatch.setattr(duplicates, "MAX_EXACT_SIDE", 2)


def unit(values):
    return (values / np.linalg.norm(values, axis=(1, 2), keepdims=True)).astype(np.float32)


def scenes(count, seed=0):
    return unit(np.random.default_rng(seed).normal(size=(count, 16, 16)))


def copies(sketches, noise, seed=1):
    noisy = unit(sketches + np.reshape(noise, (-1, 1, 1)) * scenes(len(sketches), seed))
    return np.stack([np.rot90(one.T if n % 8 < 4 else one, n) for n, one in enumerate(noisy)])


def plain(ours, theirs):
    views = [np.rot90(flip, turns, (1, 2)) for flip in (ours, ours.transpose(0, 2, 1)) for turns in range(4)]
    return np.max([np.tensordot(view, theirs, ((1, 2), (1, 2))) for view in views], axis=0)


def pairs(sketches):
    return tuple(map(np.concatenate, zip(*duplicates._near_pairs(sketches), strict=True)))


def test_closest_finds_each_copy_and_reports_exact_correlations(low_limits):
    theirs = scenes(1500)
    ours = copies(theirs[::5], np.linspace(0, 0.9, 300))
    (rows, found), table = closest(ours, theirs), plain(ours, theirs)
    is_near = table.max(axis=1) >= NEAR
    assert 100 < is_near.sum() < 250 and (rows == table.argmax(axis=1))[is_near].all()
    assert found == pytest.approx(table[np.arange(300), rows], abs=1e-5)


def test_the_pairs_are_those_of_the_plain_formula(low_limits):
    sketches = np.concatenate([originals := scenes(800), copies(originals[:300], np.linspace(0.1, 0.9, 300))])
    expected = np.argwhere(plain(sketches, sketches) >= NEAR)
    assert np.array_equal(np.unique(np.stack(pairs(sketches), axis=1), axis=0), expected)


def test_the_search_is_repeatable():
    first, second = (next(SketchIndex(scenes(600)).search(scenes(50, 1))) for _ in range(2))
    assert all(map(np.array_equal, first, second))


@pytest.mark.parametrize("noise", [0, 1e-3, 0.05, 0.15])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_crowds_that_are_near_each_other_form_one_group_with_few_pairs(low_limits, noise, is_symmetric):
    """Each sketch's nearest copies are all in its own crowd."""
    centre = scenes(1, 5)
    if is_symmetric:
        centre = unit(sum(np.rot90(flip, n, (1, 2)) for flip in (centre, centre[:, ::-1]) for n in range(4)))
    crowds = copies(copies(centre.repeat(4, axis=0), 0.3).repeat(200, axis=0), noise, seed=2)
    left, right = pairs(sketches := np.concatenate([crowds, scenes(100)]))
    assert groups_of(900, [(left, right)]).tolist() == [0] * 800 + list(range(1, 101))
    assert len(left) < 1.2 * CANDIDATES * 900 and (plain(sketches, sketches)[left, right] >= NEAR - 1e-5).all()


def test_blank_sketches_are_near_nothing(low_limits):
    blank = np.zeros((300, 16, 16), np.float32)
    assert not len(pairs(blank)[0]) and (closest(blank, blank)[1] <= 0).all()
    blank[::15] = scenes(20)
    rows, found = closest(blank, blank)
    assert rows[found >= NEAR].tolist() == list(range(0, 300, 15))


def test_only_a_large_search_needs_faiss(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)  # importing it now fails
    many = np.broadcast_to(scenes(1), (20_000, 16, 16))
    assert len(next(duplicates._near_pairs(many[:10_921]))[0])  # the size of RSICD
    assert closest(many[:2], many)[1] == pytest.approx(1, abs=1e-5)
    for search in (lambda: closest(many, many), lambda: pairs(many)):
        with pytest.raises(InputError, match=r"needs faiss\. Install faiss-cpu"):
            search()


def test_groups_do_not_depend_on_how_links_are_batched():
    left, right = np.random.default_rng(0).integers(100, size=(2, 70)).repeat(4, axis=1)
    batches = zip(np.array_split(left, 300), np.array_split(right, 300), strict=True)
    expected = np.arange(100)
    for one, other in zip(left, right, strict=True):
        low, high = sorted(expected[[one, other]])
        expected[expected == high] = low
    assert groups_of(100, batches).tolist() == np.unique(expected, return_inverse=True)[1].tolist()
