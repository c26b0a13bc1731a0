"""The share of a run's time that goes into checksums. The runs are in this process, so that every call is timed."""

import argparse
import hashlib
import tempfile
import time
import zlib
from unittest.mock import patch

import rsic
from tests.benchmarks.measuring import Clock
from tests.helpers import without_ray

# They share a store, so only the first and the last extract features.
RUNS = {
    "`lstm`, 2 epochs, with extraction": {"model": "lstm", "epochs": 2},
    "`lstm`, 2 epochs, on stored features": {"model": "lstm", "epochs": 2, "seed": 1},
    "`soft` at the small preset, 2 epochs, with extraction": {"model": "soft", "epochs": 2, "preset": "small"},
}


def timed(function, seconds):
    def call(*arguments):
        started = time.thread_time()  # a reader's wait for another thread is not its own time
        result = function(*arguments)
        seconds.append(time.thread_time() - started)
        return result

    return call


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    spec, clock = {"dataset": parser.parse_args().dataset, "meteor": False, "spice": False}, Clock()
    print("| run | seconds | in CRC-32 and SHA-256 | share |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as store, without_ray():
        for number, (title, settings) in enumerate(RUNS.items()):
            with (
                patch.object(zlib, "crc32", timed(zlib.crc32, seconds := [])),
                patch.object(hashlib, "sha256", timed(hashlib.sha256, seconds)),
                clock.timing(title),
            ):
                rsic.run(spec | settings | {"name": f"run-{number}"}, store)
            print(f"| {title} | {clock[title]:.0f} | {sum(seconds):.2f} s | {sum(seconds) / clock[title]:.1%} |")
        with clock.timing("verify"):
            files = rsic.verify(store)["files"]
        print(f"\nrsic verify reads these {files:,} files in {clock['verify']:.1f} s.")


if __name__ == "__main__":
    main()
