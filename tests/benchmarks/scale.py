"""Trials at COCO's size, on synthetic data: the memory of one that reads regions, and the time of `consensus`."""

import itertools
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from rsic.data.splits import Split
from rsic.device import Hardware
from rsic.retrieval.consensus import Consensus
from rsic.retrieval.search import Memory
from rsic.spec.loading import load_spec
from rsic.spec.registry import Component
from rsic.spec.settings import Decoding
from rsic.store import Folder
from rsic.training.jobs import Training, TrainingData
from rsic.training.optimizer import optimizer_step
from rsic.training.records import Task
from rsic.vision.backbones import Backbone
from rsic.vision.features import SHARD_IMAGES, Features, ImageRows

IMAGES, HELD_OUT, REGIONS, VALUES, WORDS = 123_287, 5_000, 17, 2_048, 10_000
BATCHES, QUERIES = 200, 200
GIB = 1024**3


def synthetic_splits(random):
    words = np.array([f"w{number}" for number in range(WORDS)], object)[random.zipf(1.3, (IMAGES, 5, 11)) % WORDS]
    captions = [tuple(map(tuple, image)) for image in words]
    ranges = {"train": range(IMAGES - 2 * HELD_OUT), "val": range(IMAGES - 2 * HELD_OUT, IMAGES - HELD_OUT)}
    return {name: Split(list(rows), [captions[row] for row in rows], list(rows)) for name, rows in ranges.items()}


class SparseFolder(Folder):
    """Stores each shard as a sparse file of zeros, which takes no disk space."""

    def write(self, name, data):
        super().write(name, b"" if name.endswith(".npy") else data)
        os.truncate(self.root / name, len(data))


def zeros(store, kind, shape):
    """Store features that are all zero, and return their key."""
    images = ImageRows(store, [], [f"{row:064}" for row in range(IMAGES)])
    features = Features.of(store, Backbone(Component("zeros"), "", 0, [], [], VALUES), kind, images, "")
    for first in range(0, IMAGES, SHARD_IMAGES):
        rows = range(IMAGES)[first : first + SHARD_IMAGES]
        features.write_shard(rows, np.zeros((len(rows), *shape), np.float32))
    features.write_manifest()
    return features.key


def private_memory():
    """Mapped pages of a file are shared between processes, and the kernel may drop them."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / GIB


def main():
    random = np.random.default_rng(0)
    splits = synthetic_splits(random)
    with tempfile.TemporaryDirectory() as scratch:
        store = SparseFolder(Path(scratch))
        keys = {"pooled": zeros(store, "pooled", [VALUES]), "cells": zeros(store, "regions", [REGIONS, VALUES])}
        settings = {"model": "transformer", "preset": "small", "backbone": "bottom-up", "bottom_up": "unread"}
        (config,) = load_spec({"name": "scale", "dataset": "unread", **settings}).trials()
        task = Task("scale", config, Component(config.model), Component("pce"), keys, "")
        trainer = Training(TrainingData(store, splits, {}, Decoding(30)), task).resume(Hardware("cpu")).trainer
        peak = before = private_memory()
        for _, measures in itertools.islice(trainer.stage.measures(trainer.model, random), BATCHES):
            optimizer_step(trainer.optimizer, measures["loss"], config.learning_rate)
            peak = max(peak, private_memory())
    size = 4 * IMAGES * REGIONS * VALUES
    print(f"A trial on {size / GIB:.1f} GiB of regions: {before:.2f} GiB of its own, {peak:.2f} in {BATCHES} batches")

    train, features = splits["train"], random.random((IMAGES, VALUES), np.float32)
    started = time.perf_counter()
    consensus = Consensus(Memory(train.image_ids, train.captions, features[: len(train.rows)]), 1.0, 1.0)
    fitted = time.perf_counter()
    consensus.choose(features[-QUERIES:], train.vocabulary(5), Decoding(16))
    each = (time.perf_counter() - fitted) / QUERIES
    print(f"consensus on {len(train.rows):,} images: {fitted - started:.0f} s to fit, {each:.3f} s for each new image")


if __name__ == "__main__":
    main()
