"""Whether `rsic nightly` stays quiet across seeds, and catches planted regressions."""

import argparse
import json
import tempfile
from itertools import combinations
from pathlib import Path

from rsic.data.loading import load_dataset
from rsic.nightly.records import captions_of
from rsic.nightly.regressions import find_regressions
from rsic.store import open_store
from rsic.store.runs import RunFolder
from tests.helpers import run_rsic

SLOW_LOSS = """import time
import torch.nn.functional as F


def pce(logits, targets):
    time.sleep(0.01)
    return F.cross_entropy(logits, targets, reduction="none")
"""


def false_alarms(store, *runs):
    """Every way to deal two sound nights' seeds into a baseline and a night."""
    folders = [RunFolder(open_store(store), run) for run in runs]
    first, second = (captions_of(folder, folder.read_results()) for folder in folders)
    dataset = load_dataset(folders[0].read_results()["spec"]["dataset"])

    def night(seeds):
        captions = {label: [(first[label] + second[label])[seed] for seed in seeds] for label in first}
        return {"captions": captions, "hardware": None, "measures": {"seconds": {}}}

    deals = list(combinations(range(10), 5))
    alarms = sum(bool(find_regressions(night(d), night(sorted({*range(10)} - {*d})), dataset).reasons) for d in deals)
    print(f"  of {len(deals)} ways to split these seeds and the baseline's, {alarms} regress in quality")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec")
    parser.add_argument("dataset")
    parser.add_argument("--quiet-nights", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], dest="assignments")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (slow := Path(folder, "slow.py")).write_text(SLOW_LOSS)
        nights = {"the baseline": []}
        nights["planted: a fifth of the step size"] = ["learning_rate=4e-4"]
        nights["planted: a twentieth of the step size"] = ["learning_rate=1e-4"]
        nights["planted: 10 ms more in each step of pce"] = [f"loss=[{slow}:pce, tce]"]
        for first in range(5, 5 * given.quiet_nights + 5, 5):
            nights[f"seeds {first} to {first + 4}"] = [f"seed={list(range(first, first + 5))}"]
        for name, changes in nights.items():
            flags = [f"--set={each}" for each in [f"dataset={given.dataset}", *given.assignments, *changes]]
            done = run_rsic("nightly", given.spec, "--store", f"{folder}/store", "--json", *flags, timeout=3600)
            night = json.loads(done.stdout or "null") or parser.exit(1, done.stderr)
            print(f"{name}: {night['verdict']}, on {', '.join(night['hardware']['processors'])}", flush=True)
            for row in night["quality"]:
                test = row["reason"] or f"p = {row['corrected_p_value']:.2g}"
                print("  {label}: CIDEr {val_cider:.3f}, {difference:+.3f},".format(**row), test)
            for row in night["speed"]:
                print("  {what}: {seconds:.3f} s, {ratio:.2f}x".format(**row), flush=True)
            if name.startswith("seeds"):
                false_alarms(f"{folder}/store", night["baseline"], night["run"])


if __name__ == "__main__":
    main()
