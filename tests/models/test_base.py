"""What every model promises to training and to decoding."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from rsic.models.base import select
from rsic.spec.registry import LOSSES, Component
from rsic.training.loop import batch_loss, build_loss
from rsic.training.losses import positive_cross_entropy
from tests.zoo import (
    CAPTIONS,
    END,
    START,
    ZOO,
    assert_near,
    batch_of,
    build,
    config_of,
    features_of,
    forced,
    gradients,
    stepped,
    with_retrieved,
)

every_model = pytest.mark.parametrize("name", ZOO)


@every_model
@torch.no_grad()
def test_steps_on_one_image_alone_equal_teacher_forcing_on_a_batch(name):
    model, features = build(name), features_of(name)
    assert_near([stepped(model, features, *caption) for caption in CAPTIONS], forced(model, features))


@every_model
@torch.no_grad()
def test_rows_can_be_reordered_repeated_and_dropped_between_steps(name):
    model, features = build(name), features_of(name)
    rows = [(image, [START]) for image in (3, 0, 0, 1)]
    state = model.start(select(model.encode(features), torch.tensor([3, 0, 0, 1])))
    for parents, words in [([3, 0, 0, 2, 1], [3, 4, 5, 6, 3]), ([4, 2, 1, 2], [5, 5, 6, 3]), ([3, 0, 1], [4, 4, 6])]:
        _, state = model.step(state, torch.tensor([read[-1] for _, read in rows]))
        state = select(state, torch.tensor(parents))
        rows = [(rows[parent][0], [*rows[parent][1], word]) for parent, word in zip(parents, words, strict=True)]
    logits, _ = model.step(state, torch.tensor([read[-1] for _, read in rows]))
    expected = forced(model, features, [(image, [*read[1:], END]) for image, read in rows])
    assert_near(logits, torch.stack(expected)[:, -1])


@every_model
@torch.no_grad()
def test_a_step_sees_the_image_and_the_earlier_words_but_no_later_one(name):
    words = [3, 4, 5, 6, END]
    captions = [(0, words), (0, [3, 4, 6, 6, END]), (1, words)]
    logits, other_word, other_image = forced(build(name), features_of(name), captions)
    assert_near(other_word[:3], logits[:3])
    assert ((other_word - logits)[3:].abs().amax(dim=1) > 1e-3).all()
    assert ((other_image - logits).abs().amax(dim=1) > 1e-3).all()


@pytest.mark.parametrize("name", [name for name in ZOO if config_of(name).features != "pooled"])
def test_padding_changes_neither_the_loss_nor_the_gradients(name):
    model, cells = build(name), features_of(name)
    values, is_real = F.pad(cells.values, (0, 0, 0, 2)), F.pad(cells.is_real, (0, 2))
    junk = replace(cells, values=values.where(is_real[:, :, None], 50 * torch.randn_like(values)), is_real=is_real)
    if cells.retrieved is not None:
        junk = with_retrieved(junk, F.pad(cells.retrieved, (0, 3, 0, 1), value=END))
    losses = [batch_loss(model, positive_cross_entropy, batch_of(features)) for features in (cells, junk)]
    assert_near(*[(loss, gradients(model, loss)) for loss in losses])


@every_model
def test_every_loss_gives_every_parameter_a_finite_gradient(name):
    model, batch = build(name).train(), batch_of(features_of(name))
    for loss in LOSSES:
        value = batch_loss(model, build_loss(Component(loss), config_of(name, loss=loss)), batch)
        for parameter, gradient in gradients(model, value).items():
            assert gradient.isfinite().all() and gradient.any(), (loss, parameter)


@every_model
def test_bf16_training_is_near_fp32s(name):
    model, batch, found = build(name).train(), batch_of(features_of(name)), {}
    for precision in ("fp32", "bf16"):
        torch.manual_seed(0)
        loss = batch_loss(model, positive_cross_entropy, batch, precision)
        found[precision] = torch.cat([gradient.flatten() for gradient in gradients(model, loss).values()])
        for buffer in model.buffers():
            buffer.zero_()  # hard attention's baseline
    assert 0 < (found["bf16"] - found["fp32"]).norm() / found["fp32"].norm() < 0.25


@pytest.mark.parametrize("name", [name for name in ZOO if config_of(name).dropout])
@torch.no_grad()
def test_dropout_is_all_that_is_random_in_training(name):
    batch = batch_of(features_of(name))
    expected = build(name, dropout=0.0).train()(batch).logits
    assert (build(name).train()(batch).logits - expected).abs().max() > 0.01
    still = build(name, dropout=0.0).train()
    torch.manual_seed(1)
    assert_near(still(batch).logits, expected)


def test_nic_trains_on_a_last_batch_of_one_image():
    model, batch = build("nic", dropout=0.0), batch_of(features_of("nic", 1), [(0, [3, END])])
    assert_near(model.train()(batch).logits, model.eval()(batch).logits)
