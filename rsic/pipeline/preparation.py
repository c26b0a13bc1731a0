"""The stages that a sweep's trials share, besides extraction. Each is a Ray task on a whole node's cores."""

from collections.abc import Callable
from typing import Any

import ray

from rsic.device import claim_device
from rsic.pipeline.cluster import worker_errors
from rsic.pipeline.nodes import Nodes, SharedFolders
from rsic.pipeline.resources import Request
from rsic.progress import Progress
from rsic.retrieval.lookup import Lookup
from rsic.sweep.state import RunState
from rsic.training.fine_tuning import FineTuning


def adapt_backbones(state: RunState, nodes: Nodes, progress: Progress) -> None:
    for name, adaptation in state.plan.adaptations.items():
        while not adaptation.is_done():
            progress.stage(f"Adapting {name}: epoch {len(adaptation.history()) + 1}/{adaptation.epochs}")
            _call("adapting the backbone", _adapt, adaptation, nodes)


def build_indexes(state: RunState, nodes: Nodes, progress: Progress) -> None:
    for lookup in state.plan.lookups():
        if not lookup.has_nearest(lookup.task.features):
            progress.stage(f"Finding each image's nearest training image by {lookup.task.config.vision}")
            _call("retrieval", _search, lookup, nodes)


def _call(what: str, function: Callable[[Any, Request, SharedFolders], None], argument: object, nodes: Nodes) -> None:
    request = nodes.capacity().one_process()
    remote = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus, max_calls=1)(function)
    with worker_errors(what, "--verbose shows the workers' logs."):
        nodes.get(remote.remote(argument, request, nodes.shared), request)


def _adapt(adaptation: FineTuning, granted: Request, shared: SharedFolders) -> None:
    shared.check()
    device = claim_device(granted.cpus, bool(granted.gpus))
    from rsic.training.fine_tuning import fine_tune_epoch

    fine_tune_epoch(adaptation, device)


def _search(lookup: Lookup, granted: Request, shared: SharedFolders) -> None:
    shared.check()
    lookup.nearest(lookup.task.features, bool(granted.gpus))
