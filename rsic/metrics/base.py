"""What a metric is: statistics that add up over images, and a formula that turns their totals into a score.

One pass over the captions therefore yields the score of the corpus, of each image, and of any bootstrap resample.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from rsic.data.dataset import Words
from rsic.errors import RsicError
from rsic.metrics.ngrams import Floats, Matches, References


class MetricError(RsicError):
    """A metric cannot be computed. Its score is null, and this message is stored as the reason."""


@dataclass(frozen=True)
class Corpus:
    """The tokenized captions that a metric scores: a candidate and its references for each image."""

    candidates: Sequence[Words]
    references: Sequence[Sequence[Words]]
    ngrams: References
    matches: Matches
    prepared: Callable[[Callable[[References], Any]], Any]
    """`prepared(f)` is `f(ngrams)`, computed once for all the systems that are scored against these references."""


class ExternalMetric(ExitStack):
    """Statistics from a Java program or a neural network. `ExternalMetrics` keeps one instance, and stores them."""

    @property
    def signature(self) -> str | None:
        """What its scores depend on besides the captions."""
        return None

    @abstractmethod
    def check(self) -> None:
        """Raise `MetricError` if Java or one of the metric's files is missing."""

    @abstractmethod
    def statistics(self, candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> Floats: ...


def mean(totals: Floats) -> Floats:
    return totals[..., 0] / totals[..., 1]


@dataclass(frozen=True)
class Metric:
    title: str
    statistics: Callable[[Corpus], Floats] | type[ExternalMetric]
    """Returns each image's score, if the metric is their mean. Otherwise it returns a row of counts for each image."""
    formula: Callable[[Floats], Floats] = mean
    """From the sum of those rows, in the last axis, to the score."""
    in_summary: bool = True
    """Whether a run's terminal output and the top of its report show it. JSON and CSV have every metric."""
    in_table: bool = True
    """Whether the report's table has a column for it."""
    shows_interval: bool = False
    """Whether that column also shows the confidence interval."""
