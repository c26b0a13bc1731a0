"""Putting a spec's weights in the store ahead of a run."""

import os
from collections.abc import Mapping
from typing import Any

from rsic.spec_file import SpecLike, load_specs
from rsic.store import DEFAULT_STORE
from rsic.sweep.feature_plan import obtain_backbones, request_backbones
from rsic.sweep.progress import Progress
from rsic.sweep.run_folder import open_run_store


def fetch(
    spec: SpecLike,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    progress: Progress | None = None,
) -> dict[str, str]:
    """Give the address of each backbone's weights. A run in this store then needs no internet."""
    checked, opened = next(iter(load_specs(spec, overrides).values())), open_run_store(store)
    requests = request_backbones(checked, checked.trials())
    opened.check_writable()
    backbones = obtain_backbones(checked, requests, opened, progress or Progress(), dry_run=False)
    return {name: opened.address(backbone.weights_file) for name, backbone in backbones.items()}
