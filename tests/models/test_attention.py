import pytest
import torch

from rsic.models.attention import attention_maps
from tests.zoo import CELLS, ZOO, assert_near, build, features_of


def one_step(model, features):
    with torch.no_grad(), attention_maps(model) as seen:
        _, state = model.step(model.start(model.encode(features)), torch.ones(len(features), dtype=torch.long))
    return seen, state


@pytest.mark.parametrize("name", ZOO)
def test_a_model_that_attends_gives_weights_over_its_real_cells(name):
    model, features = build(name), features_of(name)
    seen, _ = one_step(model, features)
    assert not any(module._forward_hooks for module in model.modules())
    if name.startswith("nic") or isinstance(features, torch.Tensor):
        assert seen == []
        return
    (weights,) = seen
    assert weights.shape == (4, CELLS) and not weights[~features.is_real].any()
    assert_near(weights.sum(dim=1), torch.ones(4))


def test_soft_attentions_weights_are_those_that_it_used():
    seen, state = one_step(build("soft"), features_of("soft"))
    assert_near(seen[0], state[-1])


def test_a_transformers_weights_are_those_of_plain_attention():
    model, features, found = build("transformer"), features_of("transformer"), {}
    attention = model.layers[-1].sources[0]
    attention.query.register_forward_hook(lambda _, __, query: found.update(query=query))
    attention.keys_and_values.register_forward_hook(lambda _, __, memory: found.update(keys=memory[:, :, :8]))
    (weights,), _ = one_step(model, features)
    heads = [(found["keys"][0, :, part] @ found["query"][0, part] / 2).softmax(0) for part in (slice(4), slice(4, 8))]
    assert_near(weights[0], sum(heads) / 2)
