"""The rule of asynchronous successive halving (ASHA), on validation curves alone.

Ray's own scheduler keeps its rungs in memory. This one reads curves, so stored trials count without being replayed.
"""

import math
import statistics
from collections.abc import Iterable, Sequence

# A tenth of the epochs, but five at least, since the first few tell little; and 40% of a short trial at most.
GRACE_SHARE, LEAST_GRACE, MOST_GRACE_SHARE = 0.1, 5, 0.4


def rungs(epochs: int, grace_epochs: int | None) -> list[int]:
    """The epochs after which a trial is judged: the grace period and its doublings, short of the last epoch."""
    grace = grace_epochs or math.ceil(min(max(GRACE_SHARE * epochs, LEAST_GRACE), MOST_GRACE_SHARE * epochs))
    return [rung for doublings in range(epochs.bit_length()) if (rung := grace << doublings) < epochs]


def standings(rivals: Iterable[Sequence[float]], epoch: int) -> list[float]:
    """The best score so far, at `epoch`, of each rival that has come that far. One epoch's score is too noisy."""
    return [max(curve[:epoch]) for curve in rivals if len(curve) >= epoch]


def is_behind(curve: Sequence[float], rivals: Iterable[Sequence[float]]) -> bool:
    scores = standings(rivals, len(curve))
    return bool(scores) and max(curve) < statistics.median(scores)
