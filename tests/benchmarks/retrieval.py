"""The `retrieval` model beside its plain twin, in turn, on the same batches and threads. Run it on an idle machine."""

import argparse
import copy
import itertools
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.table import Table

from rsic.config import Decoding
from rsic.decoding.captions import write_captions
from rsic.pipeline.worker import claim_device
from rsic.spec_file import load_spec
from rsic.store import open_store
from rsic.sweep.plan import make_plan
from rsic.sweep.progress import Progress
from rsic.training.batching import TrainingCaptions
from rsic.training.building import build_loss, build_model
from rsic.training.inputs import Inputs, Retrieved
from rsic.training.lookup import Lookup
from rsic.training.scst import Reward, SelfCritical
from rsic.training.teacher_forcing import batch_loss
from rsic.vision.features import open_arrays, widths_of
from tests.plain import padded
from tests.plain_retrieval import for_each_caption, plain_loss, plain_twin

IMAGES = {"train": 400, "val": 64, "test": 2}
TIMED_BATCHES, MOST_BATCHES, SCST_STEPS, WIDTH, ROUNDS = 20, 150, 3, 4, 4
# The paper's rate needs a longer warm-up than there is time for. The rate does not change what a batch costs.
RATES, WARM_UP = {"paper": 1.5e-4, "small": 2e-3}, 10


class Clock(Counter):
    """Seconds by name."""

    @contextmanager
    def timing(self, name):
        started = self._now()
        yield
        self[name] += self._now() - started

    def _now(self):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()


def write_subset(dataset, folder):
    entries = json.loads((dataset / "dataset.json").read_text())["images"]
    random.Random(0).shuffle(entries)
    chosen = [entry for split, n in IMAGES.items() for entry in [e for e in entries if e["split"] == split][:n]]
    folder.mkdir()
    (folder / "dataset.json").write_text(json.dumps({"images": chosen}))
    (folder / "images").symlink_to((dataset / "images").resolve())


