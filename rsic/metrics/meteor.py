"""METEOR 1.5. Its jar aligns each caption; the score is computed here from the jar's counts, so it can be resampled."""

import re
from collections.abc import Sequence

import numpy as np

from rsic.data.dataset import Words
from rsic.metrics.base import ExternalMetric
from rsic.metrics.java import Jar, JavaError, java_release, packaged_file
from rsic.metrics.ngrams import Floats

# For each answer. The first also waits for the paraphrase table to load.
TIMEOUT_SECONDS = 180.0

# The English parameters of Denkowski and Lavie, 2014. The stages are exact, stem, synonym and paraphrase.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_ANSWER = re.compile(rb"\d+\.\d+(?: \d+\.\d+){22}")  # 23 counts

_JAR = "meteor/meteor-1.5.jar"


class Meteor(ExternalMetric):
    """Starts one Java process when it is first needed, and keeps it until it is closed."""

    def __init__(self) -> None:
        super().__init__()
        self._jar: Jar | None = None
        self._answers: dict[tuple[Words, ...], list[float]] = {}  # a sweep's trials write many of the same captions

    def check(self) -> None:
        if not all(packaged_file(name).is_file() for name in (_JAR, "meteor/data/paraphrase-en.gz")):
            raise JavaError("pycocoevalcap lacks METEOR's files. Run `pip install --force-reinstall pycocoevalcap`.")
        java_release()

    def statistics(self, candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> Floats:
        """For each image: weighted matches and lengths of the candidate and its best reference, chunks, matches."""
        counts = np.array([self._align(*image, words) for words, image in zip(candidates, references, strict=True)])
        lengths, function_words, chunks, matched = counts[:, :2], counts[:, 2:4], counts[:, 20], counts[:, 21:]
        stages = counts[:, 4:20].reshape(-1, 4, 2, 2)  # stage, content or function word, candidate or reference
        matches = np.einsum("igks,g,k->is", stages, _STAGE_WEIGHTS, [_DELTA, 1 - _DELTA])
        sizes = _DELTA * (lengths - function_words) + (1 - _DELTA) * function_words
        is_exact = (matched == lengths).all(axis=1) & (chunks == 1)  # it has no fragmentation penalty
        return np.column_stack([matches, sizes, np.where(is_exact, 0, chunks), matched.mean(axis=1)])

    def _align(self, *captions: Words) -> list[float]:
        if captions not in self._answers:
            if self._jar is None:
                self._jar = self.enter_context(Jar())
                self._jar.start(packaged_file(_JAR), "2G", "-", "-", "-stdio", "-l", "en", "-norm")
            # The jar splits its line at |||. It tokenizes each bar separately anyway, so this changes no score.
            fields = (" ".join(words).replace("|", " | ") for words in captions)
            answer = self._jar.ask(" ||| ".join(["SCORE", *fields]), _ANSWER, TIMEOUT_SECONDS)
            self._answers[captions] = list(map(float, answer.split()))
        return self._answers[captions]


def score(totals: Floats) -> Floats:
    cand_matches, ref_matches, cand_size, ref_size, chunks, matched = np.moveaxis(totals, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = 1 / (_ALPHA * ref_size / ref_matches + (1 - _ALPHA) * cand_size / cand_matches)
        return np.nan_to_num(mean * (1 - _GAMMA * (chunks / matched) ** _BETA))
