"""95% intervals, by resampling images or their groups. CIDEr's document frequencies stay those of the whole set."""

from collections.abc import Iterator, Sequence

import numpy as np

from rsic.metrics.ngrams import Floats
from rsic.metrics.scores import METRICS, Measurement, reasons_of

LEVEL = 0.95
RESAMPLES = 2_000

_DRAWS_AT_ONCE = 250_000

Intervals = dict[str, list[float] | None]


def intervals(runs: Sequence[Measurement]) -> Intervals:
    """The percentile bootstrap of each metric's mean over the runs. The same input gives the same intervals."""
    found: Intervals = dict.fromkeys(METRICS)
    runs = [run.by_group() for run in runs]
    if len(runs[0]) < 2:
        return found
    metrics = {name: metric for name, metric in METRICS.items() if name not in reasons_of(runs)}
    stacked = {metric.statistics: np.stack([run.rows(name) for run in runs]) for name, metric in metrics.items()}
    parts = [{key: weights @ rows for key, rows in stacked.items()} for weights in _resamples(len(runs[0]))]
    for name, metric in metrics.items():
        totals = np.concatenate([part[metric.statistics] for part in parts], axis=1)  # run, resample, statistic
        found[name] = np.quantile(metric.formula(totals).mean(axis=0), [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    return found


def _resamples(images: int) -> Iterator[Floats]:
    """A row for each resample: how often it drew each image."""
    random, at_once = np.random.default_rng(0), max(_DRAWS_AT_ONCE // images, 16)
    for done in range(0, RESAMPLES, at_once):
        rows = min(at_once, RESAMPLES - done)
        draws = random.integers(images, size=(rows, images)) + images * np.arange(rows)[:, None]
        yield np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float64)
