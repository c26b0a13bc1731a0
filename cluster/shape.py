"""What the local cluster consists of."""

from dataclasses import dataclass
from pathlib import Path

OBJECT_STORE_BYTES = 256 * 1024**2


@dataclass(frozen=True)
class Shape:
    workers: int
    """With an autoscaler, the most."""
    cpus: int
    gpus: int
    port: int
    autoscaler: str
    idle_seconds: int


def own_disk(home: Path) -> dict[str, str]:
    """A worker shares no cache, and downloads no weights: they must reach it through the store."""
    caches = {name: str(home / ".cache" / name) for name in ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME")}
    return {"HOME": str(home), "HF_HUB_OFFLINE": "1", **caches}
