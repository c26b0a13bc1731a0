"""`rsic.run`: spec, dataset, features, trials, evaluation, results."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rsic.errors import RsicError
from rsic.evaluation.repair import repairing
from rsic.evaluation.results import CombinedResults, Results
from rsic.evaluation.results_file import checked_results, to_json
from rsic.extras import need
from rsic.jobs import Executor
from rsic.metrics.external import ExternalMetrics
from rsic.pipeline.cluster import (
    has_cluster,
    is_ray_job,
    refuse_a_store_in_the_job,
)
from rsic.pipeline.resources import declared_workers, trial_request
from rsic.pipeline.session import RayWorkers, Session
from rsic.progress import OfDataset, Progress, TrialRows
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
from rsic.sweep.stages import Sweep, run_sweeps
from rsic.sweep.tracking import Tracker
from rsic.vision.inspection import Inspector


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
    need("ray")
    shown, specs = progress or Progress(), load_specs(spec, overrides)
    refuse_a_store_in_the_job(opened := open_run_store(store))
    declared_workers()  # refuses a bad RSIC_WORKERS before any work
    if len(specs) > 1:
        return to_json(_run_each(specs, opened, shown, fresh, verbose))
    return to_json(run_one(specs[""], opened, shown, fresh, verbose))


def _run_each(specs: dict[str, Spec], store: Store, shown: Progress, fresh: bool, verbose: bool) -> CombinedResults:
    first = next(iter(specs.values()))
    folder, table = RunFolder(store, first.name.rpartition(".")[0]), dict[str, TrialRows]()
    with Lease(store, folder.name, shown.note) as lease, Session(first.cpus, verbose) as session, ExitStack() as stack:
        lease.wait_until_free()
        runs = {
            name: stack.enter_context(_Run(spec, store, OfDataset(shown, name, table), fresh, session))
            for name, spec in specs.items()
        }
        store.check_writable()
        for name, each in runs.items():
            shown.stage(f"Checking the dataset {name}, for the run {each.spec.name}")
            repairing(store, shown.note, each.check, each.spec.name)
        lease.take()
        if "datasets" not in (repairing(store, shown.note, lambda _: checked_results(folder), folder.name) or {}):
            combine(folder, dict.fromkeys(specs), "running")

        def publish() -> CombinedResults:
            lease.check()
            combined = combine(folder, {name: each.results or each.cut_short for name, each in runs.items()})
            write_page(folder)
            _note_older_models(folder, shown)
            return combined

        try:
            _finish(list(runs.values()), session, shown)
        except BaseException:
            with suppress(RsicError):
                publish()
            raise
        return publish()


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
    with Session(spec.cpus, verbose) as session, _Run(spec, store, shown, fresh, session, fetches_again) as one:
        _finish([one], session, one.journal)
    assert one.results
    return one.results


class _Run(ExitStack):
    """The run of one dataset, with its lease and its log."""

    def __init__(
        self, spec: Spec, store: Store, shown: Progress, fresh: bool, session: Session, fetches_again: bool = True
    ) -> None:
        super().__init__()
        self.spec, self.store, self._fresh, self._session = spec, store, fresh, session
        self._fetches_again = fetches_again
        self.lease = self.enter_context(Lease(store, spec.name, shown.note))
        self.lease.wait_until_free()
        self.journal = self.enter_context(Journal(RunFolder(store, spec.name), shown, self.lease, is_ray_job()))
        workers = RayWorkers(session, spec, store, self.journal, self.lease)
        self._inspector = self.enter_context(Inspector(store, workers))
        self.plan: Plan | None = None
        self.results: Results | None = None
        self.cut_short: Results | None = None
        """What it stored when an error or Ctrl-C ended it."""

    def check(self, removed: str) -> None:
        """Refuse bad input before anything is downloaded."""
        if removed:
            self._inspector.forget()
        make_plan(self.spec, self.store, _Silent(), self._fresh, dry_run=True, inspector=self._inspector)

    def planned(self, removed: str) -> Plan:
        """A second plan, which fetches the backbone again, finds a fresh run's salt in its results."""
        if not self.plan or removed.startswith("backbones/"):
            if removed:
                self._inspector.forget()
            is_fresh = self._fresh and not self.plan
            again = is_fresh and self._fetches_again
            plan = make_plan(
                self.spec, self.store, self.journal, is_fresh, fetches_again=again, inspector=self._inspector
            )
            self._inspector.forget()
            self.lease.take()
            self.plan = _for_the_cluster(plan, self.journal, self._session)
        return self.plan


