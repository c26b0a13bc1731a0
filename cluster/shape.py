"""What the local cluster consists of."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    workers: int
    """With an autoscaler, the most."""
    cpus: int
    gpus: int
    port: int
    autoscaler: str
    idle_seconds: int
