"""A trial's settings with everything that they refer to: all that a worker needs."""

from dataclasses import dataclass

from rsic.components import Component
from rsic.config import TrialConfig


@dataclass(frozen=True)
class Task:
    key: str
    config: TrialConfig
    model: Component
    loss: Component | None
    features: dict[str, str]
    """For each role, the key of the features that it trains on."""
    train: str
    """The key of the training split."""
    first_stage: str | None = None
    """The key of the trial that SCST starts from."""
