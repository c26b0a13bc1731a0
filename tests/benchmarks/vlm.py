"""Fine-tuning SmolVLM on a subset of a dataset, beside transformers and peft. Run it on an idle machine.

On CPUs both sides run one process on each core. The reference would take hours, so it trains on a sample of the
images for one epoch, and its time is scaled by the numbers of images, epochs and trials.
"""

import argparse
import json
import math
import resource
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import rsic
from tests.benchmarks import vlm_reference
from tests.benchmarks.measuring import CORES, Clock, apart

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
GAMMAS, EPOCHS = [0.0, 0.1, 0.2, 0.3], 3


def write_subset(dataset, folder, train, held_out):
    """Evenly spaced images of each split."""
    images, kept = json.loads(Path(dataset, "dataset.json").read_text())["images"], []
    for name, size in {"train": train, "val": held_out, "test": held_out}.items():
        split = [image for image in images if image["split"] == name]
        kept += [split[number * len(split) // size] for number in range(size)]
    (folder / "images").mkdir(parents=True)
    for image in kept:
        shutil.copy(Path(dataset, "images", image["filename"]), folder / "images")
    (folder / "dataset.json").write_text(json.dumps({"images": kept}))
    return folder


def one_epoch(spec, store):
    """A new trial's epoch on the stored features, with its validation. Returns as `vlm_reference.one_epoch` does."""
    import torch

    from rsic.device import Hardware
    from rsic.progress import Progress
    from rsic.spec.loading import load_spec
    from rsic.store import open_store
    from rsic.sweep.planning import make_plan
    from rsic.training.jobs import Training

    plan = make_plan(load_spec(spec), open_store(store), Progress())
    trial = Training(plan.training_data, plan.tasks[0]).resume(Hardware.granted(1, torch.cuda.is_available()))
    with (clock := Clock()).timing("train"):
        trial.trainer.train_epoch(1)
    trial.trainer.validation_loss(), trial.trainer.validate()
    on_host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return dict(clock) | {"peak": torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_host}


def side_by_side(processes, *call):
    found = apart(*[call] * processes)
    return {name: statistics.fmean(each[name] for each in found) for name in found[0]}


def has_gpu():
    import torch

    return torch.cuda.is_available()


def measure(dataset, folder, train, held_out, sampled):
    subset, store = write_subset(dataset, folder / "subset", train, held_out), str(folder / "store")
    spec = {"name": "bench", "dataset": str(subset), "model": MODEL, "meteor": False, "spice": False}
    sweep = spec | {"loss": "tce", "gamma": GAMMAS, "epochs": EPOCHS, "early_stopping": "none"}
    rsic.fetch(spec, store)  # neither side's time includes the download
    started = time.perf_counter()
    results = rsic.run(sweep, store)
    seconds = time.perf_counter() - started
    assert results["status"] == "complete"

    processes = 1 if apart((has_gpu,))[0] else min(CORES, len(GAMMAS))
    ours = side_by_side(processes, one_epoch, spec | {"seed": 1}, store)
    theirs = side_by_side(processes, vlm_reference.one_epoch, MODEL, subset, sampled, CORES // processes)
    epoch = theirs["train"] * train / sampled
    trial = theirs["setup"] + EPOCHS * (epoch + theirs["val"]) + theirs["val"]  # the test split is as large
    return {
        "a training epoch, in seconds": (epoch, ours["train"]),
        f"{len(GAMMAS)} trials x {EPOCHS} epochs, in seconds": (math.ceil(len(GAMMAS) / processes) * trial, seconds),
        "peak memory of a trial, in GB": (theirs["peak"] / 1e9, ours["peak"] / 1e9),
    }, results["seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a folder with dataset.json and images/")
    parser.add_argument("--train", type=int, default=64, help="the training images of the subset")
    parser.add_argument("--held-out", type=int, default=8, help="its validation images, and as many test images")
    parser.add_argument("--sampled", type=int, default=8, help="the training images that the reference is timed on")
    args = parser.parse_args()
    if not Path(args.dataset, "dataset.json").exists():
        parser.error(f"{args.dataset} holds no dataset.json. Pass DATASET=FOLDER to make.")
    with tempfile.TemporaryDirectory() as folder:
        rows, stages = measure(args.dataset, Path(folder), args.train, args.held_out, args.sampled)
    for work, (theirs, ours) in rows.items():
        print(f"{work}: reference {theirs:,.1f}, rsic {ours:,.1f}, ratio {theirs / ours:.1f}")
    print("the stages of the sweep, in seconds:", ", ".join(f"{name} {spent:.0f}" for name, spent in stages.items()))


if __name__ == "__main__":
    main()
