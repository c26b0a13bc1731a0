"""`rsic.run`: spec, dataset, features, trials, evaluation, results."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from rsic.errors import RsicError
from rsic.evaluation.repair import repairing
from rsic.evaluation.results import CombinedResults, Results
from rsic.evaluation.results_file import checked_results, to_json
from rsic.jobs import Executor
from rsic.metrics.external import ExternalMetrics
from rsic.pipeline.cluster import (
    has_cluster,
    is_ray_job,
    outside_the_jobs_folder,
    ray_cluster,
    refuse_a_store_in_the_job,
)
from rsic.pipeline.resources import declared_workers, trial_request
from rsic.progress import Progress
from rsic.reporting.reports import write_page
from rsic.spec.loading import Overrides, SpecLike, load_specs
from rsic.spec.schema import Spec
from rsic.store import DEFAULT_STORE, Store, StrPath
from rsic.store.lease import Lease
from rsic.store.runs import RunFolder, open_run_store
from rsic.sweep.examples import store_examples
from rsic.sweep.journal import Journal
from rsic.sweep.multi_dataset import combine
from rsic.sweep.plan import Plan
from rsic.sweep.planning import make_plan
from rsic.sweep.publisher import Publisher
from rsic.sweep.stages import Sweep


def run(
    spec: SpecLike,
    store: StrPath = DEFAULT_STORE,
    overrides: Overrides = None,
    *,
    fresh: bool = False,
    verbose: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run a sweep, and return the contents of its `results.json`. What the store holds is not computed again.

    Bad input raises `InputError`. A failed trial raises nothing: the results' `status` is then "incomplete".
    """
    shown, specs = progress or Progress(), load_specs(spec, overrides)
    refuse_a_store_in_the_job(opened := open_run_store(store))
    declared_workers()  # refuses a bad RSIC_WORKERS before any work
    if len(specs) > 1:
        return to_json(_run_each(specs, opened, shown, fresh, verbose))
    return to_json(run_one(specs[""], opened, shown, fresh, verbose))


def _run_each(specs: dict[str, Spec], store: Store, shown: Progress, fresh: bool, verbose: bool) -> CombinedResults:
    folder = RunFolder(store, next(iter(specs.values())).name.rpartition(".")[0])
    parts: dict[str, Results | None] = dict.fromkeys(specs)
    with Lease(store, folder.name, shown.note) as lease:
        lease.wait_until_free()
        for name, spec in specs.items():
            shown.stage(f"Checking the dataset {name}")
            repairing(store, shown.note, partial(_check, spec, store, fresh), spec.name)
        store.check_writable()
        lease.take()
        if "datasets" not in (repairing(store, shown.note, lambda _: checked_results(folder), folder.name) or {}):
            combine(folder, parts, "running")

        def publish() -> CombinedResults:
            lease.check()
            combined = combine(folder, parts)
            write_page(folder)
            _note_older_models(folder, shown)
            return combined

        try:
            for number, (name, spec) in enumerate(specs.items(), 1):
                shown.stage(f"Dataset {number} of {len(specs)}: {name}, as the run {spec.name}")
                parts[name] = run_one(spec, store, shown, fresh, verbose)
        except BaseException:
            with suppress(RsicError):
                publish()
            raise
        return publish()


def _check(spec: Spec, store: Store, fresh: bool, _: str) -> None:
    make_plan(spec, store, _Silent(), fresh, dry_run=True)


def _note_older_models(folder: RunFolder, progress: Progress) -> None:
    for note in folder.models.notes():
        progress.note(note)


class _Silent(Progress):
    """Each dataset's own run shows its notes."""

    def note(self, text: str) -> None:
        pass


def run_one(
    spec: Spec, store: Store, shown: Progress, fresh: bool, verbose: bool, fetches_again: bool = True
) -> Results:
    """The run of one dataset. With `fetches_again`, a fresh run downloads its pretrained weights anew."""
    folder = RunFolder(store, spec.name)
    with ExitStack() as stack:
        lease = stack.enter_context(Lease(store, spec.name, shown.note))
        lease.wait_until_free()
        journal = stack.enter_context(Journal(folder, shown, lease, keeps_refusals=is_ray_job()))
        plans: list[Plan] = []

        def attempt(removed: str) -> Results:
            """A second plan, which fetches the backbone again, finds a fresh run's salt in its results."""
            if not plans or removed.startswith("backbones/"):
                is_fresh = fresh and not plans
                plan = make_plan(spec, store, journal, is_fresh, fetches_again=is_fresh and fetches_again)
                if not plans:
                    lease.take()
                plans.append(_for_the_cluster(plan, journal, verbose))
            return _sweep(Sweep.claim(plans[-1], lease, journal), lease, journal, verbose)

        return repairing(store, journal.note, attempt, spec.name)


def _sweep(sweep: Sweep, lease: Lease, journal: Journal, verbose: bool) -> Results:
    spec, folder = sweep.plan.spec, sweep.folder
    with ExternalMetrics(spec.meteor, spec.spice, folder.store, journal.note, spec.bertscore) as external:
        publisher = Publisher(sweep, external)
        try:
            with executor_for(sweep, verbose) as executor:
                publisher.begin()
                journal.follow(sweep)
                sweep.run(executor)
            lease.check()
            results = publisher.publish()
        except BaseException:
            with suppress(RsicError):  # the first error says more
                lease.check()
                if publisher.has_begun:
                    publisher.publish(is_cut_short=True)
                    write_page(folder)
            with suppress(RsicError):
                _note_older_models(folder, journal)
            raise
    for note in [*folder.models.notes(), *publisher.notes]:
        journal.note(note)
    if reason := store_examples(sweep, results):
        journal.note(f"the report has no examples: {reason}")
    write_page(folder)
    outcome = f"The run is {results.status}."
    if best := results.best:
        outcome += f" Best: {sweep.schedule.label(best.trial)}, val CIDEr {results.ranking[0].score('val'):.3f}"
    journal.log(outcome)
    return results


@contextmanager
def executor_for(sweep: Sweep, verbose: bool) -> Iterator[Executor]:
    """Ray is imported and started only if some job needs a worker."""
    if not sweep.needs_workers():
        yield Executor(sweep.progress)
        return
    sweep.progress.stage("Starting Ray")
    with outside_the_jobs_folder(), ray_cluster(sweep.plan.spec.cpus, verbose) as owns_ray:
        from rsic.pipeline.executor import RayExecutor
        from rsic.pipeline.nodes import Nodes, shared_folders

        with shared_folders(sweep.plan) as shared:
            nodes = Nodes(sweep.plan.spec, sweep.progress, shared)
            nodes.capacity()  # it refuses a trial that can never fit
            nodes.wait_for_checks()
            yield RayExecutor(sweep, nodes, owns_ray)


def preview_plan(spec: Spec, store: Store, progress: Progress, fresh: bool) -> Plan:
    """The plan of a dry run. It does not join the cluster, so it knows only the declared workers."""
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
        has_gpus = nodes.min_request.gpus > 0
    return plan.on_other_machines(has_gpus)