class Bench:
    """One preset's model, with real features and retrieved captions."""

    def __init__(self, dataset, store, preset, device):
        self.spec = {"name": "bench", "dataset": str(dataset), "model": "retrieval", "grid_size": 4, "preset": preset}
        plan = make_plan(load_spec(self.spec), store, Progress())
        task, train, val = plan.tasks[0], plan.splits["train"], plan.splits["val"]
        train.write(store)
        for features in plan.features.values():
            list(features.extract_here())
        config, arrays = task.config, open_arrays(store, task.features)
        self.config, self.references, self.vocabulary = config, train.captions, train.vocabulary(config.min_word_count)
        nearest = Lookup(store, task).nearest(task.features)
        retrieved = Retrieved(nearest, train.captions, self.vocabulary, config.max_words)
        self.train, self.val = (Inputs(arrays, np.array(split.rows), device, retrieved) for split in (train, val))
        self.true_length = statistics.fmean(len(words) for image in val.captions for words in image)

        torch.manual_seed(0)
        self.model = build_model(task.model, config, widths_of(arrays), len(self.vocabulary)).to(device)
        self.loss, self.rate = build_loss(task.loss, config), RATES[preset]
        self.optimizer, self.steps = torch.optim.Adam(self.model.parameters(), fused=True), 0
        captions, order = (
            TrainingCaptions(train.captions, self.train, self.vocabulary, config.max_words),
            np.random.default_rng(0),
        )
        self.batches = (
            batch for _ in itertools.count() for batch in captions.shuffled(config.batch_size, order, "image")
        )

    def learn(self, batch):
        self.steps += 1
        self.descend(self.optimizer, batch_loss(self.model.train(), self.loss, batch))

    def descend(self, optimizer, loss, rate=None):
        optimizer.param_groups[0]["lr"] = rate or self.rate * min(self.steps / WARM_UP, 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    def write(self, images):
        some = Inputs(self.val.arrays, self.val.rows[images], self.val.device, self.val.retrieved)
        return write_captions(self.model, some, self.vocabulary, Decoding(self.config.max_words, WIDTH))

    def time_training(self):
        plain, clock = plain_twin(self.model.train(), self.config), Clock()
        optimizer = torch.optim.Adam(plain.parameters(), fused=True)
        for number, batch in enumerate(itertools.islice(self.batches, TIMED_BATCHES + 1)):
            (inputs, targets, is_word), images = padded(batch), for_each_caption(batch)
            with clock.timing("rsic"):
                self.learn(batch)
            with clock.timing("plain"):
                self.descend(optimizer, plain_loss(plain(*images, inputs), targets, is_word))
            if not number:
                clock.clear()  # the first batch makes Adam's state
        return clock

    def learn_to_stop(self):
        """What decoding costs depends on the captions' length, so train until it is near that of the references."""
        while self.steps < MOST_BATCHES:
            if abs(statistics.fmean(map(len, self.write(np.arange(16)))) / self.true_length - 1) < 0.25:
                return
            for batch in itertools.islice(self.batches, 10):
                self.learn(batch)
        print(f"After {self.steps} batches, the captions' length is still not realistic.", file=sys.stderr)

    def time_decoding(self):
        """rsic takes all the images at once, so it runs once beside each part of the plain search, for a mean."""
        plain, clock, theirs = plain_twin(self.model.eval(), self.config), Clock(), []
        for part in np.array_split(images := np.arange(len(self.val)), ROUNDS):
            with clock.timing("rsic"):
                ours = self.write(images)
            with clock.timing("plain"):
                for image in part:
                    cells = self.val[np.array([image])]
                    beams = plain.beam(
                        cells.values[0], cells.is_real[0], cells.retrieved[0], self.config.max_words, WIDTH
                    )
                    theirs.append(self.vocabulary.decode(beams[0][1]))
        clock["rsic"] /= ROUNDS
        return clock, ours, theirs

    def time_scst(self, form):
        config = load_spec(self.spec | {"scst": form}).trials()[-1]
        model, reward, clock = copy.deepcopy(self.model), Reward(self.references, self.vocabulary), Clock()
        optimizer = torch.optim.Adam(model.parameters(), fused=True)

        def timed_reward(captions, images):
            with clock.timing("reward"):
                return reward(captions, images)

        measures = SelfCritical(config, self.train, timed_reward).measures(model, np.random.default_rng(0))
        for number in range(SCST_STEPS + 1):
            with clock.timing("step"):
                self.descend(optimizer, next(measures)[1]["loss"], config.scst_learning_rate)
            if not number:
                clock.clear()
        return clock


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a folder with dataset.json and images/")
    parser.add_argument("--preset", choices=list(RATES), default="paper")
    parser.add_argument("--store", help="keeps the features for the next run")
    args = parser.parse_args()
    if not (args.dataset / "dataset.json").exists():
        parser.error(f"{args.dataset} holds no dataset.json.")
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    device = claim_device(threads, has_gpu=True)  # as a trial's worker does
    table = Table("work", "plain", "rsic", "ratio", "target", title=f"{args.preset}, {device.type}, {threads} threads")

    with tempfile.TemporaryDirectory() as scratch:
        write_subset(args.dataset, subset := Path(scratch, "dataset"))
        store = open_store(args.store or Path(scratch, "store"))
        benches = {preset: Bench(subset, store, preset, device) for preset in dict.fromkeys([args.preset, "small"])}
        bench = benches[args.preset]
        training = bench.time_training()
        for each in benches.values():
            each.learn_to_stop()
        decoding, ours, theirs = bench.time_decoding()
        for work, clock, target in [
            (f"{TIMED_BATCHES} training batches of {bench.config.batch_size} captions", training, 2),
            (f"beam {WIDTH} on {len(ours)} images", decoding, 10),
        ]:
            plain, fast = clock["plain"], clock["rsic"]
            table.add_row(work, f"{plain:.2f} s", f"{fast:.2f} s", f"{plain / fast:.2f}x", f"{target}x")
        table.add_row("words in a caption", *(f"{statistics.fmean(map(len, side)):.1f}" for side in (theirs, ours)))
        same = sum(one == other for one, other in zip(ours, theirs, strict=True))
        table.add_row("captions that are the same", "", str(same), "", str(len(ours)))
        for (preset, each), form in itertools.product(benches.items(), ("beam", "sample")):
            clock = each.time_scst(form)
            seconds = f"{clock['reward'] / SCST_STEPS:.4f} of {clock['step'] / SCST_STEPS:.2f} s"
            share = f"{clock['reward'] / clock['step']:.1%}"
            table.add_row(f"the reward in an SCST step: {form}, {preset}", "", seconds, share, "under 10%")
    Console(width=110).print(table)
    print(f"Decoded after {bench.steps} training batches. A reference has {bench.true_length:.1f} words.")
    if ours != theirs:
        sys.exit("rsic and the plain search wrote different captions.")


if __name__ == "__main__":
    main()
