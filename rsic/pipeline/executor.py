"""The executor that runs jobs on Ray: sharded jobs on Ray Data, trials on Ray Tune, and other jobs as tasks."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import ray

from rsic.device import Hardware
from rsic.errors import RsicError, describe, explain
from rsic.jobs import Arrays, Executor, Outcome, SerialJob, ShardedJob, Work, attempt
from rsic.pipeline.cluster import cause_of, worker_errors
from rsic.pipeline.local_ray import kill_ray_data_actors
from rsic.pipeline.nodes import THREAD_NAME, Cancelled, Nodes, SharedFolders, checked_call
from rsic.pipeline.ray_data import map_on_actors
from rsic.pipeline.session import LOGS
from rsic.progress import Progress
from rsic.store import StoreError
from rsic.sweep.stages import Sweep

# On a cluster, Ray uses up one retry every few seconds until it detects that a node is gone.
SHARD_RETRIES = {"one node": 3, "several": 20}
_WAIT_SECONDS = 0.2


class RayExecutor(Executor):
    """Light jobs still run in this process."""

    def __init__(self, progress: Progress, nodes: Nodes, is_local_ray: bool) -> None:
        super().__init__(progress)
        self._nodes, self._is_local_ray = nodes, is_local_ray
        self._overlaps = nodes.capacity().has_room_for_two_stages
        self._one_extraction = threading.Lock()  # each asks for the whole cluster

    def side_by_side(self, calls: Sequence[Callable[[], None]]) -> None:
        if not self._overlaps:
            return super().side_by_side(calls)
        with self._in_threads(calls) as futures:
            for future in as_completed(futures):
                future.result()

    def extract_and_train(self, sweeps: Sequence[Sweep]) -> None:
        """The sweeps share the cluster. Tune ends whenever no trial can start, which frees its actors' cores."""
        extractions = [partial(sweep.extract, self) for sweep in sweeps]
        if not self._overlaps:
            self.side_by_side(extractions)
            if self._is_local_ray:
                kill_ray_data_actors()
        with self._in_threads(extractions if self._overlaps else []) as futures:

            def is_extracting() -> bool:
                """Raises an extraction's error, but not the `Cancelled` that it has caused in another."""
                ended = [future for future in futures if future.done()]
                for future in ended:
                    with suppress(Cancelled):
                        future.result()
                return len(ended) < len(futures)

            while is_extracting() or any(sweep.can_start() for sweep in sweeps):
                if any(sweep.can_start() for sweep in sweeps):
                    self._train(sweeps, is_extracting)
                else:
                    time.sleep(_WAIT_SECONDS)

    def _train(self, sweeps: Sequence[Sweep], check: Callable[[], object]) -> None:
        from rsic.pipeline.ray_tune import train_on_tune  # the workers of this file's tasks do not need Tune

        for sweep in sweeps:
            if sweep.can_start() and not sweep.has_heavy_trials():
                self.train(sweep)
        if any(sweep.can_start() for sweep in sweeps if sweep.has_heavy_trials()):
            heavy = [sweep for sweep in sweeps if sweep.has_heavy_trials()]
            with ExitStack() as clocks:
                for sweep in heavy:
                    clocks.enter_context(sweep.training(1 / len(heavy)))
                train_on_tune(heavy, self._nodes, self._is_local_ray, partial(self.train_here, only_light=True), check)

    @contextmanager
    def _in_threads(self, calls: Sequence[Callable[[], None]]) -> Iterator[list[Future[None]]]:
        with ThreadPoolExecutor(max(len(calls), 1), THREAD_NAME) as pool:
            try:
                yield [pool.submit(call) for call in calls]
            except BaseException:
                self._nodes.is_cancelled = True
                raise

    def run_each(
        self, jobs: Mapping[str, SerialJob], label: Callable[[str], str] = str
    ) -> Iterator[tuple[str, Outcome]]:
        request = self._nodes.min_request
        # Ray stops a GPU task's worker after each call unless `max_calls` is 0.
        remote = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus, max_calls=0)(checked_call)
        hardware = request.hardware
        calls = {
            key: remote.options(name=f"captions of {label(key)}").remote(self._nodes.shared, attempt, job, hardware)
            for key, job in jobs.items()
            if not job.is_light
        }
        yield from super().run_each({key: job for key, job in jobs.items() if job.is_light})
        for key, call in calls.items():
            try:
                yield key, self._nodes.get(call, request)
            except ray.exceptions.RayError as error:
                if isinstance(cause := cause_of(error), StoreError):
                    raise cause from None
                yield key, Outcome(error=explain(cause))

    def _run_step(self, job: SerialJob) -> None:
        """The step gets all cores of a node, or a whole GPU."""
        request = self._nodes.capacity().one_process()
        with worker_errors(job.title, LOGS):
            self._nodes.call(request, job.step, request.hardware, max_calls=1)

    def _run_shards(self, job: ShardedJob, work: Work, progress: Progress) -> None:
        with self._one_extraction:
            super()._run_shards(job, work, progress)

    def _map(self, job: ShardedJob, shards: Sequence[Sized], progress: Progress) -> Iterator[tuple[int, float, str]]:
        if job.is_light:
            yield from super()._map(job, shards, progress)
            return
        has_failed = False
        while shards:
            progress.stage("Starting the workers, which load torch and the backbones")
            try:
                yield from self._through_ray_data(job, shards)
                return
            except ray.exceptions.RayError as error:
                if isinstance(cause := cause_of(error), RsicError):
                    raise cause from None
                # Nodes can be lost at any time, so extraction fails only when a restart stores no new shard.
                before, shards = shards, job.shards()
                if (has_failed and len(shards) == len(before)) or not isinstance(cause, ray.exceptions.RayError):
                    raise RsicError(f"feature extraction failed: {describe(cause)}\n{LOGS}") from error
                has_failed = True
                progress.note("feature extraction lost its workers. It resumes from the stored shards.")

    def _through_ray_data(self, job: ShardedJob, shards: Sequence[Sized]) -> Iterator[tuple[int, float, str]]:
        nodes = self._nodes
        retries = SHARD_RETRIES["one node" if nodes.is_one_machine else "several"]
        rows = map_on_actors(
            nodes, len(shards), _ShardWorker, job, shards, nodes.shared, read=_read, in_flight=2, retries=retries
        )
        return ((row["images"], row["seconds"], row["processor"]) for row in rows)


def _read(row: Arrays, job: ShardedJob, shards: Sequence[Sized], shared: SharedFolders) -> Arrays:
    """A shard is one row, so Ray cannot split it or mix it with another."""
    shared.check()
    (number,) = row["item"]
    return {"item": np.array([number]), **{name: array[None] for name, array in job.read(shards[number]).items()}}


class _ShardWorker:
    """Each actor stores its shards itself, so no shard waits in the driver, where it could be lost."""

    def __init__(self, job: ShardedJob, shards: Sequence[Sized], shared: SharedFolders, hardware: Hardware) -> None:
        self._job, self._shards, self._shared, self._hardware = job, shards, shared, hardware

    @cached_property
    def _work(self) -> Callable[[Any, Arrays], float]:
        """Built on the first call. Ray reports a call's error, but restarts the actor after a constructor's error."""
        self._shared.check()
        return self._job.worker(self._hardware)

    def __call__(self, row: Arrays) -> dict[str, list[Any]]:
        shard = self._shards[int(row["item"][0])]
        seconds = self._work(shard, {name: array[0] for name, array in row.items() if name != "item"})
        return {"images": [len(shard)], "seconds": [seconds], "processor": [self._hardware.processor]}
