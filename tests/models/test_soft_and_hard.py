import pytest
import torch
import torch.nn.functional as F

from rsic.models.hard import BASELINE_MOMENTUM
from rsic.training.loop import batch_loss
from rsic.training.losses import positive_cross_entropy
from tests.zoo import (
    CAPTIONS,
    END,
    START,
    assert_near,
    batch_of,
    build,
    by_caption,
    features_of,
    forced,
    gradients,
    pick,
)


def plain_caption(model, cells, image, words, attributes=0, choose=lambda step, alpha: alpha):
    """One caption's logits, log-likelihood and alpha, from its image's real cells."""
    a, attention, logits, alphas = cells.values[image, cells.is_real[image]], model.attention, [], []
    h, c = model.first_state(a.mean(dim=0)).tanh().chunk(2)
    for step, word in enumerate([START, *words[:-1]]):
        alpha = ((attention.key(a) + attention.query(h) + attributes).tanh() @ attention.score.weight[0]).softmax(0)
        context, embedded = model.gate(h).sigmoid() * (choose(step, alpha) @ a), model.embedding.weight[word]
        h, c = model.lstm(torch.cat([context, embedded]), (h, c))
        logits.append(model.output(torch.cat([h, context, embedded])))
        alphas.append(alpha)
    logits = torch.stack(logits)
    return logits, logits.log_softmax(dim=1)[range(len(words)), words].sum(), torch.stack(alphas)


def weights_of(model, batch):
    """The weights that the cells got at each word, [N, C]."""
    return torch.cat([state[-1] for _, state in model.steps(batch)]).detach()


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("soft", lambda model, cells, image: 0),
        ("fc-att", lambda model, cells, image: model.attributes(cells.classes[image])),
        ("sm-att", lambda model, cells, image: model.attributes(cells.classes[image].softmax(dim=0))),
    ],
)
def test_soft_attention_and_its_coverage_loss_equal_the_formula(name, attributes):
    model, cells = build(name, coverage_weight=0.7).train(), features_of(name)
    plain = [plain_caption(model, cells, image, words, attributes(model, cells, image)) for image, words in CAPTIONS]
    assert_near(forced(model, cells), [logits for logits, _, _ in plain])
    theirs = sum(0.7 * (1 - alpha.sum(dim=0)).square().sum() - log_p for _, log_p, alpha in plain) / len(plain)
    ours = batch_loss(model, positive_cross_entropy, batch_of(cells))
    assert_near((ours, gradients(model, ours)), (theirs, gradients(model, theirs)))


@torch.no_grad()
def test_hard_attention_decodes_with_the_likeliest_cell():
    model, cells = build("hard"), features_of("hard")
    plain = [plain_caption(model, cells, *c, choose=lambda _, alpha: (alpha == alpha.max()).float()) for c in CAPTIONS]
    assert_near(forced(model, cells), [logits for logits, _, _ in plain])
    assert model.baseline == 0


@torch.no_grad()
def test_half_of_the_training_images_draw_their_cells_from_alpha():
    model, cells, copies = build("hard").train(), features_of("hard"), 20_000
    model.attention.score.weight *= 3  # near a uniform alpha, wrong kinds of noise draw alike
    alpha = F.pad(plain_caption(model, cells, 3, [END])[2][0], (0, 1))  # the image lacks a cell
    batch = batch_of(pick(cells, [3] * copies), [(image, [3, END]) for image in range(copies)])
    first, second = weights_of(model, batch).chunk(2)
    draws = first.amax(dim=1) == 1
    assert draws.equal(second.amax(dim=1) == 1)
    assert draws.float().mean().item() == pytest.approx(0.5, abs=0.03)
    assert first[draws].mean(dim=0).tolist() == pytest.approx(alpha.tolist(), abs=0.015)
    assert_near(first[~draws], alpha.expand_as(first[~draws]))


def test_hard_attentions_gradient_is_reinforce_with_a_baseline_and_an_entropy_bonus():
    model, cells = build("hard", entropy_weight=0.3).train(), features_of("hard")
    batch = batch_of(cells)
    model.baseline.fill_(-4.0)
    torch.manual_seed(0)
    weights = by_caption(batch, weights_of(model, batch))
    torch.manual_seed(0)  # the same draws again
    ours = batch_loss(model, positive_cross_entropy, batch)

    likelihoods, surrogates = [], []
    for (image, words), drawn in zip(CAPTIONS, weights, strict=True):
        drawn = drawn[:, cells.is_real[image]]
        if drawn.max() < 1:
            likelihoods.append(plain_caption(model, cells, image, words)[1])
            continue
        _, log_p, alpha = plain_caption(model, cells, image, words, choose=lambda step, _, drawn=drawn: drawn[step])
        likelihoods.append(log_p)
        surrogates.append((log_p.detach() + 4) * alpha[drawn == 1].log().sum() - 0.3 * (alpha * alpha.log()).sum())
    assert 0 < len(surrogates) < len(CAPTIONS), "this test needs images of both kinds"
    assert_near(ours, -sum(likelihoods) / len(CAPTIONS))
    assert_near(gradients(model, ours), gradients(model, -(sum(likelihoods) + sum(surrogates)) / len(CAPTIONS)))


@torch.no_grad()
def test_the_baseline_starts_at_the_first_batchs_log_likelihood_and_then_moves_slowly():
    model, cells = build("hard").train(), features_of("hard")
    first = -batch_loss(model, positive_cross_entropy, batch_of(cells))
    assert_near(model.baseline, first)
    second = -batch_loss(model, positive_cross_entropy, batch_of(cells, CAPTIONS[:1]))
    assert abs(second - first) > 1
    assert_near(model.state_dict()["baseline"], first + BASELINE_MOMENTUM * (second - first))
