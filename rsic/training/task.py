"""A trial's settings with everything that they refer to: all that a worker needs."""

from dataclasses import dataclass

from rsic.components import Component
from rsic.spec import TrialConfig


@dataclass(frozen=True)
class Task:
    key: str
    config: TrialConfig
    model: Component
    loss: Component
    features_key: str
