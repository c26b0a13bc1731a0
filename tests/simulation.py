"""Systems that are equal by construction, and how often the tests and intervals say otherwise."""

import numpy as np

from rsic.metrics.scores import Measurement, Scorer
from rsic.metrics.significance import ALPHA, holm, intervals, paired_test


class Population:
    """Each image has a pool of captions, better and worse. A system draws one for each image of a test set."""

    def __init__(self, references, pools):
        """`pools[k][i]` is the k-th caption of image i."""
        runs = list(map(Scorer(references).measure, pools))
        self.images, self._choices, self._reasons = len(references), len(pools), runs[0].reasons
        best_last = np.argsort([run.per_image("cider") for run in runs], axis=0)
        self._statistics = {
            key: np.stack([run.statistics[key] for run in runs])[best_last, np.arange(self.images)]
            for key in runs[0].statistics
        }
        self.truth = Measurement({key: rows.mean(axis=0) for key, rows in self._statistics.items()}, self._reasons)

    @classmethod
    def of(cls, references, random, choices=6):
        """The captions of images nearby in the file: in these datasets, mostly scenes of the same kind."""
        nearby = (np.arange(len(references)) + random.integers(-12, 13, (choices, len(references)))) % len(references)
        return cls(references, [[references[i][random.integers(len(references[i]))] for i in row] for row in nearby])

    def system(self, images, random, skill=0.0):
        """`skill` above 0 favours the better captions."""
        odds = np.exp(skill * np.linspace(-1, 1, self._choices))
        picks = random.choice(self._choices, len(images), p=odds / odds.sum())
        return Measurement({key: rows[picks, images] for key, rows in self._statistics.items()}, self._reasons)


def called_different(population, images, repeats, metric="cider", seeds=1, rivals=1, luck=0.0, edge=0.0):
    """The share of sweeps in which any rival is called different from the control.

    `luck` is the spread in skill between seeds, and `edge` the rivals' true lead.
    """
    random, found = np.random.default_rng(0), 0
    for _ in range(repeats):
        test_set = random.integers(population.images, size=images)
        control, *others = (
            [population.system(test_set, random, lead + random.normal(0, luck)) for _ in range(seeds)]
            for lead in [0.0] + [edge] * rivals
        )
        found += min(holm([paired_test(runs, control, metric).p_value for runs in others])) < ALPHA
    return found / repeats


def coverage(population, images, repeats):
    """For each metric, the share of intervals that hold the population's score."""
    random, hits = np.random.default_rng(0), {}
    for _ in range(repeats):
        for metric, bounds in intervals(
            [population.system(random.integers(population.images, size=images), random)]
        ).items():
            if bounds:
                hits.setdefault(metric, []).append(bounds[0] <= population.truth.score(metric) <= bounds[1])
    return {metric: float(np.mean(found)) for metric, found in hits.items()}
