"""Captioning the held-out images as Ray tasks, for the trials that did not do it as they ended."""

import ray

from rsic.device import claim_device
from rsic.errors import explain
from rsic.evaluation.captioning import Captioning
from rsic.pipeline.cluster import cause_of
from rsic.pipeline.nodes import Nodes, SharedFolders
from rsic.pipeline.resources import Request
from rsic.store import StoreError
from rsic.sweep.state import RunState


def caption_trials(state: RunState, nodes: Nodes) -> None:
    request = nodes.least
    # Ray ends a GPU task's worker after each call unless told otherwise.
    remote = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus, max_calls=0)(_caption)
    calls = {
        key: remote.options(name=f"captions of {state.schedule.label(key)}").remote(captioning, request, nodes.shared)
        for key, captioning in state.uncaptioned().items()
    }
    for key, call in calls.items():
        try:
            nodes.get(call, request)
        except ray.exceptions.RayError as error:
            if isinstance(cause := cause_of(error), StoreError):
                raise cause from None
            state.schedule.fail(key, f"evaluation failed: {explain(cause)}")


def _caption(captioning: Captioning, granted: Request, shared: SharedFolders) -> None:
    shared.check()
    captioning.compute(claim_device(granted.cpus, granted.gpus > 0))
