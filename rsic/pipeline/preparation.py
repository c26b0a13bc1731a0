"""The stages that a sweep's trials share, besides extraction. Each is a Ray task on a whole node's cores."""

from collections.abc import Callable
from typing import Any

import ray

from rsic.pipeline.cluster import worker_errors
from rsic.pipeline.resources import Resources
from rsic.pipeline.worker import claim_device
from rsic.sweep.progress import Progress
from rsic.sweep.state import RunState
from rsic.training.adaptation import Adaptation
from rsic.training.lookup import Lookup


def adapt_backbones(state: RunState, resources: Resources, progress: Progress) -> None:
    for name, adaptation in state.plan.adaptations.items():
        while not adaptation.is_done():
            progress.stage(f"Adapting {name}: epoch {len(adaptation.history()) + 1}/{adaptation.epochs}")
            _call("adapting the backbone", _adapt, adaptation, resources)


def build_indexes(state: RunState, resources: Resources, progress: Progress) -> None:
    for lookup in state.plan.lookups():
        if not lookup.has_nearest(lookup.task.features):
            progress.stage(f"Finding each image's nearest training image by {lookup.task.config.vision}")
            _call("retrieval", _search, lookup, resources)


def _call(what: str, function: Callable[[Any, Resources], None], argument: object, resources: Resources) -> None:
    remote = ray.remote(num_cpus=resources.node_cpus, num_gpus=resources.extractor_gpus, max_calls=1)(function)
    with worker_errors(what, "--verbose shows the workers' logs."):
        ray.get(remote.remote(argument, resources))


def _adapt(adaptation: Adaptation, resources: Resources) -> None:
    device = claim_device(resources.node_cpus, bool(resources.extractor_gpus))
    from rsic.training.fine_tuning import adapt_one_epoch

    adapt_one_epoch(adaptation, device)


def _search(lookup: Lookup, resources: Resources) -> None:
    import faiss

    faiss.omp_set_num_threads(resources.node_cpus)
    lookup.nearest(lookup.task.features)
