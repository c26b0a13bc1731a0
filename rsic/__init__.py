"""Train, compare and benchmark image captioners for remote sensing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsic.errors import InputError, RsicError

if TYPE_CHECKING:
    from rsic.admin.doctor import doctor
    from rsic.admin.prune import prune
    from rsic.admin.upload import fetch, upload
    from rsic.evaluation.audit import audit
    from rsic.evaluation.evaluate import evaluate
    from rsic.evaluation.score import compare, score
    from rsic.inference.captioner import load
    from rsic.nightly.night import accept_night, check_nights, run_night
    from rsic.pipeline.run import run
    from rsic.reporting.reports import report
    from rsic.sweep.status import runs, status
    from rsic.sweep.train import train

__all__ = ["InputError", "RsicError", "audit", "compare", "evaluate", "load", "report", "run", "score", "train"]
__all__ += ["accept_night", "check_nights", "doctor", "fetch", "prune", "run_night", "runs", "status", "upload"]

# Imported on first use: torch and Ray take seconds.
_HOMES = {
    "audit": "rsic.evaluation.audit",
    "compare": "rsic.evaluation.score",
    "evaluate": "rsic.evaluation.evaluate",
    "load": "rsic.inference.captioner",
    "report": "rsic.reporting.reports",
    "run": "rsic.pipeline.run",
    "score": "rsic.evaluation.score",
    "train": "rsic.sweep.train",
    **dict.fromkeys(("accept_night", "check_nights", "run_night"), "rsic.nightly.night"),
    **dict.fromkeys(("runs", "status"), "rsic.sweep.status"),
    "doctor": "rsic.admin.doctor",
    "fetch": "rsic.admin.upload",
    "prune": "rsic.admin.prune",
    "upload": "rsic.admin.upload",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rsic' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
