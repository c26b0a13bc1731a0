"""The images that models are scored on, and the training split that they are set against."""

from dataclasses import dataclass, field

from rsic.data.tokeniser import Tokeniser
from rsic.store import Store
from rsic.training.split import Split


@dataclass(frozen=True)
class HeldOut:
    store: Store
    splits: dict[str, Split]
    """Validation, test or both."""
    tokeniser: Tokeniser
    features: dict[str, str]
    """For each backbone, the key of the pooled features that the rows of `splits` lie in."""
    train: Split
    train_features: dict[str, str]
    left_out: dict[str, int] = field(default_factory=dict)
    """How many images each split has lost, because the models were trained on them."""

    @property
    def rows(self) -> dict[str, list[int]]:
        return {name: split.rows for name, split in self.splits.items()}
