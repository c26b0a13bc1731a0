"""Backbones from torchvision: the CNNs of Li et al., and the regions of Faster R-CNN.

timm lacks these CNNs, or has them with a head that cannot be removed. Their `classes` is 0 for no classifier, or None
for ImageNet's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision import models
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


class _Truncated(nn.Module):
    """A network that ends before its pooling. Its layers keep the names that weight files use."""

    def __init__(self, original: Any, classes: int | None, last_layer: str, heads: tuple[str, ...]) -> None:
        super().__init__()
        layers = {name: layer for name, layer in original.named_children() if not name.startswith("aux")}
        names = list(layers)
        self._trunk, self._head = names[: names.index("avgpool")], names[names.index("avgpool") + 1 :]
        for name in self._trunk if classes == 0 else names:
            self.add_module(name, layers[name])
        self._transforms_input = isinstance(original, models.GoogLeNet)
        self.pretrained_cfg = {"classifier": heads, "last_layer": last_layer}

    def forward(self, images: Tensor) -> Tensor:
        if self._transforms_input:  # GoogLeNet's weights expect pixels from -1 to 1
            mean, std = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
            images = 2 * (images * std + mean) - 1
        return self._run_layers(self._trunk, images)

    def forward_head(self, maps: Tensor) -> Tensor:
        return self._run_layers(self._head, self._run_layers(["avgpool"], maps).flatten(1))

    def _run_layers(self, names: list[str], values: Tensor) -> Tensor:
        for name in names:
            values = self.get_submodule(name)(values)
        return values


def alexnet(pretrained: bool, classes: int | None = 0) -> nn.Module:
    return _Truncated(models.alexnet(**_options(pretrained, classes)), classes, "classifier.6", ("classifier",))


def vgg16(pretrained: bool, classes: int | None = 0) -> nn.Module:
    return _Truncated(models.vgg16(**_options(pretrained, classes)), classes, "classifier.6", ("classifier",))


def googlenet(pretrained: bool, classes: int | None = 0) -> nn.Module:
    bare = {} if pretrained else {"aux_logits": False, "init_weights": False}
    return _Truncated(models.googlenet(**_options(pretrained, classes), **bare), classes, "fc", ("fc", "aux1", "aux2"))


def _options(pretrained: bool, classes: int | None) -> dict[str, Any]:
    return {"weights": "IMAGENET1K_V1" if pretrained else None, "num_classes": classes or 1000}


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
