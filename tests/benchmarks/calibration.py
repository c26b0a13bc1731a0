"""How often equal systems are called different, and how often intervals hold the truth, on real captions."""

import argparse

import numpy as np
from rich.console import Console
from rich.table import Table

from rsic.data.loading import read_dataset
from tests.simulation import Population, called_different, coverage

SIZES, REPEATS = (58, 210), 4_000
LUCK = 0.3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    references = [image.captions for image in read_dataset(parser.parse_args().dataset).images if image.captions]
    population = Population.of(references, np.random.default_rng(0))
    table = Table("share of simulations", *(f"{size} images" for size in SIZES))
    for title, settings in {
        "two equal systems called different, CIDEr": {},
        "the same, BLEU-4": {"metric": "bleu4"},
        "any of 5 equal configurations, 1 seed": {"rivals": 5},
        "the same, 3 seeds": {"rivals": 5, "seeds": 3},
        "the same, 3 seeds that differ in luck": {"rivals": 5, "seeds": 3, "luck": LUCK},
        "two equal systems, 3 seeds that differ in luck": {"seeds": 3, "luck": LUCK},
        "any of 5 equal configurations, 1 seed that may be lucky": {"rivals": 5, "luck": LUCK},
    }.items():
        table.add_row(title, *(f"{called_different(population, size, REPEATS, **settings):.1%}" for size in SIZES))
    covered = [coverage(population, size, REPEATS) for size in SIZES]
    for metric in ("cider", "bleu4"):
        table.add_row(f"the interval holds the true {metric}", *(f"{shares[metric]:.1%}" for shares in covered))
    Console(width=120).print(table)
    random, images = np.random.default_rng(0), np.arange(population.images)
    scores = [population.system(images, random, random.normal(0, LUCK)).score("cider") for _ in range(200)]
    print(f"The true CIDEr is {population.truth.score('cider'):.2f}; luck moves a seed's by {np.std(scores):.2f} (sd).")


if __name__ == "__main__":
    main()
