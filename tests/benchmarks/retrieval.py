"""The `retrieval` model beside its reference implementation, in turn, on the same batches and threads."""

import copy
import itertools
import json
import random
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from rsic.decoding.captions import write_captions
from rsic.device import Hardware
from rsic.jobs import Executor
from rsic.progress import Progress
from rsic.spec.loading import load_spec
from rsic.spec.settings import Decoding
from rsic.store import open_store
from rsic.sweep.planning import make_plan
from rsic.training.batching import Inputs, Retrieved, TrainingCaptions
from rsic.training.loop import batch_loss, build_loss, build_model
from rsic.training.optimizer import build_optimizer, optimizer_step
from rsic.training.scst import Reward, SelfCritical
from rsic.vision.extraction import Extraction
from rsic.vision.features import open_arrays, widths_of
from tests.benchmarks.measuring import CORES, Clock, Row
from tests.benchmarks.operations import counting
from tests.plain import padded
from tests.plain_retrieval import for_each_caption, plain_loss, plain_scst, plain_twin

IMAGES = {"train": 400, "val": 64, "test": 2}
TIMED_BATCHES, MOST_BATCHES, SCST_STEPS, WIDTH, ROUNDS = 15, 150, 2, 4, 4
# The paper's rate needs a longer warm-up than there is time for. The rate does not change what a batch costs.
RATE, WARM_UP = 1.5e-4, 10


def write_subset(dataset, folder):
    """Gives the number of the whole dataset's training captions."""
    entries = json.loads((dataset / "dataset.json").read_text())["images"]
    random.Random(0).shuffle(entries)
    chosen = [entry for split, n in IMAGES.items() for entry in [e for e in entries if e["split"] == split][:n]]
    folder.mkdir()
    (folder / "dataset.json").write_text(json.dumps({"images": chosen}))
    (folder / "images").symlink_to((dataset / "images").resolve())
    return sum(len(entry["sentences"]) for entry in entries if entry["split"] == "train")


class Bench:
    """The model at the paper's sizes, with real features and retrieved captions."""

    def __init__(self, dataset, store, device):
        self.spec = {"name": "bench", "dataset": str(dataset), "model": "retrieval", "grid_size": 4}
        plan = make_plan(load_spec(self.spec), store, Progress())
        task, train, val = plan.tasks[0], plan.splits["train"], plan.splits["val"]
        train.write(store)
        for features in plan.features.values():
            Executor(Progress()).run(Extraction([features]))
        config, arrays = task.config, open_arrays(store, task.features)
        self.config, self.references, self.vocabulary = config, train.captions, train.vocabulary(config.min_word_count)
        nearest = task.lookup(store).nearest(task.features)
        retrieved = Retrieved(nearest, train.captions, self.vocabulary, config.max_words)
        self.train, self.val = (Inputs(arrays, np.array(split.rows), device, retrieved) for split in (train, val))
        self.true_length = statistics.fmean(len(words) for image in val.captions for words in image)

        torch.manual_seed(0)
        self.model = build_model(task.model, config, widths_of(arrays), len(self.vocabulary)).to(device)
        self.loss = build_loss(task.loss, config)
        self.optimizer, self.steps = build_optimizer(self.model), 0
        captions, order = (
            TrainingCaptions(train.captions, self.train, self.vocabulary, config.max_words),
            np.random.default_rng(0),
        )
        self.batches = (
            batch for _ in itertools.count() for batch in captions.shuffled(config.batch_size, order, "image")
        )

    def learn(self, batch):
        self.steps += 1
        optimizer_step(
            self.optimizer, batch_loss(self.model.train(), self.loss, batch), RATE * min(self.steps / WARM_UP, 1)
        )

    def write(self, images):
        some = Inputs(self.val.arrays, self.val.rows[images], self.val.device, self.val.retrieved)
        return write_captions(self.model, some, self.vocabulary, Decoding(self.config.max_words, WIDTH))

    def time_training(self):
        plain, clock = plain_twin(self.model.train(), self.config), Clock()
        optimizer, operations = torch.optim.Adam(plain.parameters(), RATE / WARM_UP, fused=True), 0
        for number, batch in enumerate(itertools.islice(self.batches, TIMED_BATCHES + 1)):
            (inputs, targets, is_word), images = padded(batch), for_each_caption(batch)
            with counting(self.model) as count, clock.timing("rsic"):
                self.learn(batch)
            operations += count["operations"] * bool(number)
            with clock.timing("plain"):
                descend(optimizer, plain_loss(plain(*images, inputs), targets, is_word))
            if not number:
                clock.clear()  # the first batch makes Adam's state
        return clock, operations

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
            with counting(self.model) as count, clock.timing("rsic"):
                ours = self.write(images)
            with clock.timing("plain"):
                for image in part:
                    cells = self.val[np.array([image])]
                    beams = plain.beam(
                        cells.values[0], cells.is_real[0], cells.retrieved[0], self.config.max_words, WIDTH
                    )
                    theirs.append(self.vocabulary.decode(beams[0][1]))
        clock["rsic"] /= ROUNDS
        if ours != theirs:
            sys.exit("rsic and the plain search wrote different captions.")
        return clock, count["operations"]

    def time_scst(self):
        """Each side samples with its own copy of the same weights, and both have rsic's reward."""
        config = load_spec(self.spec | {"scst": "sample"}).trials()[-1]
        model, reward, clock = copy.deepcopy(self.model), Reward(self.references, self.vocabulary), Clock()
        plain, rate = plain_twin(model.eval(), config), config.scst_learning_rate
        ours, theirs = (
            build_optimizer(model),
            torch.optim.Adam(plain.parameters(), rate, fused=True),
        )
        measures = SelfCritical(config, self.train, reward).measures(model, np.random.default_rng(0))
        order = np.random.default_rng(0).permutation(len(self.train))
        with counting(model) as count:
            for number, images in enumerate(
                order[: (SCST_STEPS + 1) * config.scst_batch_size].reshape(SCST_STEPS + 1, -1)
            ):
                with clock.timing("rsic"):
                    optimizer_step(ours, next(measures)[1]["loss"], rate)
                with clock.timing("plain"):
                    rewards = partial(reward, images=images)
                    descend(
                        theirs, plain_scst(plain, self.train[images], rewards, config.scst_captions, config.max_words)
                    )
                if not number:
                    clock.clear(), count.clear()
        return clock, count["operations"]


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def measure(dataset, rates):
    device, rows = Hardware.granted(CORES, torch.cuda.is_available()).claim(), []  # as a trial's worker does

    def add(work, clock, operations, scale):
        share = rates.share(operations, clock["rsic"])
        rows.append(Row(work, clock["rsic"] * scale, "plain_retrieval.py", clock["plain"] * scale, share))

    with tempfile.TemporaryDirectory() as scratch:
        captions = write_subset(Path(dataset), subset := Path(scratch, "dataset"))
        bench = Bench(subset, open_store(Path(scratch, "store")), device)
        rates.measure()
        add("retrieval epoch", *bench.time_training(), captions / bench.config.batch_size / TIMED_BATCHES)
        bench.learn_to_stop()
        rates.measure()
        add("SCST step", *bench.time_scst(), 1 / SCST_STEPS)
        add(f"beam {WIDTH} on {IMAGES['val']} images", *bench.time_decoding(), 1)
    return rows
