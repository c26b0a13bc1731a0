"""What a run tells whoever watches it."""

from typing import TYPE_CHECKING

from rsic.errors import log_note

if TYPE_CHECKING:
    from rsic.sweep.schedule import Schedule


class Progress:
    """Sends notes to the `rsic` logger and ignores the rest. The command line overrides each method."""

    def note(self, text: str) -> None:
        """Something that was left out, changed or moved."""
        log_note(text)

    def stage(self, text: str) -> None:
        """A step begins."""

    def extracted(self, done: int, total: int) -> None:
        """`done` of `total` images have their features."""

    def training(self, schedule: "Schedule", at_once: int) -> None:
        """The trials begin."""

    def trained(self, schedule: "Schedule", key: str) -> None:
        """The trial `key` finished an epoch or failed."""
