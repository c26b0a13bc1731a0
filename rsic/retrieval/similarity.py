"""How alike two images are: the cosine of their pooled features."""

import numpy as np

from rsic.metrics.ngrams import Ints
from rsic.retrieval.memory import Vectors, unit_length

UNFAMILIAR_SHARE = 0.002
MOST_PROBES = 2_000

_SAME = 1 - 1e-5


class Similarity:
    """Features are not standardised first: a blank or blurred image would then lie near every quiet scene."""

    def __init__(self, training: Vectors) -> None:
        self._training = unit_length(training)

    def nearest(self, features: Vectors, most: int) -> tuple[Ints, Vectors]:
        """For each image, the most similar training images, best first, and their cosines."""
        cosines = unit_length(features) @ self._training.T
        rows = np.argpartition(-cosines, np.arange(most := min(most, cosines.shape[1])))[:, :most]
        return rows, np.take_along_axis(cosines, rows, axis=1)

    def least_familiar(self) -> float:
        """The cosine that all but one training image in 500 reach with another one, which is not its copy."""
        probes = np.random.default_rng(0).permutation(len(self._training))[:MOST_PROBES]
        tables = (self._training[rows] @ self._training.T for rows in np.array_split(probes, 8))
        nearest = np.concatenate([cosines.max(axis=1, where=cosines < _SAME, initial=-1) for cosines in tables])
        return float(np.quantile(nearest, UNFAMILIAR_SHARE))
