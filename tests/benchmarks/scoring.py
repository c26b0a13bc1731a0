"""rsic's metrics beside pycocoevalcap's, on the same captions, and how their cost grows. Run it on an idle machine."""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from pycocoevalcap.cider.cider import Cider as TheirCider
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from rich.console import Console
from rich.table import Table

import rsic
from rsic.data import ptb
from rsic.data.loading import read_dataset
from rsic.metrics.cider import Cider
from rsic.metrics.scores import Scorer
from tests.benchmarks.measuring import Row
from tests.oracle import as_tables, oracle_scores

IMAGES, REFERENCES, ROUNDS = 5_000, 5, 3


def generated(images):
    """For each image a candidate and its references, almost all distinct: Zipf's law over 10,000 words, and a topic."""
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("etaoinshrdlu"), random.integers(2, 9))) for _ in range(10_000)]
    words = np.array([word + random.choice(["", ",", "'s", "-shaped"], p=[0.94, 0.04, 0.01, 0.01]) for word in words])
    odds = np.cumsum(1 / np.arange(1, len(words) + 1))

    def draw(size):
        return np.searchsorted(odds, random.random(size) * odds[-1])

    def caption(topic):
        size = random.integers(7, 16)
        return " ".join(words[np.where(random.random(size) < 0.6, topic[:size], draw(size))]).capitalize() + "."

    return [[caption(topic) for _ in range(1 + REFERENCES)] for topic in draw((images, 15))]


def real(dataset):
    """The candidate is a caption of the image before."""
    texts = [
        [raw for raw, _ in image.raw_and_tokens]
        for image in read_dataset(dataset).images
        if not image.wordless_captions
    ]
    return [[texts[i - 1][0], *texts[i]] for i in range(min(IMAGES, len(texts)))]


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def our_tokens(texts):
    importlib.reload(ptb)  # so that no word is remembered from the round before
    return split([list(map(ptb.tokenize, image)) for image in texts])


def their_tokens(texts):
    """In one call of the jar, which spares pycocoevalcap the second that its own script makes."""
    lines = PTBTokenizer().tokenize({i: [{"caption": text} for text in image] for i, image in enumerate(texts)})
    return split([[tuple(line.split(" ")) for line in image] for image in lines.values()])


def split(images):
    return [image[0] for image in images], [image[1:] for image in images]


def our_scores(texts):
    candidates, references = our_tokens(texts)
    run = Scorer(references).measure(candidates)
    return {metric: run.score(metric) for metric in ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider")}


def side_by_side(texts):
    """Median seconds of theirs and ours, taken in turn: for everything, and for CIDEr-D alone."""
    candidates, references = our_tokens(texts)
    prepared, tables, rounds = Cider(references), as_tables(candidates, references), []
    for _ in range(ROUNDS):
        (theirs, expected), (ours, found) = (
            timed(lambda: oracle_scores(*their_tokens(texts))),
            timed(lambda: our_scores(texts)),
        )
        if max(abs(found[metric] - expected[metric][0]) for metric in found) > 1e-6:
            sys.exit(f"The scores differ: {found} against { {metric: pair[0] for metric, pair in expected.items()} }")
        rounds.append(
            [
                theirs,
                ours,
                timed(lambda: TheirCider().compute_score(*tables))[0],
                timed(lambda: prepared.scores(candidates))[0],
            ]
        )
    return np.median(rounds, axis=0).reshape(2, 2)


def growth(folder):
    """Seconds and peak MiB of `rsic.score`, from files to intervals, at IMAGES and at ten times as many."""
    works = []
    for images in (IMAGES, 10 * IMAGES):
        files = [folder / f"{name}{images}.json" for name in ("predictions", "references")]
        for file, texts in zip(files, split(generated(images)), strict=True):
            file.write_text(json.dumps(dict(enumerate(texts))))
        works.append(lambda files=files: (importlib.reload(ptb), rsic.score(*files, meteor=False, spice=False)))
    seconds, peaks = np.median([[timed(work)[0] for work in works] for _ in range(ROUNDS)], axis=0), []
    for work in works:
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1] / 1024**2)
        tracemalloc.stop()
    return seconds, peaks


def command_seconds(dataset, folder):
    images = read_dataset(dataset).split("test")
    file = folder / "test.json"
    file.write_text(json.dumps({image.id: " ".join(images[i - 1].captions[0]) for i, image in enumerate(images)}))
    command = [sys.executable, "-m", "rsic", "score", file, dataset, "--no-meteor", "--no-spice"]
    return statistics.median(timed(lambda: subprocess.check_output(command))[0] for _ in range(7))


def measure(dataset):
    theirs, ours = side_by_side(texts := real(dataset))[0]
    return [Row(f"scoring {len(texts):,} images", ours, "pycocoevalcap", theirs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="a Karpathy file, whose test split the command is timed on")
    parser.add_argument("captions", help=f"a Karpathy file with {IMAGES:,} images or more")
    args = parser.parse_args()
    table = Table("work", "pycocoevalcap", "rsic", "ratio")
    try:
        sets = {"real": real(args.captions), "generated": generated(IMAGES)}
        with tempfile.TemporaryDirectory() as scratch:
            command, (seconds, peaks) = command_seconds(args.dataset, Path(scratch)), growth(Path(scratch))
    except rsic.InputError as error:
        parser.error(f"{error} Pass DATASET=FOLDER and CAPTIONS=FOLDER to make.")
    for name, texts in sets.items():
        works = ["tokens, BLEU, ROUGE-L and CIDEr-D", "CIDEr-D, references prepared"]
        for work, (theirs, ours) in zip(works, side_by_side(texts), strict=True):
            table.add_row(
                f"{work}, {len(texts):,} {name}",
                f"{theirs:.2f} s",
                f"{ours:.3f} s",
                f"{theirs / ours:.1f}x",
            )
    table.add_row("rsic score on the test split, without METEOR", "", f"{command:.2f} s", "")
    for what, (small, large), unit in [("time", seconds, "s"), ("memory", peaks, "MiB")]:
        table.add_row(
            f"ten times the images: {what}", "", f"{small:.3g} to {large:.3g} {unit}", f"{large / small:.1f}x"
        )
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
