"""The backbones of Li et al. that timm lacks, or whose head timm cannot remove.

Each takes `classes`: 0 for no classifier, or None for ImageNet's.
"""

from typing import Any

from torch import Tensor, nn
from torchvision import models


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
