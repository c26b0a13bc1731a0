"""Train, compare and benchmark image captioners for remote sensing. docs/api.md lists the public API."""

from importlib import import_module
from typing import TYPE_CHECKING

from rsic.errors import InputError as InputError
from rsic.errors import RsicError as RsicError

if TYPE_CHECKING:
    from rsic.admin.delete import delete as delete
    from rsic.admin.doctor import doctor as doctor
    from rsic.admin.prune import prune as prune
    from rsic.admin.upload import fetch as fetch
    from rsic.admin.upload import upload as upload
    from rsic.admin.verify import verify as verify
    from rsic.evaluation.audit import audit as audit
    from rsic.evaluation.compare import compare as compare
    from rsic.evaluation.evaluate import evaluate as evaluate
    from rsic.evaluation.score import score as score
    from rsic.inference.captioner import load as load
    from rsic.inference.export import export as export
    from rsic.nightly.run import accept_night as accept_night
    from rsic.nightly.run import check_nights as check_nights
    from rsic.nightly.run import run_night as run_night
    from rsic.pipeline.run import run as run
    from rsic.reporting.reports import report as report
    from rsic.sweep.status import runs as runs
    from rsic.sweep.status import status as status
    from rsic.sweep.train import train as train
else:
    # Each function is imported on first use, because torch and Ray take seconds to import.
    _FUNCTIONS = {
        "admin.delete": ["delete"],
        "admin.doctor": ["doctor"],
        "admin.prune": ["prune"],
        "admin.upload": ["fetch", "upload"],
        "admin.verify": ["verify"],
        "evaluation.audit": ["audit"],
        "evaluation.evaluate": ["evaluate"],
        "evaluation.compare": ["compare"],
        "evaluation.score": ["score"],
        "inference.captioner": ["load"],
        "inference.export": ["export"],
        "nightly.run": ["accept_night", "check_nights", "run_night"],
        "pipeline.run": ["run"],
        "reporting.reports": ["report"],
        "sweep.status": ["runs", "status"],
        "sweep.train": ["train"],
    }
    _MODULE_OF = {name: module for module, names in _FUNCTIONS.items() for name in names}
    __all__ = ["InputError", "RsicError", *_MODULE_OF]

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'rsic' has no attribute {name!r}")
        return getattr(import_module(f"rsic.{_MODULE_OF[name]}"), name)
