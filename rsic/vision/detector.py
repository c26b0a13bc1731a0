"""Regions from torchvision's Faster R-CNN: the full image, then the most confident detections."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN, FasterRCNN_ResNet50_FPN_Weights
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FrozenBatchNorm2d, nms

from rsic.vision.features import MOST_REGIONS

REGION_SIZE = 1024
# The detector returns a box once for each likely class. Boxes that overlap this much are one region.
NMS_IOU = 0.7

_COCO_CLASSES = 91
_STRIDE = 32


def faster_rcnn(pretrained: bool) -> nn.Module:
    # torchvision's own builder sets this norm only when it downloads the weights, but a file of them needs it too.
    trunk = resnet_fpn_backbone(backbone_name="resnet50", weights=None, norm_layer=partial(FrozenBatchNorm2d, eps=0.0))
    network = FasterRCNN(trunk, _COCO_CLASSES)
    if pretrained:
        network.load_state_dict(FasterRCNN_ResNet50_FPN_Weights.COCO_V1.get_state_dict(progress=False))
    return network


def find_regions(network: Any, image: Tensor) -> Tensor:
    """Turn a normalised image, [3, S, S], into the box head's features of 1 to MOST_REGIONS regions."""
    side = image.shape[-1]
    sizes = [(side, side)]
    padded = nn.functional.pad(image[None], (0, -side % _STRIDE, 0, -side % _STRIDE))
    maps = network.backbone(padded)
    proposals, _ = network.rpn(ImageList(padded, sizes), maps)
    with _built_in_roi_align():
        (found,), _ = network.roi_heads(maps, proposals, sizes)
    boxes = found["boxes"][nms(found["boxes"], found["scores"], NMS_IOU)[: MOST_REGIONS - 1]]
    boxes = torch.cat([boxes.new_tensor([[0, 0, side, side]]), boxes])
    with _built_in_roi_align():
        return network.roi_heads.box_head(network.roi_heads.box_roi_pool(maps, [boxes], sizes))


@contextmanager
def _built_in_roi_align() -> Iterator[None]:
    """In deterministic mode, torchvision compiles its own RoIAlign with gcc, for a backward pass that is never run."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("default")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)
