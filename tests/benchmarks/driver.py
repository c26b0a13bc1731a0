"""What the driver costs for each image, how a run's time grows with tiny images, and how busy Tune keeps its slots."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tests.helpers import OWN, read_json, tiny_spec, write_spec

SIDE, CAPTIONS, WORDS, SENTENCES = 32, 5, 300, 0.35
"""As in RSICD, about a third of the captions are distinct."""
SLOTS, TRIALS, EPOCHS, SLEEP = 16, 64, 10, 2.0

# The process reports its own CPU time and peak memory, without those of Ray's processes.
DRIVER = """
import atexit, json, resource, sys
from rsic.cli.main import main
def report():
    used = resource.getrusage(resource.RUSAGE_SELF)
    peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print("\\n" + json.dumps({"cpu": used.ru_utime + used.ru_stime, "kib": peak}))
atexit.register(report)
main()
"""
SLEEPING_LOSS = f"""
import os, time, torch
def loss(logits, targets, number, log):
    if len(targets) > 20:  # the driver's check has fewer
        started = time.time()
        time.sleep({SLEEP})
        with open(log, "a") as file:
            print(started, time.time(), os.getpid(), file=file)
    return torch.nn.functional.cross_entropy(logits, targets, reduction="none")
"""


def write_tiny_dataset(folder, images):
    """Smooth noise in PNG files, with a Karpathy file like UCM's."""
    (folder / "images").mkdir(parents=True)
    random, entries = np.random.default_rng(0), []
    lengths = random.integers(7, 16, round(SENTENCES * CAPTIONS * images))
    sentences = [[f"word{n}" for n in random.zipf(1.3, length) % WORDS] for length in lengths]
    for number in range(images):
        coarse = Image.fromarray(random.integers(256, size=(SIDE // 2, SIDE // 2, 3), dtype=np.uint8))
        coarse.resize((SIDE, SIDE)).save(folder / f"images/{number}.png", compress_level=1)
        own = [sentences[n] for n in random.integers(len(sentences), size=CAPTIONS)]
        ids = list(range(CAPTIONS * number, CAPTIONS * (number + 1)))
        texts = [
            {"tokens": words, "raw": " ".join(words).capitalize() + " .", "imgid": number, "sentid": sentid}
            for words, sentid in zip(own, ids, strict=True)
        ]
        split = {8: "val", 9: "test"}.get(number % 10, "train")
        entries.append(
            {"filename": f"{number}.png", "imgid": number, "split": split, "sentids": ids, "sentences": texts}
        )
    (folder / "dataset.json").write_text(json.dumps({"images": entries}))


def measured_run(folder, spec):
    command = [sys.executable, "-c", DRIVER, "run", write_spec(folder, spec), "--store", folder / "store"]
    started = time.perf_counter()
    used = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    return used | {"seconds": time.perf_counter() - started}


def run_on(images):
    """A whole run, from the files to the report, of one epoch of a tiny `lstm` on a tiny backbone."""
    with tempfile.TemporaryDirectory() as scratch:
        write_tiny_dataset(data := Path(scratch, "data"), images)
        used = measured_run(Path(scratch), tiny_spec(data, epochs=1, batch_size=512, cpus_per_trial=1))
    print(
        f"{images:,} images: {used['seconds']:.0f} s. The driver: {used['cpu']:.1f} s, {used['kib'] / 1024:,.0f} MiB."
    )
    return used


def cost(few=5_000, many=50_000):
    small, large = run_on(few), run_on(many)
    kib, seconds = ((large[name] - small[name]) / (many - few) for name in ("kib", "cpu"))
    print(f"The driver, for each image: {kib:.1f} KiB and {1000 * seconds:.2f} ms.")


def growth(few=20_000, many=200_000):
    small, large = run_on(few), run_on(many)
    print(f"{many / few:.0f} times the images take {large['seconds'] / small['seconds']:.1f}x the time.")


def slots():
    """Ray is told that the machine has 16 cores. An epoch is one batch, whose loss sleeps."""
    with tempfile.TemporaryDirectory() as scratch:
        write_tiny_dataset(data := (folder := Path(scratch)) / "data", 40)
        (folder / "sleeping.py").write_text(SLEEPING_LOSS)
        spec = tiny_spec(data, backbone=f"{OWN}:flat_backbone", loss=f"{folder}/sleeping.py:loss", batch_size=1_000)
        spec |= {"loss_args": {"number": list(range(TRIALS)), "log": str(folder / "log")}, "epochs": EPOCHS}
        measured_run(folder, spec | {"cpus": SLOTS, "trials_per_group": 1, "early_stopping": "none"})
        results, (starts, ends, pids) = read_json(folder / "store/runs/tiny/results.json"), np.loadtxt(folder / "log").T
    in_epochs = sum(trial["train_seconds"] for trial in results["trials"])
    held = sum(ends[pids == pid].max() - starts[pids == pid].min() for pid in set(pids))
    print(f"{TRIALS} trials of {EPOCHS} epochs on {len(set(pids))} workers. The share of slot time in epochs:")
    print(f"  {(ends - starts).sum() / held:.1%} asleep, between each worker's first and last epoch")
    print(f"  {in_epochs / SLOTS / (ends.max() - starts.min()):.1%} from the sweep's first epoch to its last")
    print(f"  {in_epochs / SLOTS / results['seconds']['trials']:.1%} with the start of the workers")


def main():
    parts = {part.__name__: part for part in (cost, growth, slots)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
