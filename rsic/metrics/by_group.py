"""Scores for each group of images that `group_by` names, such as a scene class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rsic.metrics.scores import Measurement, Scores, mean_scores
from rsic.metrics.significance import Intervals, intervals

FEWEST_RESAMPLED = 5
"""The bootstrap of fewer images, or groups of related images, would give an interval that is far too narrow."""


@dataclass
class GroupScores:
    group: str
    images: int
    scores: Scores
    intervals: Intervals

    def score(self, metric: str = "cider") -> float | None:
        value = self.scores.get(metric)
        return None if isinstance(value, str) else value


def scores_by_group(runs: Sequence[Measurement], categories: Sequence[str]) -> list[GroupScores]:
    """The means over the runs, with the lowest CIDEr first. CIDEr keeps the document frequencies of all the images."""
    rows = defaultdict(list)
    for row, category in enumerate(categories):
        rows[category].append(row)
    found = []
    for category, images in rows.items():
        parts = [run.of_images(images) for run in runs]
        bounds = intervals(parts) if len(parts[0].by_group()) >= FEWEST_RESAMPLED else {}
        scores = {metric: score for metric, score in mean_scores(parts).items() if isinstance(score, float)}
        found.append(GroupScores(category, len(images), dict(scores), {m: bounds.get(m) for m in scores}))
    return sorted(found, key=lambda each: (each.score() or 0, each.group))
