"""Train, compare and benchmark image captioners for remote sensing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsic.errors import InputError, RsicError

if TYPE_CHECKING:
    from rsic.auditing.report import audit
    from rsic.captioner import load
    from rsic.nightly.night import accept_night, check_nights, run_night
    from rsic.pipeline.doctor import doctor
    from rsic.pipeline.run import run
    from rsic.reporting.reports import report
    from rsic.scoring.operations import compare, score
    from rsic.sweep.reevaluation import evaluate
    from rsic.sweep.single import train
    from rsic.upkeep.pruning import prune
    from rsic.upkeep.runs import runs, status
    from rsic.upkeep.uploading import upload
    from rsic.upkeep.weights import fetch

__all__ = ["InputError", "RsicError", "audit", "compare", "evaluate", "load", "report", "run", "score", "train"]
__all__ += ["accept_night", "check_nights", "doctor", "fetch", "prune", "run_night", "runs", "status", "upload"]

# Imported on first use: torch and Ray take seconds.
_HOMES = {
    "audit": "rsic.auditing.report",
    "compare": "rsic.scoring.operations",
    "evaluate": "rsic.sweep.reevaluation",
    "load": "rsic.captioner",
    "report": "rsic.reporting.reports",
    "run": "rsic.pipeline.run",
    "score": "rsic.scoring.operations",
    "train": "rsic.sweep.single",
    **dict.fromkeys(("accept_night", "check_nights", "run_night"), "rsic.nightly.night"),
    **dict.fromkeys(("runs", "status"), "rsic.upkeep.runs"),
    "doctor": "rsic.pipeline.doctor",
    "fetch": "rsic.upkeep.weights",
    "prune": "rsic.upkeep.pruning",
    "upload": "rsic.upkeep.uploading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rsic' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
