"""A saved model: images in, captions out. It holds its backbone, preprocessing and vocabulary."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray

from rsic.components import Component
from rsic.data.vocabulary import Vocabulary
from rsic.decoding.captions import write_captions
from rsic.errors import InputError
from rsic.hardware import best_device
from rsic.models.base import Model
from rsic.spec import Decoding, TrialConfig
from rsic.store import Folder, Store, open_store
from rsic.training.loop import build_model
from rsic.training.record import TrialRecord
from rsic.training.task import Task
from rsic.vision.backbones import Backbone
from rsic.vision.features import SHARD_IMAGES, read_pixels
from rsic.vision.images import PREPROCESSING

FORMAT = 1


@dataclass(frozen=True)
class Captioner:
    config: TrialConfig
    vocabulary: Vocabulary
    model: Model
    extractor: Callable[[NDArray[np.uint8]], NDArray[np.float32]]
    side: int
    decoding: Decoding

    def caption(self, images: Sequence[str | os.PathLike[str]] | str | os.PathLike[str]) -> list[str]:
        """One caption for each image file, decoded as its run did."""
        paths = map(str, [images] if isinstance(images, str | os.PathLike) else images)
        device = next(self.model.parameters()).device
        captions = []
        while names := list(islice(paths, SHARD_IMAGES)):
            features = self.extractor(read_pixels(Folder(Path()), names, [self.side])[self.side])
            rows = torch.as_tensor(features, device=device)
            captions += write_captions(self.model, rows, self.vocabulary, self.decoding)
        return [" ".join(words) for words in captions]


def save_model(
    store: Store, folder: str, task: Task, record: TrialRecord, backbone: Backbone, decoding: Decoding
) -> None:
    """`model.json` goes first and returns last, so it never describes another model's weights."""
    store.delete(f"{folder}/model.json")
    store.write(f"{folder}/model.safetensors", store.read(record.best_file))
    store.write(f"{folder}/backbone.safetensors", store.read(backbone.weights_file))
    description = {
        "format": FORMAT,
        "trial": task.key,
        "epoch": record.best_epoch,
        "config": task.config.as_dict(),
        "model": asdict(task.model),
        "backbone": asdict(backbone),
        "preprocessing": PREPROCESSING,
        "decoding": asdict(decoding),
        "vocabulary": record.read_vocabulary(store),
    }
    store.write_json(f"{folder}/model.json", description)


def load(address: str | os.PathLike[str], trust_code: bool = False) -> Captioner:
    """Open a run's `best/`, from a folder or S3. A user's own model or backbone is code, and runs only if trusted."""
    from rsic.vision.extractor import Extractor  # imports timm, which saving does not need

    store = open_store(address)
    saved = store.read_record("model.json", FORMAT)
    if saved is None:
        raise InputError(f"{store.address('model.json')} does not exist. Give a run's best/ folder.")
    component = Component(**saved["model"])
    backbone = Backbone(**saved["backbone"] | {"component": Component(**saved["backbone"]["component"])})
    if not trust_code and (component.source is not None or backbone.component.source is not None):
        raise InputError(f"{store.address('model.json')} holds its author's code. Read it, then pass trust_code=True.")
    config, vocabulary = TrialConfig(**saved["config"]), Vocabulary(saved["vocabulary"])
    model = build_model(component, config, backbone.feature_size, len(vocabulary))
    model.load_state_dict(safetensors.torch.load(store.read("model.safetensors")))
    extractor = Extractor(backbone, store.read("backbone.safetensors"), best_device())
    decoding = Decoding(**saved.get("decoding", {"max_words": config.max_words}))
    return Captioner(config, vocabulary, model.to(best_device()), extractor, backbone.side, decoding)
