"""Every metric as statistics that add up over images, and a formula on their totals.

So one pass over the captions gives the corpus's score, each image's, and that of any resample.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from rsic.data.dataset import Words
from rsic.metrics import bleu, meteor
from rsic.metrics.cider import Cider
from rsic.metrics.java_metrics import JavaMetrics
from rsic.metrics.ngrams import ORDERS, Floats
from rsic.metrics.rouge import rouge_l
from rsic.store import key_of


@dataclass(frozen=True)
class Metric:
    title: str
    statistics: str
    formula: Callable[[Floats], Floats]


def _mean(totals: Floats) -> Floats:
    return totals[..., 0] / totals[..., 1]


METRICS = {
    **{f"bleu{n}": Metric(f"BLEU-{n}", "bleu", partial(bleu.score, order=n)) for n in range(1, ORDERS + 1)},
    "meteor": Metric("METEOR", "meteor", meteor.score),
    "rouge_l": Metric("ROUGE-L", "rouge_l", _mean),
    "cider": Metric("CIDEr", "cider", _mean),
    "spice": Metric("SPICE", "spice", _mean),
}


@dataclass(frozen=True)
class Measurement:
    """One system on one set of images."""

    statistics: dict[str, Floats]
    """Each has a row for each image."""
    reasons: dict[str, str]
    """Why a metric has none."""
    groups: Sequence[int] | None = None
    """A number for each image, which it shares with those that are not independent of it."""

    def __len__(self) -> int:
        return len(self.statistics["bleu"])

    def rows(self, metric: str) -> Floats:
        return self.statistics[METRICS[metric].statistics]

    def score(self, metric: str) -> float:
        return float(METRICS[metric].formula(self.rows(metric).sum(axis=0)))

    def per_image(self, metric: str) -> Floats:
        return METRICS[metric].formula(self.rows(metric))

    def by_group(self) -> "Measurement":
        """With a row for each group, which is what intervals and tests resample."""
        if self.groups is None:
            return self
        order = np.argsort(self.groups, kind="stable")
        starts = np.unique(np.asarray(self.groups)[order], return_index=True)[1]
        return Measurement(
            {key: np.add.reduceat(rows[order], starts) for key, rows in self.statistics.items()}, self.reasons
        )

    def pooled_with(self, other: "Measurement") -> "Measurement":
        """As if each image had been captioned by both."""
        shared = self.statistics.keys() & other.statistics.keys()
        return Measurement(
            {key: self.statistics[key] + other.statistics[key] for key in shared}, self.reasons | other.reasons
        )


class Scorer:
    def __init__(
        self,
        references: Sequence[Sequence[Words]],
        java: JavaMetrics | None = None,
        groups: Sequence[int] | None = None,
    ) -> None:
        """`references[i]` holds the captions of image `i`. They are prepared once, for any number of systems."""
        self._cider, self._groups = Cider(references), groups
        self._references = self._cider.references
        self._java = JavaMetrics(meteor=False, spice=False) if java is None else java

    def measure(self, candidates: Sequence[Words]) -> Measurement:
        references, ones = self._references.captions, np.ones(len(candidates))
        matches = self._references.match(candidates)
        statistics = {
            "bleu": bleu.statistics(self._references, matches),
            "rouge_l": np.column_stack([list(map(rouge_l, candidates, references)), ones]),
        }
        reasons = {}
        if len(references) > 1:
            statistics["cider"] = np.column_stack([self._cider.of_matches(matches), ones])
        else:
            reasons["cider"] = (
                "it is always 0 on a single image, as it weighs words by their rarity. Score two or more."
            )
        for name in ("meteor", "spice"):
            if (rows := self._java.statistics(name, candidates, references)) is not None:
                statistics[name] = rows
            else:
                reasons[name] = self._java.reasons[name]
        return Measurement(statistics, reasons, self._groups)


def reasons_of(runs: Sequence[Measurement]) -> dict[str, str]:
    return {metric: reason for run in runs for metric, reason in run.reasons.items()}


def mean_scores(runs: Sequence[Measurement]) -> dict[str, Any]:
    """Each metric's corpus score, averaged over runs such as seeds. A score that is None has its reason beside it."""
    reasons = reasons_of(runs)
    scores: dict[str, Any] = {}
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


def signature(references: Sequence[Sequence[Words]], tokeniser: str, out_of: int | None = None) -> str:
    """`out_of` is the size of the set, if `references` is a subset. Ids, order and file format are no part of it."""
    digest = key_of(sorted(sorted(map(" ".join, image)) for image in references))
    subset = f"|subset-of:{out_of}" if out_of and out_of > len(references) else ""
    return f"rsic:{version('rsic')}|tokeniser:{tokeniser}|references:{digest}|images:{len(references)}{subset}"
