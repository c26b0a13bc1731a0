import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rsic.data.vocabulary import END, UNKNOWN, Vocabulary
from rsic.retrieval.index import NOTHING, Index, find_centroids
from rsic.retrieval.memory import Memory
from rsic.training.inputs import Retrieved
from rsic.vision.likeness import sketch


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
    vocabulary = Vocabulary.of([("a", "b", "c")], 1)
    retrieved = Retrieved(np.array([NOTHING, 0]), [[("a",), ("b", "c", "a")], [("c",)]], vocabulary, max_words=2)
    assert retrieved.words(np.arange(2)).tolist() == [[[UNKNOWN, END], [END, END]], [[3, END], [4, 5]]]


def test_approximate_search_misses_some_and_finds_most():
    features = np.float32(np.random.default_rng(0).normal(size=(2500, 12)))
    exact, rough = (index_of(features, None, c).nearest(features, None) for c in (None, find_centroids(features)))
    assert 0.7 < (exact == rough).mean() < 1


@pytest.mark.parametrize("modules", ["faiss, torch", "torch, faiss"])
def test_faiss_and_torch_share_a_process_in_either_order(modules):
    script = f"""import {modules}
rows = torch.randn(900, 64)
index = faiss.IndexFlatIP(64)
index.add(rows.numpy())
for _ in range(3):
    print((index.search(rows.numpy(), 1)[1][:, 0] == (rows @ rows.T).argmax(1).numpy()).all())"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split() == ["True"] * 3
