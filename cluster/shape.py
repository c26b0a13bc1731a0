"""The size and options of the local cluster."""

from dataclasses import dataclass
from pathlib import Path

OBJECT_STORE_BYTES = 256 * 1024**2


@dataclass(frozen=True)
class Shape:
    workers: int = 2
    """With an autoscaler, this is the maximum."""
    cpus: int = 1
    gpus: int = 0
    port: int = 8265
    autoscaler: str = "none"
    idle_seconds: int = 60


def own_disk(home: Path) -> dict[str, str]:
    """A worker shares no cache and downloads no weights, so it must read them from the store."""
    caches = {name: str(home / ".cache" / name) for name in ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME")}
    return {"HOME": str(home), "HF_HUB_OFFLINE": "1", **caches}
