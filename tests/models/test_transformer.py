import pytest
import torch
from torch import nn

from rsic.decoding.search import beam
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from tests.plain import padded
from tests.plain_retrieval import as_plain, for_each_caption, plain_loss, plain_twin
from tests.zoo import TOKENIZER, assert_near, batch_of, build, config_of, features_of, gradients, until_end


@pytest.mark.parametrize("layers", [1, 3])
def test_logits_loss_and_gradients_equal_the_plain_models(layers):
    model, batch = build("retrieval", layers=layers), batch_of(features_of("retrieval"))
    plain = plain_twin(model, config_of("retrieval", layers=layers))
    inputs, targets, is_word = padded(batch)
    logits = plain(*for_each_caption(batch), inputs)
    assert_near(model(batch).logits, logits.transpose(0, 1)[is_word.T])
    ours, theirs = batch_loss(model, positive_cross_entropy, batch), plain_loss(logits, targets, is_word)
    assert_near((ours, as_plain(gradients(model, ours), layers)), (theirs, gradients(plain, theirs)))


def test_dropout_follows_each_sublayer_as_in_the_plain_model():
    model, batch = build("retrieval").train(), batch_of(features_of("retrieval"))
    plain = plain_twin(model, config_of("retrieval"))
    # Random masks differ with the layout, so each dropout halves its input instead.
    for module in [*model.modules(), *plain.modules()]:
        if isinstance(module, nn.Dropout):
            module.forward = lambda values: values / 2
    inputs, _, is_word = padded(batch)
    assert_near(model(batch).logits, plain(*for_each_caption(batch), inputs).transpose(0, 1)[is_word.T])


@torch.no_grad()
def test_beams_equal_the_plain_models():
    model, cells = build("retrieval"), features_of("retrieval", 8)
    plain = plain_twin(model, config_of("retrieval"))
    captions, scores = beam(model, model.encode(cells), torch.arange(8), TOKENIZER, 7, width=4)
    expected = [plain.beam(*image, 7, 4) for image in zip(cells.values, cells.is_real, cells.retrieved, strict=True)]
    assert len({len(words) for image in expected for _, words in image}) > 2, "beams should end at different steps"
    assert [list(map(until_end, rows)) for rows in captions.tolist()] == [[w for _, w in image] for image in expected]
    assert_near(scores.tolist(), [[score for score, _ in image] for image in expected])
