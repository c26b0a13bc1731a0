"""Measuring captions with every metric, averaging the scores over seeds, and the signature of a set of references."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

import numpy as np

from rsic.data.dataset import Words
from rsic.metrics.base import Corpus, MetricError
from rsic.metrics.external import TURNED_OFF, ExternalMetrics
from rsic.metrics.ngrams import Floats, References
from rsic.metrics.registry import METRICS
from rsic.store import key_of

Scores = dict[str, float | str | None]
"""Each metric's score. A score that is None has a `METRIC_reason` beside it."""


@dataclass(frozen=True)
class Measurement:
    """One system on one set of images."""

    statistics: dict[str, Floats]
    """For each metric, a row for each image."""
    reasons: dict[str, str]
    """Why a metric is missing from `statistics`."""
    groups: Sequence[int] | None = None
    """Each image's group. The images of a group are not independent of each other."""

    def __len__(self) -> int:
        return len(next(iter(self.statistics.values())))

    def score(self, metric: str) -> float:
        return float(METRICS[metric].formula(self.statistics[metric].sum(axis=0)))

    def per_image(self, metric: str) -> Floats:
        return METRICS[metric].formula(self.statistics[metric])

    def of_images(self, rows: Sequence[int]) -> "Measurement":
        groups = None if self.groups is None else [self.groups[row] for row in rows]
        return Measurement({key: each[rows] for key, each in self.statistics.items()}, self.reasons, groups)

    def by_group(self) -> "Measurement":
        """With a row for each group, which is what intervals and tests resample."""
        if self.groups is None:
            return self
        order = np.argsort(self.groups, kind="stable")
        starts = np.unique(np.asarray(self.groups)[order], return_index=True)[1]
        sums = {key: np.add.reduceat(rows[order], starts) for key, rows in self.statistics.items()}
        return Measurement(sums, self.reasons)

    def pooled_with(self, other: "Measurement") -> "Measurement":
        """As if each image had been captioned by both."""
        sums = {key: rows + other.statistics[key] for key, rows in self.statistics.items() if key in other.statistics}
        return Measurement(sums, self.reasons | other.reasons)


class Scorer:
    def __init__(
        self,
        references: Sequence[Sequence[Words]],
        external: ExternalMetrics | None = None,
        groups: Sequence[int] | None = None,
    ) -> None:
        """`references[i]` holds the captions of image `i`. They are prepared once, for any number of systems."""
        self._ngrams = ngrams = References(references)
        self._external, self._groups = external, groups
        self._prepared = cache(lambda prepare: prepare(ngrams))

    def measure(self, candidates: Sequence[Words]) -> Measurement:
        references = self._ngrams.captions
        corpus = Corpus(candidates, references, self._ngrams, self._ngrams.match(candidates), self._prepared)
        compute = cache(lambda function: function(corpus))  # BLEU-1 to 4 share their statistics
        statistics, reasons = {}, {}
        for name, metric in METRICS.items():
            try:
                if not isinstance(metric.statistics, type):
                    rows = compute(metric.statistics)
                elif self._external:
                    rows = self._external.statistics(name, candidates, references)
                else:
                    raise MetricError(TURNED_OFF)
                statistics[name] = rows if rows.ndim == 2 else np.column_stack([rows, np.ones(len(rows))])
            except MetricError as error:
                reasons[name] = str(error)
        return Measurement(statistics, reasons, self._groups)


def reasons_of(runs: Sequence[Measurement]) -> dict[str, str]:
    return {metric: reason for run in runs for metric, reason in run.reasons.items()}


def mean_scores(runs: Sequence[Measurement]) -> Scores:
    reasons = reasons_of(runs)
    scores: Scores = {}
    for metric in METRICS:
        if metric in reasons:
            scores |= {metric: None, f"{metric}_reason": reasons[metric]}
        else:
            scores[metric] = float(np.mean([run.score(metric) for run in runs]))
    return scores


def spreads(runs: Sequence[Measurement]) -> dict[str, float | None]:
    """The sample standard deviation of each score over the runs, where there are two or more."""
    reasons = reasons_of(runs)
    return {
        metric: None if metric in reasons or len(runs) < 2 else float(np.std([r.score(metric) for r in runs], ddof=1))
        for metric in METRICS
    }


def signature(references: Sequence[Sequence[Words]], tokenizer: str, out_of: int | None = None) -> str:
    """`out_of` is the size of the set, if `references` is a subset. Ids, order and file format do not matter."""
    digest = key_of(sorted(sorted(map(" ".join, image)) for image in references))
    subset = f"|subset-of:{out_of}" if out_of and out_of > len(references) else ""
    return f"rsic:{version('rsic')}|tokeniser:{tokenizer}|references:{digest}|images:{len(references)}{subset}"


def references_in(signed: str) -> str:
    """The part of a signature that identifies the references."""
    return signed.split("|")[2]
