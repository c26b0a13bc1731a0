"""Bootstrap confidence intervals, and a significance test between two systems over images and seeds.

Both resample images or their groups. CIDEr's document frequencies stay those of the whole set.

The test is a paired t-test. A corpus score such as BLEU is not a mean, so each image contributes its jackknife
pseudo-value, which for CIDEr, ROUGE-L and SPICE is the image's own score. With several seeds, the differences form a
table of seeds by images, and both are random effects: a test over images alone would mistake a lucky seed for a better
method.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from rsic.metrics.ngrams import Floats
from rsic.metrics.registry import METRICS
from rsic.metrics.scores import Measurement, reasons_of

LEVEL = 0.95
RESAMPLES = 2_000

_SAMPLES_AT_ONCE = 250_000

Intervals = dict[str, list[float] | None]

ALPHA = round(1 - LEVEL, 10)

_OF_A_AND_B = {"better": "A is better", "worse": "B is better"}
_ROUNDING = 1e-9
_QUANTILES = np.linspace(0, 1, 101) ** 3  # dense near 0, where small p-values come from


def intervals(runs: Sequence[Measurement]) -> Intervals:
    """The percentile bootstrap of each metric's mean over the runs. The same input gives the same intervals."""
    found: Intervals = dict.fromkeys(METRICS)
    runs = [run.by_group() for run in runs]
    if len(runs[0]) < 2:
        return found
    metrics = {name: metric for name, metric in METRICS.items() if name not in reasons_of(runs)}
    # Keyed by function, so that metrics with the same statistics are resampled once.
    stacked = {each.statistics: np.stack([run.statistics[name] for run in runs]) for name, each in metrics.items()}
    parts = [{key: weights @ rows for key, rows in stacked.items()} for weights in _resamples(len(runs[0]))]
    for name, metric in metrics.items():
        totals = np.concatenate([part[metric.statistics] for part in parts], axis=1)  # run, resample, statistic
        found[name] = np.quantile(metric.formula(totals).mean(axis=0), [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
    return found


def _resamples(images: int) -> Iterator[Floats]:
    """A row for each resample: how often it contains each image."""
    random, at_once = np.random.default_rng(0), max(_SAMPLES_AT_ONCE // images, 16)
    for done in range(0, RESAMPLES, at_once):
        rows = min(at_once, RESAMPLES - done)
        samples = random.integers(images, size=(rows, images)) + images * np.arange(rows)[:, None]
        yield np.bincount(samples.ravel(), minlength=samples.size).reshape(samples.shape).astype(np.float64)


@dataclass(frozen=True)
class Difference:
    difference: float
    interval: list[float]
    p_value: float


def paired_test(first: Sequence[Measurement], second: Sequence[Measurement], metric: str) -> Difference:
    """`first` minus `second`. Each has a run for each of the same seeds, on the same two or more groups of images."""
    from scipy.special import stdtr, stdtrit  # its import would double the time of `rsic score`

    pairs = [(a.by_group(), b.by_group()) for a, b in zip(first, second, strict=True)]
    difference = float(np.mean([a.score(metric) - b.score(metric) for a, b in pairs]))
    table = np.array([_pseudo_values(a, metric) - _pseudo_values(b, metric) for a, b in pairs])
    errors, weights = _standard_errors(table)

    def p_value_of(gap: float) -> float:
        return float(2 * weights @ stdtr(table.shape[1] - 1, -gap / errors))

    # Where k images differ, chance alone favours one system on all of them with this probability.
    differing = np.any(
        [abs(a.statistics[metric] - b.statistics[metric]).max(axis=1) > _ROUNDING for a, b in pairs], axis=0
    ).sum()
    floor = 1.0 if abs(difference) < _ROUNDING else 2.0 ** (1 - int(differing))
    p_value = min(max(p_value_of(abs(difference)), floor), 1.0)
    low, high = stdtrit(table.shape[1] - 1, 1 - ALPHA / 2) * errors[[-1, 0]]
    while high - low > 1e-6 * high:  # bisect for the gap that chance exceeds with probability ALPHA
        middle = (low * high) ** 0.5
        low, high = (middle, high) if p_value_of(middle) > ALPHA else (low, middle)
    return Difference(difference, [difference - float(high), difference + float(high)], p_value)


def with_equal_seeds(
    first: Sequence[Measurement], second: Sequence[Measurement]
) -> tuple[list[Measurement], list[Measurement]]:
    """A single result is paired with every seed of the other side. Otherwise the longer side loses its last seeds."""
    fewest, most = sorted((len(first), len(second)))
    seeds = most if fewest == 1 else fewest
    return (list(first) * most)[:seeds], (list(second) * most)[:seeds]


def holm(p_values: Sequence[float]) -> list[float]:
    """The Holm correction: among equal systems, the probability of any false positive is at most ALPHA."""
    order = np.argsort(p_values)
    corrected = np.empty(len(order))
    corrected[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(corrected, 1).tolist()


def verdict(difference: float, p_value: float) -> str:
    return "no clear difference" if p_value >= ALPHA else "better" if difference > 0 else "worse"


def differences(a: Sequence[Measurement], b: Sequence[Measurement], has_verdict: bool = True) -> dict[str, Any]:
    """A minus B on each metric, as `rsic compare` gives it. A metric that either side lacks is None."""
    first, second = with_equal_seeds(a, b)
    found: dict[str, Any] = dict.fromkeys(METRICS)
    for metric in METRICS.keys() - reasons_of([*first, *second]):
        if has_verdict:
            word = verdict((test := paired_test(first, second, metric)).difference, test.p_value)
            found[metric] = asdict(test) | {"verdict": _OF_A_AND_B.get(word, word)}
        else:
            gap = np.mean([one.score(metric) - other.score(metric) for one, other in zip(first, second, strict=True)])
            found[metric] = {"difference": float(gap), "interval": None, "p_value": None, "verdict": None}
    return found


def _pseudo_values(run: Measurement, metric: str) -> Floats:
    rows = run.statistics[metric]
    return len(run) * run.score(metric) - (len(run) - 1) * METRICS[metric].formula(rows.sum(axis=0) - rows)


def _standard_errors(table: Floats) -> tuple[Floats, Floats]:
    """The possible standard errors of the table's mean, largest first, and the probability of each.

    A few seeds estimate their own variance poorly, so the test averages over its possible values. A point estimate with
    Satterthwaite's degrees of freedom has up to three times too many false positives.
    """
    from scipy.special import gammaincinv

    seeds, images = table.shape
    by_image = max(table.mean(axis=0).var(ddof=1) / images, _ROUNDING**4)
    if seeds == 1:
        return np.sqrt([by_image]), np.ones(1)
    rest = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    counted_by_image = (rest**2).sum() / ((seeds - 1) * (images - 1) * table.size)
    chi_squares = 2 * gammaincinv((seeds - 1) / 2, (_QUANTILES[1:] + _QUANTILES[:-1]) / 2)
    by_seed = table.mean(axis=1).var(ddof=1) / seeds * (seeds - 1) / chi_squares
    return np.sqrt(by_image + np.maximum(by_seed - counted_by_image, 0)), np.diff(_QUANTILES)
