import pytest
import torch

from rsic.decoding.captions import write_candidates, write_captions
from rsic.decoding.search import beam
from rsic.spec.settings import Decoding
from tests.zoo import TOKENIZER, Table, build, features_of


def test_samples_repeat_whatever_the_global_seed():
    model, images, found = build("lstm"), Table(features_of("lstm", 20)), []
    for seed, temperature in [(0, 1.0), (1, 1.0), (0, 3.0), (0, 0.0)]:
        torch.manual_seed(seed)
        found.append(tuple(write_captions(model, images, TOKENIZER, Decoding(6, temperature=temperature))))
    assert found[0] == found[1]
    assert len(set(found)) == 3


@pytest.mark.parametrize(("max_words", "n", "possible"), [(1, 0, 5), (2, 0, 21), (2, 1, 17)])
def test_a_beam_wider_than_the_possible_captions_gives_each_of_them_once(max_words, n, possible):
    decoding = Decoding(max_words, beam_width=30, no_repeat_ngram=n)
    candidates = write_candidates(build("lstm"), Table(features_of("lstm")), TOKENIZER, decoding)
    assert [(len(captions), len(set(captions))) for captions in candidates] == [(possible, possible)] * 4


@pytest.mark.parametrize("width", [1, 3])
def test_captions_are_the_best_beams_with_no_dropout_however_the_images_are_split(monkeypatch, width):
    model, cells = build("retrieval"), features_of("retrieval", 8)
    beams, _ = beam(
        model, model.encode(cells), torch.arange(8), TOKENIZER, 6, width, length_penalty=1, no_repeat_ngram=2
    )
    monkeypatch.setattr("rsic.decoding.captions.IMAGES_AT_ONCE", 3)
    found = write_captions(model.train(), Table(cells), TOKENIZER, Decoding(6, width, 1, no_repeat_ngram=2))
    assert found == [TOKENIZER.decode(row) for row in beams[:, 0].tolist()]