def _finish(runs: list[_Run], session: Session, progress: Progress) -> None:
    def attempt(removed: str) -> None:
        plans = {each: each.planned(removed) for each in runs if not each.results}
        while plans := {each: plan for each, plan in plans.items() if not each.results}:
            _sweep(_claimed(plans), session)

    repairing(runs[0].store, progress.note, attempt, *(each.spec.name for each in runs))


def _claimed(plans: dict[_Run, Plan]) -> dict[_Run, Sweep]:
    """The sweeps that share the cluster now. Only the first waits for other runs, so no two can wait for each other."""
    sweeps: dict[_Run, Sweep] = {}
    for each in plans:
        each.lease.claim([])  # after a repair, the first must not wait for the others' earlier claims
    for each, plan in plans.items():
        has_own_time = bool(plan.spec.budget and plan.spec.budget.minutes)
        if not sweeps or not (has_own_time or each.lease.claim(Sweep(plan).missing())):
            sweeps[each] = Sweep.claim(plan, each.lease, each.journal)
    return sweeps


def _sweep(sweeps: dict[_Run, Sweep], session: Session) -> None:
    first = next(iter(sweeps))
    spec = first.spec
    with ExternalMetrics(spec.meteor, spec.spice, first.store, first.journal.note, spec.bertscore) as external:
        publishers = {each: Publisher(sweep, external) for each, sweep in sweeps.items()}
        trackers: dict[_Run, Tracker] = {}
        try:
            with executor_for(list(sweeps.values()), session) as executor:
                for each, sweep in sweeps.items():
                    publishers[each].begin()
                    each.journal.follow(sweep)
                    trackers[each] = Tracker(sweep)
                run_sweeps(list(sweeps.values()), executor)
            if all(sweep.plan.workers.is_here for sweep in sweeps.values()):
                session.close()
            for each, sweep in sweeps.items():
                each.lease.check()
                results = publishers[each].publish()
                _report(sweep, results, publishers.pop(each).notes)
                each.results = results
                trackers.pop(each).end(results)
                each.close()
        except BaseException:
            session.close()
            for each, publisher in publishers.items():
                with suppress(RsicError), session.unused():  # the first error says more
                    each.lease.check()
                    if publisher.has_begun:
                        each.cut_short = publisher.publish(is_cut_short=True)
                        write_page(sweeps[each].folder)
                with suppress(RsicError):
                    _note_older_models(sweeps[each].folder, each.journal)
            for tracker in trackers.values():
                tracker.end(None)
            raise


def _report(sweep: Sweep, results: Results, notes: list[str]) -> None:
    for note in [*sweep.folder.models.notes(), *notes]:
        sweep.progress.note(note)
    if reason := store_examples(sweep, results):
        sweep.progress.note(f"the report has no examples: {reason}")
    write_page(sweep.folder)
    outcome = f"The run is {results.status}."
    if results.best:
        outcome += (
            f" Best: {results.labels(results.ranking[0].config)}, val CIDEr {results.ranking[0].score('val'):.3f}"
        )
    sweep.progress.log(outcome)


@contextmanager
def executor_for(sweeps: Sequence[Sweep], session: Session) -> Iterator[Executor]:
    """Ray is imported and started only if some job needs a worker."""
    plan, progress = sweeps[0].plan, sweeps[0].progress
    if not any(sweep.needs_workers() for sweep in sweeps):
        yield Executor(progress)
        return
    with session.connected(progress):
        from rsic.pipeline.executor import RayExecutor
        from rsic.pipeline.nodes import Nodes, shared_folders

        unread = [sweep.plan.images for sweep in sweeps if sweep.plan.lacks_features()]
        with shared_folders(plan.store, [(images.files, images.names[0]) for images in unread]) as shared:
            nodes = Nodes(plan.spec, progress, shared)
            nodes.capacity()  # it refuses a trial that can never fit
            nodes.wait_for_checks()
            yield RayExecutor(progress, nodes, session.is_local_ray)


def preview_plan(spec: Spec, store: Store, progress: Progress, fresh: bool) -> Plan:
    """The plan of a dry run. It does not join the cluster, so it knows only the declared workers."""
    plan = make_plan(spec, store, progress, fresh, dry_run=True)
    if not has_cluster():
        return plan
    return plan.on_other_machines(trial_request(spec, declared_workers() or []).gpus > 0)


def _for_the_cluster(plan: Plan, progress: Progress, session: Session) -> Plan:
    """The precision is part of a trial's key, so `auto` must know what the trials ask for before anything runs."""
    if "auto" not in plan.spec.listed("precision") or not has_cluster():
        return plan
    with session.connected():
        from rsic.pipeline.nodes import Nodes

        nodes = Nodes(plan.spec, progress, checks_nodes=False)
        if nodes.is_one_machine:
            return plan
        has_gpus = nodes.min_request.gpus > 0
    return plan.on_other_machines(has_gpus)
