import io
import subprocess
import sys
from unittest.mock import Mock, patch

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rsic.data.tokenizer import WordTokenizer
from rsic.errors import InputError
from rsic.retrieval import search
from rsic.retrieval.search import NOTHING, Index, Memory, find_centroids, nearest_rows, top_cosines
from rsic.training.batching import Retrieved
from rsic.vision.duplicates import sketch
from tests.zoo import END, UNKNOWN


def index_of(features, sketches=None, centroids=None):
    return Index(Memory(list(range(len(features))), [], np.float32(features), sketches, centroids))


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 90), st.booleans())
def test_it_finds_the_nearest_by_cosine_that_is_no_copy(seed, distinct, images, reads_every_list):
    random = np.random.default_rng(seed)
    kinds = random.integers(distinct, size=images)
    features = np.float32(random.normal(size=(distinct + 3, 8)))
    training = features[kinds] * np.float32(random.uniform(0.5, 2, (images, 1)))
    centroids = np.float32(random.normal(size=(3, 8))) if reads_every_list else None
    found = index_of(training, centroids=centroids).nearest(features, None)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    for kind, row in enumerate(found):
        others = set(kinds) - {kind}
        assert (kinds[row] if row != NOTHING else None) == max(others, key=lambda k: unit[k] @ unit[kind], default=None)


@given(st.integers(0, 99), st.integers(1, 60), st.sampled_from([1, 8, 64]), st.integers(1, 60))
def test_the_search_equals_a_stable_sort_however_the_rows_are_split(seed, images, k, block):
    queries, vectors = (np.float32(np.random.default_rng([seed, n]).integers(-2, 3, (n, 3))) for n in (25, images))
    with patch.object(search, "_COSINES_AT_ONCE", 100):
        rows, cosines = top_cosines(queries, np.split(vectors, range(block, images, block)), k)
    products = queries @ vectors.T
    assert rows.tolist() == np.argsort(-products, kind="stable")[:, :k].tolist()
    assert cosines.tolist() == np.take_along_axis(products, rows, axis=1).tolist()


@given(st.integers(0, 99), st.integers(1, 60), st.sampled_from([1, 8, 64]))
def test_the_index_breaks_ties_as_faiss_does(seed, images, hits):
    """Copies tie. The choice among them decides the captions of a model that was saved earlier."""
    query, vectors = np.ones((1, 1), np.float32), np.float32(np.random.default_rng(seed).integers(2, size=(images, 1)))
    expected = faiss.knn(query, vectors, min(hits, images), faiss.METRIC_INNER_PRODUCT)[1]
    assert index_of(vectors)._search(query, hits)[0, 0] == expected[0, 0]


def test_nearest_rows_searches_the_given_rows_and_reads_them_in_blocks(monkeypatch):
    monkeypatch.setattr(search, "_ROWS_AT_ONCE", 7)
    random, rows = np.random.default_rng(0), range(1, 60, 2)
    features, queries = random.normal(size=(60, 5)) * random.gamma(1, size=(60, 1)), random.normal(size=(20, 5))
    stored = Mock(__getitem__=Mock(side_effect=features.__getitem__))
    expected = [np.argmax([query @ features[row] / np.linalg.norm(features[row]) for row in rows]) for query in queries]
    assert nearest_rows(queries, stored, rows).tolist() == expected
    assert [len(call.args[0]) for call in stored.__getitem__.mock_calls] == [7, 7, 7, 7, 2]
    assert nearest_rows(queries[:0], stored, rows).tolist() == []


def test_a_large_search_needs_faiss_and_finds_the_same(monkeypatch):
    features = np.float32(np.random.default_rng(0).normal(size=(200, 12))).repeat(np.arange(200) % 12 + 1, axis=0)
    with patch.dict(sys.modules, faiss=None):
        small = index_of(features).nearest(features, None)
        monkeypatch.setattr(search, "MAX_WITHOUT_FAISS", 10)
        with pytest.raises(InputError, match="needs faiss"):
            index_of(features).nearest(features, None)
    assert (features[index_of(features).nearest(features, None)] == features[small]).all()


@pytest.mark.parametrize("has_gpu", [False, True])
def test_faiss_takes_a_gpu_only_if_the_work_was_granted_one(has_gpu, monkeypatch):
    features = np.eye(3, dtype=np.float32)
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "index_cpu_to_all_gpus", move := Mock(side_effect=lambda index, ngpu: index))
    Index(Memory([0, 1, 2], [], features, centroids=features), has_gpu).nearest(features, None)
    assert move.called == has_gpu


def test_a_copy_that_was_saved_again_and_turned_is_not_retrieved():
    random = np.random.default_rng(0)
    first, second = (Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8)).resize((64, 64)) for _ in range(2))
    first.rotate(90).save(copy := io.BytesIO(), "JPEG", quality=60)
    training, query = [[1, 0.1], [1, 1]], np.float32([[1, 0]])
    index = index_of(training, np.stack([sketch(first), sketch(second)]))
    assert index.nearest(query, sketch(Image.open(copy))[None]).tolist() == [1]
    assert index.nearest(query, sketch(second)[None]).tolist() == [0]


def test_a_short_answer_from_faiss_is_never_a_row():
    """The probed lists hold the image alone, so faiss fills its answer with -1, which would be the last row."""
    centroids = np.eye(8, dtype=np.float32)[:6]
    centroids[1:4, 0] = 0.5
    training = [centroids[0], [0.1, 0, 0, 0, 1, 0, 0, 0], [-0.1, 0, 0, 0, 0, 1, 0, 0]]
    index = index_of(training, centroids=centroids)
    assert index._index.search(centroids[:1], 3)[1].tolist() == [[0, -1, -1]]
    assert index.nearest(centroids[:1], None).tolist() == [1]


def test_an_image_that_finds_nothing_reads_no_caption():
    tokenizer = WordTokenizer.of([("a", "b", "c")], 1)
    retrieved = Retrieved(np.array([NOTHING, 0]), [[("a",), ("b", "c", "a")], [("c",)]], tokenizer, max_words=2)
    tokens, is_token = retrieved.tokens(np.arange(2))
    assert tokens.tolist() == [[[UNKNOWN, END], [END, END]], [[3, END], [4, 5]]]
    assert (is_token == (tokens != END)).all()


def test_approximate_search_misses_some_and_finds_most():
    features = np.float32(np.random.default_rng(0).normal(size=(2500, 12)))
    exact, rough = (index_of(features, None, c).nearest(features, None) for c in (None, find_centroids(features)))
    assert 0.7 < (exact == rough).mean() < 1


@pytest.mark.parametrize("modules", [pytest.param("faiss, torch", marks=pytest.mark.soak), "torch, faiss"])
def test_faiss_and_torch_share_a_process_in_either_order(modules):
    script = f"""import {modules}
rows = torch.randn(900, 64)
index = faiss.IndexFlatIP(64)
index.add(rows.numpy())
for _ in range(3):
    print((index.search(rows.numpy(), 1)[1][:, 0] == (rows @ rows.T).argmax(1).numpy()).all())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split() == ["True"] * 3
