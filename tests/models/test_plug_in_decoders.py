"""Each decoder against its paper's equations, for one image's real cells `a` and the embedded words."""

import pytest
import torch

from rsic.models.base import Cells
from rsic.spec.registry import RECIPES
from tests.zoo import CAPTIONS, START, ZOO, assert_near, build, features_of, forced


def scores(attention, keys, h):
    return (keys + attention.query(h)).tanh() @ attention.score.weight[0]


def nic(model, a, words):
    state = model.lstm(model.norm(model.image(a.mean(dim=0))[None])[0])
    for word in words:
        state = model.lstm(word, state)
        yield model.output(state[0])


def adaptive(model, a, words):
    v, whole = model.cells(a).relu(), model.whole(a.mean(dim=0)).relu()
    h = c = torch.zeros(model.lstm.hidden_size)
    for word in words:
        x = torch.cat([word, whole])
        gate = model.sentinel_gate(torch.cat([x, h])).sigmoid()
        h, c = model.lstm(x, (h, c))
        sentinel = gate * c.tanh()
        z = scores(model.attention, model.attention.key(v), h)
        beta = torch.cat([z, scores(model.attention, model.sentinel_key(sentinel)[None], h)]).softmax(dim=0)[-1]
        yield model.output(beta * sentinel + (1 - beta) * (z.softmax(dim=0) @ v) + h)


def updown(model, a, words):
    h1 = c1 = h2 = c2 = torch.zeros(model.language_lstm.hidden_size)
    for word in words:
        h1, c1 = model.attention_lstm(torch.cat([a.mean(dim=0), word, h2]), (h1, c1))
        attended = scores(model.attention, model.attention.key(a), h1).softmax(dim=0) @ a
        h2, c2 = model.language_lstm(torch.cat([attended, h1]), (h2, c2))
        yield model.output(h2)


@pytest.mark.parametrize("name", [name for name, spec in ZOO.items() if RECIPES[spec["model"]].has_plugin])
@torch.no_grad()
def test_it_equals_its_papers_equations(name):
    model, features, expected = build(name), features_of(name), []
    formula = {"nic": nic, "adaptive": adaptive, "updown": updown}[ZOO[name]["model"]]
    for image, words in CAPTIONS[:3]:
        a = model.plugin(features)[image, features.is_real[image]] if isinstance(features, Cells) else features[[image]]
        expected.append(torch.stack(list(formula(model, a, model.embedding.weight[[START, *words[:-1]]]))))
    assert_near(forced(model, features)[:3], expected)
