"""What the GPU tests loop over, and the stored things that they start from."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.overrides import TorchFunctionMode

from rsic.admin import gpu_check
from rsic.admin.gpu_check import toy_config
from rsic.device import Hardware
from rsic.jobs import Executor
from rsic.progress import Progress
from rsic.spec.registry import RECIPES, is_pretrained, is_trained
from rsic.store import open_store
from rsic.vision.backbones import BackboneRequest
from rsic.vision.extraction import Extraction
from rsic.vision.features import ImageRows

OWN = Path(__file__).with_name("own_code.py")


class Slow(str):
    """A case that takes too long for CI on fake tensors."""

    is_slow = True


PLAIN_MODELS = [name for name in RECIPES if is_trained(name) and not is_pretrained(name)]
_QUICK_PLUG_INS = ("nic+v", "adaptive+vt")
_PLUG_INS = [f"{name}+{plugin}" for name, recipe in RECIPES.items() if recipe.has_plugin for plugin in ("v", "vt")]
MODELS = PLAIN_MODELS + [name if name in _QUICK_PLUG_INS else Slow(name) for name in _PLUG_INS]


def slow_except(*quick):
    return [str(name) if name in quick else Slow(name) for name in MODELS]


def config_of(name, **settings):
    model, _, plugin = name.partition("+")
    own = f"{OWN}:{model}" if model[0].isupper() else model
    return toy_config(own, **({"plugin": plugin} if plugin else {}), **settings)


def stored_backbone(folder, name, with_classifier=False, **changes):
    """The store, and a backbone whose random weights are stored in it."""
    store, (backbone, weights) = open_store(folder), BackboneRequest.named(name, "random", with_classifier).build()
    for part, file in backbone.files.items():
        store.write(file, weights[part])
    return store, replace(backbone, **changes)


def drawn_images(folder, count):
    """Smooth noise of several colours."""
    folder.mkdir(parents=True)
    random, names = np.random.default_rng(0), [f"{number}.png" for number in range(count)]
    for name in names:
        pixels = random.integers(0, 128, (4, 4, 3), np.uint8) + random.integers(0, 128, 3, np.uint8)
        Image.fromarray(pixels).resize((48, 48)).save(folder / name)
    digests = [hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in names]
    return ImageRows.of(open_store(folder), names, digests)


def extract(features, device):
    Executor(Progress(), Hardware(str(device))).run(Extraction([features]))


class NoiseFromTheCpu(TorchFunctionMode):
    """A GPU has its own random stream. In this mode, `hard` and SCST use the CPU's stream on any device."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.rand:
            return func(*args, **kwargs | {"device": "cpu"}).to(kwargs.get("device"))
        if func is torch.Tensor.exponential_:
            return args[0].copy_(func(torch.empty(args[0].shape), *args[1:], **kwargs))
        return func(*args, **kwargs)


def training(config, device):
    with NoiseFromTheCpu():
        return gpu_check.training(config, device)
