"""Keeping the first stage's model where SCST lowers the validation score.

A trial chooses its epoch greedily, since decoding is no part of its key. A beam may order the two stages otherwise.
"""

from collections.abc import Iterable, Mapping

from rsic.metrics.cider import Cider
from rsic.sweep.captioning import Captions
from rsic.sweep.held_out import HeldOut
from rsic.training.task import Task


def fallen(held_out: HeldOut, tasks: Iterable[Task], captions: Mapping[str, Captions]) -> dict[str, str]:
    """For each SCST trial that is no better on validation, as this run decodes it, the key of its first stage."""
    pairs = {task.key: task.first_stage for task in tasks if task.key in captions and task.first_stage in captions}
    if not pairs:
        return {}
    cider = Cider(held_out.splits["val"].captions)

    def score(key: str) -> float:
        return cider.scores(list(map(held_out.tokeniser, captions[key]["val"]))).mean()

    return {key: first for key, first in pairs.items() if first and score(key) <= score(first)}
