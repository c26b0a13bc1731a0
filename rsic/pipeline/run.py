"""A whole run: spec, dataset, features, trials, evaluation, results."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rsic.errors import RsicError
from rsic.metrics.java_metrics import JavaMetrics
from rsic.pipeline.cluster import (
    has_cluster,
    is_ray_job,
    outside_the_jobs_folder,
    ray_cluster,
    refuse_a_store_in_the_job,
)
from rsic.pipeline.local_ray import end_helpers
from rsic.pipeline.resources import declared_workers, trial_request
from rsic.progress import Progress
from rsic.reporting.reports import write_page
from rsic.spec.loading import SpecLike, load_specs
from rsic.spec.schema import Spec
from rsic.store import DEFAULT_STORE, Store
from rsic.store.lease import Lease
from rsic.store.runs import RunFolder, open_run_store
from rsic.sweep.datasets import join
from rsic.sweep.examples import store_examples
from rsic.sweep.journal import Journal
from rsic.sweep.plan import Plan, make_plan
from rsic.sweep.schedule import Status
from rsic.sweep.state import RunState, claim_work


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
    shown, specs = progress or Progress(), load_specs(spec, overrides)
    refuse_a_store_in_the_job(opened := open_run_store(store))
    declared_workers()  # a mistake in it shows before any work
    if len(specs) > 1:
        return _run_each(specs, opened, shown, fresh, verbose)
    return _run(specs[""], opened, shown, fresh, verbose)


def _run_each(specs: dict[str, Spec], store: Store, shown: Progress, fresh: bool, verbose: bool) -> dict[str, Any]:
    """One dataset after another, once all are checked."""
    folder = RunFolder(store, next(iter(specs.values())).name.rpartition(".")[0])
    parts: dict[str, dict[str, Any] | None] = dict.fromkeys(specs)
    with Lease(store, folder.name, shown.note) as lease:
        lease.wait_until_free()
        for name, spec in specs.items():
            shown.stage(f"Checking the dataset {name}")
            make_plan(spec, store, _Unheard(), fresh, dry_run=True)
        store.check_writable()
        lease.take()
        if "datasets" not in (folder.read_results() or {}):
            join(folder, parts, "running")
        try:
            for number, (name, spec) in enumerate(specs.items(), 1):
                shown.stage(f"Dataset {number} of {len(specs)}: {name}, as the run {spec.name}")
                parts[name] = _run(spec, store, shown, fresh, verbose)
        except BaseException:
            with suppress(RsicError):
                lease.check()
                join(folder, parts)
                write_page(folder)
                _tell_origins(folder, shown)
            raise
        lease.check()
        joined = join(folder, parts)
        write_page(folder)
        _tell_origins(folder, shown)
        return joined


def _tell_origins(folder: RunFolder, progress: Progress) -> None:
    for note in folder.models.notes():
        progress.note(note)


class _Unheard(Progress):
    """Each dataset's own run tells its notes."""

    def note(self, text: str) -> None:
        pass


def _run(checked: Spec, opened: Store, shown: Progress, fresh: bool, verbose: bool) -> dict[str, Any]:
    with Lease(opened, checked.name, shown.note) as lease:
        lease.wait_until_free()
        with Journal(RunFolder(opened, checked.name), shown, lease, keeps_refusals=is_ray_job()) as journal:
            plan = make_plan(checked, opened, journal, fresh)
            lease.take()
            plan = _for_the_cluster(plan, journal, verbose)
            claim_work(plan, lease, journal)
            state = RunState(plan)
            with JavaMetrics(checked.meteor, checked.spice, opened, journal.note) as java:
                try:
                    _work(state, journal, java, verbose)
                    lease.check()
                    results = state.publish(java)
                except BaseException:
                    with suppress(RsicError):  # the first error says more
                        lease.check()
                        if state.has_begun:
                            state.publish(java, is_cut_short=True)
                            write_page(state.folder)
                    with suppress(RsicError):
                        _tell_origins(state.folder, journal)
                    raise
            _tell_origins(state.folder, journal)
            for note in state.notes:
                journal.note(note)
            if reason := store_examples(state, results):
                journal.note(f"the report has no examples: {reason}")
            write_page(state.folder)
            journal.log(_outcome(state, results))
            return results


def preview_plan(spec: Spec, store: Store, progress: Progress, fresh: bool) -> Plan:
    """Without joining the cluster, so only what it declares is known of it."""
    plan = make_plan(spec, store, progress, fresh, dry_run=True)
    if not has_cluster():
        return plan
    return plan.on_other_machines(trial_request(spec, declared_workers() or []).gpus > 0)


def _for_the_cluster(plan: Plan, progress: Progress, verbose: bool) -> Plan:
    """The precision is part of a trial's key, so `auto` must know what the trials ask for before anything runs."""
    if "auto" not in plan.spec.precision or not has_cluster():
        return plan
    with outside_the_jobs_folder(), ray_cluster(None, verbose):
        from rsic.pipeline.nodes import Nodes

        nodes = Nodes(plan.spec, progress, checks_nodes=False)
        if nodes.is_one_machine:
            return plan
        has_gpus = nodes.least.gpus > 0
    return plan.on_other_machines(has_gpus)


def _work(state: RunState, journal: Journal, java: JavaMetrics, verbose: bool) -> None:
    if not state.needs_workers():
        if not state.has_work():
            journal.stage("Every trial is already stored")
        _begin(state, journal, java)
        _fit(state, journal)
        return

    journal.stage("Starting Ray")
    with outside_the_jobs_folder(), ray_cluster(state.plan.spec.cpus, verbose) as is_ours:
        # These import Ray, which a run with nothing to compute is spared.
        from rsic.pipeline.captioning import caption_trials
        from rsic.pipeline.nodes import Nodes, shared_folders
        from rsic.pipeline.preparation import adapt_backbones, build_indexes
        from rsic.pipeline.ray_data import extract
        from rsic.pipeline.ray_tune import run_trials

        with shared_folders(state.plan) as shared:
            nodes = Nodes(state.plan.spec, journal, shared)
            nodes.capacity()  # it refuses a trial that can never fit
            nodes.wait_for_checks()
            _begin(state, journal, java)
            # The stages run one after another, so Data and Tune never compete for CPUs.
            with state.timing("features"):
                adapt_backbones(state, nodes, journal)
                extract(state, nodes, journal)
                build_indexes(state, nodes, journal)
            if is_ours:
                end_helpers()
            _fit(state, journal)
            if state.schedule.having(Status.WAITING) or state.search.is_open():
                with state.timing("trials"):
                    run_trials(state, nodes, journal)
            journal.stage("Captioning with each trial's best epoch")
            with state.timing("evaluation"):
                caption_trials(state, nodes)
    journal.stage("Scoring the captions and the baselines")


def _begin(state: RunState, journal: Journal, java: JavaMetrics) -> None:
    state.begin(journal, java)
    journal.follow(state)


def _fit(state: RunState, journal: Journal) -> None:
    state.fit_here(journal)
    if state.search.is_open():
        from rsic.sweep.search import draw

        journal.stage(state.search.summary())
        while state.search.is_open() and not any(task.config.is_trained for task in state.plan.tasks):
            with state.timing("trials"):
                draw(state, journal)


def _outcome(state: RunState, results: dict[str, Any]) -> str:
    if not results["best"]:
        return f"The run is {results['status']}."
    best = state.schedule.label(results["best"]["trial"])
    return f"The run is {results['status']}. Best: {best}, val CIDEr {results['ranking'][0]['val']['cider']:.3f}"
