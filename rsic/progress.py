"""What a run tells whoever watches it."""

import sys
from typing import TYPE_CHECKING

from rsic.errors import log_note
from rsic.vision.features import SHARD_IMAGES

if TYPE_CHECKING:
    from rsic.sweep.schedule import Schedule


def epoch_line(schedule: "Schedule", key: str) -> str:
    """A trial's last epoch, for a log."""
    config, record = schedule.tasks[key].config, schedule.records[key]
    last = record.history[-1] if record.history and key not in schedule.errors else None
    measure = "reward" if config.first_stage else "loss"
    trained = f", {measure} {last[measure]:.3f}" if last and config.is_trained else ""
    scores = f"{trained}, greedy val CIDEr {last['val_cider']:.3f}" if last else ""
    return f"{schedule.label(key)}: epoch {record.epochs}/{config.stage_epochs}{scores}, {schedule.status[key]}"


class Progress:
    """Sends notes to the `rsic` logger and ignores the rest. The command line overrides each method."""

    def note(self, text: str) -> None:
        """Something that was left out, changed or moved."""
        log_note(text)

    def stage(self, text: str) -> None:
        """A step begins."""

    def waiting(self, text: str | None) -> None:
        """The step cannot go on for want of a node; with None, it can again."""
        if text:
            self.note(text)

    def extracted(self, done: int, total: int) -> None:
        """`done` of `total` images have their features."""

    def training(self, schedule: "Schedule", at_once: int, cores: int) -> None:
        """The trials begin, each on this many cores."""

    def started(self, schedule: "Schedule") -> None:
        """A trial has got its worker."""

    def trained(self, schedule: "Schedule", key: str) -> None:
        """The trial `key` finished an epoch or failed."""


class Lines(Progress):
    """Prints each step and epoch to standard error."""

    def stage(self, text: str) -> None:
        print(text, file=sys.stderr)

    def extracted(self, done: int, total: int) -> None:
        if done == total or 10 * done // total > 10 * (done - SHARD_IMAGES) // total:
            self.stage(f"Extracting features: {done:,}/{total:,} images")

    def trained(self, schedule: "Schedule", key: str) -> None:
        self.stage(epoch_line(schedule, key))
