"""Grids, class scores and regions, each against the plain network."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from rsic.errors import InputError
from rsic.spec.registry import Component
from rsic.training.batching import Inputs
from rsic.vision.backbones import BackboneRequest
from rsic.vision.extractor import Extractor
from rsic.vision.features import Features, ImageRows, regions_and_their_mean
from rsic.vision.networks import build_network, normalised
from rsic.vision.torchvision_backbones import find_regions
from tests.vision.test_backbones import with_lively_weights

CPU = torch.device("cpu")


def extract(tmp_path, name, network, kinds, side=None):
    """Our features of two images from a file of the network's weights, and those images as the network reads them."""
    torch.save(network.state_dict(), tmp_path / "w.pth")
    backbone, weights = BackboneRequest.named(name, str(tmp_path / "w.pth"), "classes" in kinds).build()
    pixels = np.random.default_rng(0).integers(0, 256, (2, side or backbone.side, side or backbone.side, 3), np.uint8)
    return Extractor(backbone, weights, kinds, CPU)(pixels), normalised(torch.tensor(pixels), backbone)


def assert_near(ours, expected):
    np.testing.assert_allclose(ours, expected, atol=1e-4 * expected.abs().max().item())


def _last_inception(network, images):
    kept = []
    network.inception5b.register_forward_hook(lambda *seen: kept.append(seen[2]))
    network(images)
    return kept[0]


@pytest.mark.parametrize(
    ("name", "build", "maps"),
    [
        ("test_resnet", lambda: timm.create_model("test_resnet", num_classes=21), lambda n, x: n.forward_features(x)),
        (
            "mobilenetv3_small_050",
            lambda: timm.create_model("mobilenetv3_small_050"),
            lambda n, x: n.forward_features(x),
        ),
        (
            "test_vit",
            lambda: timm.create_model("test_vit"),
            lambda n, x: n.forward_features(x)[:, 1:].mT.unflatten(2, (10, 10)),
        ),
        (
            "test_mambaout",
            lambda: timm.create_model("test_mambaout"),
            lambda n, x: n.forward_features(x).permute(0, 3, 1, 2),
        ),
        ("googlenet", lambda: torchvision.models.googlenet(transform_input=True, init_weights=False), _last_inception),
    ],
    ids=["21 classes", "a deep head", "tokens", "channels last", "torchvision"],
)
@torch.no_grad()
def test_grids_and_class_scores_equal_the_whole_networks(tmp_path, name, build, maps):
    network = with_lively_weights(build())
    ours, images = extract(tmp_path, name, network, ["grid", "grid2", "classes"])
    assert_near(ours["grid"], (grid := maps(network, images)).flatten(2).mT)
    assert_near(ours["grid2"], F.adaptive_avg_pool2d(grid, 2).flatten(2).mT)
    assert_near(ours["classes"], network(images))


def test_a_classifier_changes_no_other_features_key(tmp_path):
    plain, whole = (BackboneRequest.named("test_resnet", "random", each).build()[0] for each in (False, True))
    rows = ImageRows(None, [], [])
    assert Features.of(None, plain, "grid", rows, "").key == Features.of(None, whole, "grid", rows, "").key
    torch.save(timm.create_model("test_resnet", num_classes=0).state_dict(), tmp_path / "w.pth")
    with pytest.raises(InputError, match="test_resnet has no classifier"):
        BackboneRequest.named("test_resnet", str(tmp_path / "w.pth"), True).build()


@torch.no_grad()
def test_regions_are_the_whole_image_and_torchvisions_most_confident_detections(tmp_path):
    """The weights are random: the detector's own are never downloaded in tests."""
    torch.manual_seed(0)
    plain = fasterrcnn_resnet50_fpn(
        weights=None, weights_backbone=None, min_size=48, image_mean=[0] * 3, image_std=[1] * 3
    )
    for module in plain.eval().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eps, module.weight[:] = 1e-12, 0.7
    plain.roi_heads.box_predictor.cls_score.weight *= 0.1
    plain.roi_heads.box_predictor.cls_score.bias[1:4] += 5
    ours, images = extract(tmp_path, "faster-rcnn", plain, ["regions", "pooled"], side=48)

    (found,) = plain(images[:1])
    kept = [torch.tensor([0.0, 0, 48, 48])]
    for box in found["boxes"]:
        if len(kept) == 1 or torchvision.ops.box_iou(box[None], torch.stack(kept[1:])).max() <= 0.7:
            kept.append(box)
    assert len(found["boxes"]) > len(kept) > 17, "this test needs overlapping detections, and too many"
    maps = plain.backbone(plain.transform(images[:1])[0].tensors)
    expected = plain.roi_heads.box_head(plain.roi_heads.box_roi_pool(maps, [torch.stack(kept[:17])], [(48, 48)]))
    assert_near(ours["regions"][0], expected)
    assert_near(ours["pooled"][0], expected.mean(dim=0))

    blind = build_network(Component("faster-rcnn"), pretrained=False)
    blind.load_state_dict(plain.state_dict())
    blind.roi_heads.box_predictor.cls_score.bias[0] = 1e4  # all is background
    assert_near(find_regions(blind, images[0]), expected[:1])


def test_absent_regions_are_masked():
    found = regions_and_their_mean([np.float32([[0, 0], [2, 4]]), np.ones((17, 2), np.float32)])
    cells = Inputs({"cells": found["regions"]}, np.arange(2), CPU)[np.arange(2)]
    assert cells.is_real.sum(dim=1).tolist() == [2, 17] and cells.values[0].sum() == 6
    assert found["pooled"].tolist() == [[1, 2], [1, 1]]
