"""Fine-tuning a backbone on the training captions, before features are extracted.

The backbone learns to predict, from a flipped and rotated image, the share of its captions that contain each word.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import Words
from rsic.data.splits import Split
from rsic.device import Hardware, full_gpu_reported
from rsic.errors import RsicError
from rsic.jobs import SerialJob
from rsic.store import Store, key_of
from rsic.store.tensors import read_tensors, write_tensors
from rsic.vision.backbones import Backbone, as_bytes
from rsic.vision.features import ImageRows, read_pixels
from rsic.vision.readers import READERS
from rsic.vision.rendering import FIRST_PREPROCESSING

FORMAT = 1
# Raise it with any change to what `FineTuning.step` computes.
VERSION = 1

BATCH_IMAGES = 32
MAX_WORDS = 1_000
# The head starts at zero, and must become useful before the backbone changes much, so its learning rate is higher.
HEAD_LR_FACTOR = 10
WARMUP_SHARE = 0.1


@dataclass(frozen=True)
class FineTuning(SerialJob):
    store: Store
    pretrained: Backbone
    epochs: int
    learning_rate: float
    images: ImageRows = field(repr=False)
    train: Split = field(repr=False)
    salt: str

    @property
    def original(self) -> Backbone:
        return self.pretrained.without_classifier()

    @cached_property
    def key(self) -> str:
        network = self.original.component.identity, self.original.identity
        examples = [self.images.digests[row] for row in self.train.rows], self.train.captions
        pixels = FIRST_PREPROCESSING, self.salt, *self.images.rendering.key
        return key_of(VERSION, network, self.epochs, self.learning_rate, examples, *pixels)

    @property
    def backbone(self) -> Backbone:
        """The fine-tuned backbone. This job's key names its weights, since later keys are needed before they exist."""
        return replace(self.original, weights_digest=f"adapted-{self.key}")

    @property
    def title(self) -> str:
        return f"Fine-tuning {self.original.component.name}: epoch {len(self.history()) + 1}/{self.epochs}"

    def missing(self) -> list[str]:
        return [] if self.store.exists(self.backbone.weights_file) else [self.key]

    def history(self) -> list[dict[str, float]]:
        """The finished epochs. The list is empty if their checkpoint is missing."""
        history = (self.store.read_record(self.record_file, FORMAT, shape={"history": [dict]}) or {}).get("history", [])
        return history if not self.missing() or self.store.exists(self.checkpoint_file(len(history))) else []

    def checkpoint_file(self, epochs: int) -> str:
        return f"backbones/adapted-{self.key}-state-{epochs}.safetensors"

    @property
    def record_file(self) -> str:
        return f"backbones/adapted-{self.key}.json"

    @full_gpu_reported()
    def step(self, hardware: Hardware) -> list[dict[str, float]]:
        """Train one epoch, store its checkpoint, and return the history. Local imports keep the driver light."""
        device = hardware.claim()
        import safetensors.torch
        import torch
        import torch.nn.functional as F
        from torch import nn

        from rsic.training.loop import seeded
        from rsic.training.optimizer import load_checkpoint, save_checkpoint
        from rsic.vision.networks import normalised, rebuild_network, run_network

        started, store, history = time.perf_counter(), self.store, self.history()
        shares = torch.as_tensor(word_shares(self.train.captions))
        network = rebuild_network(self.original)
        network.load_state_dict(safetensors.torch.load(self.original.read(store, "backbone")))
        head = nn.Linear(self.original.feature_size, shares.shape[1])
        head.load_state_dict({"weight": torch.zeros_like(head.weight), "bias": shares.mean(dim=0).logit(eps=1e-4)})
        model = nn.ModuleList([network, head]).to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        optimizer = torch.optim.Adam([{"params": part.parameters()} for part in model])
        if history:
            load_checkpoint(model, optimizer, read_tensors(store, self.checkpoint_file(len(history))))

        total, epoch = torch.zeros((), device=device), len(history) + 1
        with seeded(0, epoch, device) as random, ThreadPoolExecutor(READERS) as pool:
            # Batches of equal size, because batch norm cannot learn from a last batch of one image.
            batches = np.array_split(random.permutation(len(shares)), math.ceil(len(shares) / BATCH_IMAGES))
            for number, images in enumerate(batches):
                rate = self.learning_rate * _lr_factor((epoch - 1 + (number + 0.5) / len(batches)) / self.epochs)
                optimizer.param_groups[0]["lr"], optimizer.param_groups[1]["lr"] = rate, HEAD_LR_FACTOR * rate
                views = [random_view(pixels, random) for pixels in pool.map(self._pixels, images)]
                pooled, _ = run_network(
                    network, normalised(torch.as_tensor(np.stack(views), device=device), self.original)
                )
                targets = shares[images].to(device)
                loss = F.binary_cross_entropy_with_logits(head(pooled), targets, reduction="sum") / len(targets)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.detach() * len(images)
        if not math.isfinite(mean := total.item() / len(shares)):
            raise RsicError(
                f"the loss is {mean} in epoch {epoch} of fine-tuning the backbone. Lower adapt_learning_rate."
            )

        history = [*history, {"loss": mean, "seconds": time.perf_counter() - started}]
        if epoch < self.epochs:
            write_tensors(store, self.checkpoint_file(epoch), save_checkpoint(model, optimizer))
        else:
            write_tensors(store, self.backbone.weights_file, as_bytes(network.state_dict()))
        store.write_record(
            self.record_file, {"format": FORMAT, "name": self.original.component.name, "history": history}
        )
        store.delete(self.checkpoint_file(epoch - 1))
        return history

    def _pixels(self, image: int) -> NDArray[np.uint8]:
        side, images, row = self.pretrained.side, self.images, self.train.rows[image]
        return read_pixels(images.files, [images.names[row]], [side], images.rendering, [images.digests[row]])[side][0]


def word_shares(captions: Sequence[Sequence[Words]]) -> NDArray[np.float32]:
    """[images, words]: the share of an image's captions that contain each of the most frequent words."""
    counts = [Counter(word for words in image for word in dict.fromkeys(words)) for image in captions]
    commonest = Counter(word for image in counts for word in image).most_common(MAX_WORDS)
    column = {word: place for place, (word, _) in enumerate(commonest)}
    shares = np.zeros((len(captions), len(column)), np.float32)
    for row, image, counted in zip(shares, captions, counts, strict=True):
        known = [word for word in counted if word in column]
        row[[column[word] for word in known]] = [counted[word] / len(image) for word in known]
    return shares


def random_view(pixels: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
    """One of the eight flips and 90-degree rotations. An overhead image has no fixed orientation."""
    return np.rot90(pixels[::-1] if random.integers(2) else pixels, int(random.integers(4)))


def _lr_factor(progress: float) -> float:
    """Linear warm-up, then linear decay to 0."""
    return min(progress / WARMUP_SHARE, (1 - progress) / (1 - WARMUP_SHARE))
