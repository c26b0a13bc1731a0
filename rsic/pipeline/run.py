"""A whole run: spec, dataset, features, trials, evaluation, results."""

import os
from collections.abc import Mapping
from typing import Any

from rsic.pipeline.cluster import ray_cluster
from rsic.spec_file import SpecLike, load_spec
from rsic.store import DEFAULT_STORE, open_store
from rsic.sweep.plan import make_plan
from rsic.sweep.progress import Progress
from rsic.sweep.schedule import Status
from rsic.sweep.state import RunState


def run(
    spec: SpecLike,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    fresh: bool = False,
    verbose: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run a sweep, and give the contents of its `results.json`. What the store holds is not computed again.

    Bad input raises `InputError`. A failed trial raises nothing: the results' `status` is then "incomplete".
    """
    progress = progress or Progress()
    state = RunState(make_plan(load_spec(spec, overrides), open_store(store), progress, fresh))
    if not state.has_work():
        progress.stage("Every trial is already stored")
        state.begin(progress)
        return state.publish()
    progress.stage("Starting Ray")
    with ray_cluster(state.plan.spec.cpus, verbose):
        return _compute(state, progress)


def _compute(state: RunState, progress: Progress) -> dict[str, Any]:
    # These import Ray, which a run with nothing to compute is spared.
    from rsic.pipeline.extraction import extract
    from rsic.pipeline.resources import cluster_resources
    from rsic.pipeline.scoring import evaluate_trials
    from rsic.pipeline.tuning import run_trials

    resources = cluster_resources(state.plan.spec)
    state.begin(progress)
    try:
        # The stages run one after another, so Data and Tune never compete for CPUs.
        with state.timing("features"):
            extract(state.plan, resources, progress)
        if state.schedule.having(Status.WAITING):
            progress.training(state.schedule, resources.parallel_trials)
            with state.timing("trials"):
                run_trials(state.plan, state.schedule, resources, progress)
        progress.stage("Scoring each trial's best epoch")
        with state.timing("evaluation"):
            evaluate_trials(state, resources)
    finally:
        results = state.publish()
    return results
