"""A caption file while it is read: what the user asked of it, and what its reader finds besides the images."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from rsic.data.dataset import UNSPLIT
from rsic.data.problems import Problems
from rsic.store import Store


@dataclass
class CaptionFile:
    files: Store
    name: str
    text: str = "tokens"
    """Which text of a Karpathy file is read. Other files have one."""
    columns: Mapping[str, list[str]] = field(default_factory=dict)
    split: str = UNSPLIT
    """Of the images that name none."""

    split_by: str | None = None
    """The column or field whose values keep images together."""
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)
    tokeniser: str = "ptb"
    is_karpathy: bool = False
    inside: dict[str, str] = field(default_factory=dict)
    """The hash of each image that the file itself holds."""

    @property
    def address(self) -> str:
        return self.files.address(self.name)
