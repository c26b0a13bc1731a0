import pytest
import torch
import torch.nn.functional as F

from tests.zoo import ZOO, assert_near, batch_of, build, config_of, features_of, with_retrieved

RETRIEVING = [name for name in ZOO if config_of(name).search]


@torch.no_grad()
def test_v_reaches_t_through_the_attention_weights_alone():
    denoiser, cells = build("retrieval").denoiser, features_of("retrieval")
    one, other = torch.randn(2, *cells.is_real.shape, config_of("retrieval").hidden_size)
    assert (denoiser(one, cells) - denoiser(other, cells)).abs().max() > 0.1
    # The first layer still asks, so that T's rows differ and the second layer's weights matter.
    asked = denoiser(one, cells)
    denoiser.layers[0].attention.query.weight.zero_()
    assert (denoiser(one, cells) - asked).abs().max() > 0.01
    denoiser.first.attention.query.weight.zero_()
    assert_near(denoiser(one, cells), denoiser(other, cells))


@pytest.mark.parametrize("name", ["retrieval", "transformer", *(name for name in ZOO if "+v" in name)])
@torch.no_grad()
def test_only_the_models_with_t_read_the_retrieved_words(name):
    model, cells, other = build(name), features_of("retrieval"), features_of("retrieval", seed=1).retrieved
    gap = model(batch_of(cells)).logits - model(batch_of(with_retrieved(cells, other))).logits
    assert gap.abs().max() > 0.01 if name == "retrieval" or name.endswith("+vt") else not gap.any()


@pytest.mark.parametrize("name", RETRIEVING)
@torch.no_grad()
def test_the_order_of_retrieved_words_matters_and_that_of_their_captions_does_not(name):
    model, cells = build(name), features_of(name)

    def logits(retrieved):
        return model(batch_of(with_retrieved(cells, retrieved))).logits

    assert_near(logits(cells.retrieved[:, [3, 0, 4, 2, 1]]), logits(cells.retrieved))
    words = torch.tensor([3, 4, 5, 6]).expand_as(cells.retrieved)
    assert (logits(words.flip(2)) - logits(words)).abs().max() > 1e-3


@torch.no_grad()
def test_a_plug_in_gives_raw_cells_or_v_or_the_norm_of_v_plus_t():
    cells = features_of("updown+vt")
    raw, v, vt = (build(name).plugin for name in ("updown", "updown+v", "updown+vt"))
    assert_near(raw(cells), cells.values)
    assert_near(v(cells), v.encoder(cells))
    both = vt.encoder(cells) + vt.denoiser(vt.encoder(cells), cells)
    assert_near(vt(cells), F.layer_norm(both, both.shape[2:], vt.norm.weight, vt.norm.bias))
