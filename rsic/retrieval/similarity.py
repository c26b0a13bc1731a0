"""How alike two images are: the cosine of their features, each standardised over the training images."""

import numpy as np

from rsic.metrics.ngrams import Ints
from rsic.retrieval.memory import Vectors, unit_length

UNFAMILIAR_SHARE = 0.01
MOST_PROBES = 1_000

_SAME = 1 - 1e-5


class Similarity:
    def __init__(self, training: Vectors) -> None:
        deviation = training.std(axis=0)
        self._mean, self._deviation = training.mean(axis=0), np.where(deviation > 1e-6, deviation, np.inf)
        self.training = self._unit(training)

    def cosines(self, features: Vectors) -> Vectors:
        """[new images, training images]."""
        return self._unit(features) @ self.training.T

    def nearest(self, features: Vectors, most: int) -> tuple[Ints, Vectors]:
        """For each image, the most similar training images, best first, and their cosines."""
        cosines = self.cosines(features)
        rows = np.argpartition(-cosines, np.arange(most := min(most, cosines.shape[1])))[:, :most]
        return rows, np.take_along_axis(cosines, rows, axis=1)

    def least_familiar(self) -> float:
        """The cosine that all but one training image in a hundred reach with another one, which is not its copy."""
        probes = np.random.default_rng(0).permutation(len(self.training))[:MOST_PROBES]
        cosines = self.training[probes] @ self.training.T
        return float(np.quantile(cosines.max(axis=1, where=cosines < _SAME, initial=-1), UNFAMILIAR_SHARE))

    def _unit(self, features: Vectors) -> Vectors:
        return unit_length((features - self._mean) / self._deviation)
