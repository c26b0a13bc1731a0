"""A sweep whose trials share one GPU, beside a plain LSTM run once for each. It needs only torch and timm.

The captions and features are made up, at UCM's sizes. Without a GPU it runs on the CPU, which checks the code alone.
"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F

from rsic.data.splits import Split
from rsic.device import Hardware, choose_device, has_bf16, processor_name
from rsic.models.base import ModelSizes
from rsic.spec.registry import Component
from rsic.spec.settings import TrialConfig, defaults
from rsic.training.batching import Inputs
from rsic.training.fusion import fused_epoch
from rsic.training.loop import Examples, Trainer
from rsic.training.records import Task
from tests.benchmarks.measuring import CORES, Clock, apart
from tests.plain import PlainLstm

FEATURES, WORDS, CAPTIONS, AT_ONCE = 512, 330, 5, 4


def made_up(images):
    """Features, and the training and validation splits."""
    random, rows = np.random.default_rng(0), np.arange(images + images // 8)
    captions = [
        tuple(tuple(f"w{n}" for n in random.zipf(1.3, random.integers(5, 17)) % WORDS) for _ in range(CAPTIONS))
        for _ in rows
    ]
    splits = (Split(part.tolist(), [captions[row] for row in part], part.tolist()) for part in np.split(rows, [images]))
    return random.random((len(rows), FEATURES), np.float32), *splits


def config_of(**settings):
    chosen = {"model": "lstm", "backbone": "made-up", "loss": "tce", "min_word_count": 1, "max_words": 30}
    return TrialConfig(**defaults(chosen, "paper") | chosen | settings)


def run_trials(configs, images, is_fused):
    """As a worker does, with validation after each epoch. Gives each trial's losses."""
    device, (features, train, val) = Hardware.granted(1, torch.cuda.is_available()).claim(), made_up(images)
    inputs, epochs = Inputs({"pooled": features}, np.array(train.rows), device), range(1, configs[0].epochs + 1)
    data = Examples(train, val, train.vocabulary(1), inputs, configs[0].max_words)
    trainers = [Trainer(Task("", c, Component(c.model), Component(c.loss), {}, ""), data) for c in configs]
    if is_fused:
        return list(zip(*([each["loss"] for each in fused_epoch(trainers, epoch)] for epoch in epochs), strict=True))
    return [
        [(each.train_epoch(epoch)["loss"], each.validation_loss(), each.validate())[0] for epoch in epochs]
        for each in trainers
    ]


def run_plain(config, images):
    """Seconds for one trial's steps, as the plain script takes them. It is spared the start and validation."""
    device = "cuda" if torch.cuda.is_available() else "cpu"  # with torch's own numerics, which are faster than rsic's
    (features, train, _), clock = made_up(images), Clock()
    vocabulary, features = train.vocabulary(1), torch.as_tensor(features, device=device)
    start, end = vocabulary.start, vocabulary.end
    rows = [torch.tensor([start, *vocabulary.encode(words), end]) for image in train.captions for words in image]
    model = PlainLstm(ModelSizes(FEATURES, len(vocabulary), config.embedding_size, config.hidden_size)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), config.learning_rate)
    for epoch in range(config.epochs + 1):
        with clock.timing("epochs" if epoch else "warming up"):
            for batch in torch.randperm(len(rows)).split(config.batch_size):
                words = torch.nn.utils.rnn.pad_sequence([rows[i] for i in batch], batch_first=True).to(device)
                logits, is_word = model(features[batch // CAPTIONS], words[:, :-1]), words[:, :-1] != end
                optimizer.zero_grad()
                (F.cross_entropy(logits[is_word], words[:, 1:][is_word], reduction="sum") / len(batch)).backward()
                optimizer.step()
    return clock["epochs"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"trials": 20, "epochs": 10, "images": 1_680, "width": 512}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    sizes = {"epochs": args.epochs, "hidden_size": args.width, "embedding_size": args.width}
    workers, clock = min(AT_ONCE, CORES, args.trials), Clock()
    plain = args.trials * run_plain(config_of(**sizes), args.images)
    processor = processor_name(device := choose_device())  # only now, since it sets this process's numerics
    print(f"{processor}: {args.trials} trials. Plain: {plain:.1f} s.")
    for precision in ["fp32", *["bf16"] * has_bf16(device)]:
        configs = [config_of(gamma=n / args.trials / 2, precision=precision, **sizes) for n in range(args.trials)]
        separate = [(run_trials, configs[first::workers], args.images, False) for first in range(workers)]
        for way, calls in {
            f"{workers} processes": separate,
            "fused": [(run_trials, configs, args.images, True)],
        }.items():
            with clock.timing(name := f"{precision}, {way}"):
                first, *_, last = apart(*calls)[0][0]
            print(f"{name}: {clock[name]:.1f} s, {plain / clock[name]:.2f}x; loss {first:.2f} to {last:.2f}")


if __name__ == "__main__":
    main()
