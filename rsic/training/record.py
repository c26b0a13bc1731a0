"""What the store knows of a trial. `trial.json` is written last, so the files that it names are always whole."""

from dataclasses import dataclass, field
from typing import Any

from rsic.store import Store

FORMAT = 1


@dataclass(frozen=True)
class TrialRecord:
    key: str
    history: list[dict[str, float]] = field(default_factory=list)
    """For each epoch: `loss`, `val_cider` and `seconds`."""

    @classmethod
    def read(cls, store: Store, key: str) -> "TrialRecord":
        record = store.read_record(cls(key).file("trial.json"), FORMAT)
        return cls(key, record["history"] if record else [])

    def read_vocabulary(self, store: Store) -> list[str]:
        return (store.read_record(self.file("trial.json"), FORMAT) or {})["vocabulary"]

    def write(self, store: Store, about: dict[str, Any]) -> None:
        record = {"format": FORMAT, "best_epoch": self.best_epoch, "history": self.history, **about}
        store.write_json(self.file("trial.json"), record)

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def curve(self) -> list[float]:
        return [epoch["val_cider"] for epoch in self.history]

    @property
    def best_epoch(self) -> int:
        """The first epoch with the highest validation CIDEr, counted from 1; 0 before any."""
        curve = self.curve
        return curve.index(max(curve)) + 1 if curve else 0

    @property
    def best_file(self) -> str:
        return self.file(f"best-{self.best_epoch}.safetensors")

    @property
    def state_file(self) -> str:
        return self.file(f"state-{self.epochs}.safetensors")

    def file(self, name: str) -> str:
        return f"trials/{self.key}/{name}"
