"""The backbones of Li et al. that timm lacks, or has with a head that cannot be taken off."""

from torch import nn
from torchvision import models


def alexnet(pretrained: bool) -> nn.Module:
    return _convolutions(models.alexnet(weights="IMAGENET1K_V1" if pretrained else None))


def vgg16(pretrained: bool) -> nn.Module:
    return _convolutions(models.vgg16(weights="IMAGENET1K_V1" if pretrained else None))


def googlenet(pretrained: bool) -> nn.Module:
    # torchvision turns `transform_input` on only when it downloads the weights, but a file of them needs it too.
    if pretrained:
        network = models.googlenet(weights="IMAGENET1K_V1", transform_input=True)
    else:
        network = models.googlenet(transform_input=True, aux_logits=False, init_weights=False)
    network.fc = nn.Identity()
    network.pretrained_cfg = {"classifier": ("fc", "aux1", "aux2")}
    return network


def _convolutions(network: nn.Module) -> nn.Module:
    trunk = nn.Sequential()
    trunk.add_module("features", network.get_submodule("features"))  # the name that weight files use
    vars(trunk)["pretrained_cfg"] = {"classifier": "classifier"}
    return trunk
