"""Captioning the held-out images as Ray tasks, each on the resources that its trial had."""

import ray

from rsic.errors import explain
from rsic.pipeline.cluster import cause_of
from rsic.pipeline.resources import Resources
from rsic.pipeline.worker import claim_device
from rsic.store import StoreError
from rsic.sweep.captioning import Captioning
from rsic.sweep.state import RunState


def caption_trials(state: RunState, resources: Resources) -> None:
    # Ray ends a GPU task's worker after each call unless told otherwise.
    remote = ray.remote(num_cpus=resources.trial_cpus, num_gpus=resources.trial_gpus, max_calls=0)(_caption)
    calls = {
        key: remote.options(name=f"captions of {state.schedule.label(key)}").remote(captioning, resources)
        for key, captioning in state.uncaptioned().items()
    }
    for key, call in calls.items():
        try:
            ray.get(call)
        except ray.exceptions.RayError as error:
            if isinstance(cause := cause_of(error), StoreError):
                raise cause from None
            state.schedule.fail(key, f"evaluation failed: {explain(cause)}")


def _caption(captioning: Captioning, resources: Resources) -> None:
    captioning.compute(claim_device(resources.trial_cpus, resources.trial_gpus > 0))
