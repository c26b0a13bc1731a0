import argparse

import pytest
import timm
import torch

import rsic
from rsic.vision.backbones import BackboneRequest

torch.manual_seed(1)
STATE = timm.create_model("test_resnet").state_dict()
OTHER = {key: tensor + 1 for key, tensor in STATE.items()}


def under(prefix, state=STATE):
    return {prefix + key: tensor for key, tensor in state.items()}


def loaded(tmp_path, checkpoint):
    torch.save(checkpoint, file := tmp_path / "weights.pth")
    backbone, _ = BackboneRequest.named("test_resnet", str(file), with_classifier=True).build()
    return backbone.weights_digest, backbone.classifier_digest


@pytest.mark.parametrize(
    "checkpoint",
    [
        under("_orig_mod."),
        under("module._orig_mod."),
        {key.replace("layer1.", "layer1._checkpoint_wrapped_module."): tensor for key, tensor in STATE.items()},
        {"state_dict": under("model.backbone.") | {"model.head.weight": torch.ones(2)}, "epoch": 3},
        {"model_state_dict": STATE, "optimizer": {"state": {0: {"step": torch.ones(1)}}}, "args": argparse.Namespace()},
        {"state_dict": under("module.encoder_k.", OTHER) | under("module.encoder_q.")},
    ],
    ids=range(6),
)
def test_weights_load_under_the_prefixes_of_wrappers(tmp_path, checkpoint):
    assert loaded(tmp_path, checkpoint) == loaded(tmp_path, STATE) != loaded(tmp_path, OTHER)


def test_two_networks_in_one_file_are_not_guessed_at(tmp_path):
    with pytest.raises(rsic.InputError, match=r"several times, under student\., teacher\."):
        loaded(tmp_path, {"teacher": STATE, "student": OTHER})
