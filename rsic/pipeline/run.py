"""A whole run: spec, dataset, features, trials, evaluation, results."""

import os
from collections.abc import Mapping
from typing import Any

from rsic.metrics.java_metrics import JavaMetrics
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
    plan = state.plan
    with JavaMetrics(plan.spec.meteor, plan.spec.spice, plan.store, progress.note) as java:
        try:
            if state.needs_workers():
                progress.stage("Starting Ray")
                with ray_cluster(plan.spec.cpus, verbose):
                    _compute(state, progress, java)
                progress.stage("Scoring the captions and the baselines")
            else:
                if not state.has_work():
                    progress.stage("Every trial is already stored")
                state.begin(progress, java)
                state.fit_here(progress)
            results = state.publish(java)
            for note in state.notes:
                progress.note(note)
            return results
        except BaseException:
            if state.has_begun:
                state.publish(java, is_cut_short=True)
            raise


def _compute(state: RunState, progress: Progress, java: JavaMetrics) -> None:
    # These import Ray, which a run with nothing to compute is spared.
    from rsic.pipeline.captioning import caption_trials
    from rsic.pipeline.extraction import extract
    from rsic.pipeline.preparation import adapt_backbones, build_indexes
    from rsic.pipeline.resources import cluster_resources
    from rsic.pipeline.tuning import run_trials

    resources = cluster_resources(state.plan.spec)
    state.begin(progress, java)
    # The stages run one after another, so Data and Tune never compete for CPUs.
    with state.timing("features"):
        adapt_backbones(state, resources, progress)
        extract(state.plan, resources, progress)
        build_indexes(state, resources, progress)
    state.fit_here(progress)
    if state.schedule.having(Status.WAITING):
        progress.training(state.schedule, resources.parallel_trials)
        with state.timing("trials"):
            run_trials(state.plan, state.schedule, resources, progress)
    progress.stage("Captioning with each trial's best epoch")
    with state.timing("evaluation"):
        caption_trials(state, resources)
