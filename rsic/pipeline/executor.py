"""The executor that runs jobs on Ray: sharded ones on Ray Data, trials on Ray Tune, and the others as tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any

import numpy as np
import ray.data

from rsic.device import Hardware
from rsic.errors import RsicError, describe, explain
from rsic.jobs import Arrays, Executor, Outcome, SerialJob, ShardedJob, attempt
from rsic.pipeline.cluster import cause_of, worker_errors
from rsic.pipeline.local_ray import end_helpers
from rsic.pipeline.nodes import Nodes, SharedFolders
from rsic.pipeline.ray_data import READER_CPUS, rows_of, through_pool
from rsic.pipeline.ray_tune import train_on_tune
from rsic.pipeline.resources import Request
from rsic.store import StoreError
from rsic.sweep.stages import Sweep

# Among several nodes, Ray uses up one retry every few seconds while it finds out that a node is gone.
SHARD_RETRIES = {"one node": 3, "several": 20}
_LOGS = "--verbose shows the workers' logs."


class RayExecutor(Executor):
    """Light jobs still run in this process."""

    def __init__(self, sweep: Sweep, nodes: Nodes, owns_ray: bool) -> None:
        super().__init__(sweep.progress)
        self._sweep, self._nodes, self._owns_ray = sweep, nodes, owns_ray

    def train(self, trials: object) -> None:
        if self._owns_ray:
            end_helpers()
        if self._sweep.has_heavy_trials():
            train_on_tune(self._sweep, self._nodes, lambda: self.train_here(self._sweep, only_light=True))
        else:
            super().train(self._sweep)

    def run_each(self, jobs: Mapping[str, SerialJob]) -> Iterator[tuple[str, Outcome]]:
        request, label = self._nodes.least, self._sweep.schedule.label
        # Ray ends a GPU task's worker after each call unless `max_calls` is 0.
        remote = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus, max_calls=0)(_on_worker)
        calls = {
            key: remote.options(name=f"captions of {label(key)}").remote(attempt, job, request, self._nodes.shared)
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
        """On a whole node's cores, since nothing else runs meanwhile."""
        request = self._nodes.capacity().one_process()
        remote = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus, max_calls=1)(_on_worker)
        with worker_errors(job.title, _LOGS):
            self._nodes.get(remote.remote(type(job).step, job, request, self._nodes.shared), request)

    def _map(self, job: ShardedJob, shards: Sequence[Sized]) -> Iterator[tuple[int, float, str]]:
        if job.is_light:
            yield from super()._map(job, shards)
            return
        has_failed = False
        while shards:
            self.progress.stage("Starting the workers, which load torch and the backbones")
            try:
                yield from self._through_ray_data(job, shards)
                return
            except ray.exceptions.RayError as error:
                if isinstance(cause := cause_of(error), RsicError):
                    raise cause from None
                # Machines come and go, so this fails only if a second start stores nothing either.
                before, shards = shards, job.shards()
                if (has_failed and len(shards) == len(before)) or not isinstance(cause, ray.exceptions.RayError):
                    raise RsicError(f"extraction failed: {describe(cause)}\n{_LOGS}") from error
                has_failed = True
                self.progress.note("extraction lost its workers, and starts again from the stored shards.")

    def _through_ray_data(self, job: ShardedJob, shards: Sequence[Sized]) -> Iterator[tuple[int, float, str]]:
        """Tasks read the shards, and a pool of actors computes and stores them."""
        nodes = self._nodes
        pool = nodes.capacity().pool(len(shards))
        inputs = rows_of([{"shard": number} for number in range(len(shards))]).map_batches(
            _read,  # type: ignore[arg-type]
            fn_args=(job, shards, nodes.shared),
            batch_size=None,
            compute=ray.data.TaskPoolStrategy(size=pool.readers),
            num_cpus=0.9 if pool.each.gpus else READER_CPUS,  # a GPU's actor leaves the cores to its readers
        )
        retries = SHARD_RETRIES["one node" if nodes.is_one_machine else "several"]
        rows = through_pool(inputs, pool, nodes, _ShardWorker, job, shards, nodes.shared, in_flight=2, retries=retries)
        return ((row["images"], row["seconds"], row["processor"]) for row in rows)


def _on_worker(call: Callable[[Any, Hardware], Any], job: SerialJob, granted: Request, shared: SharedFolders) -> Any:
    shared.check()
    return call(job, Hardware.granted(granted.cpus, granted.gpus > 0))


def _read(row: Arrays, job: ShardedJob, shards: Sequence[Sized], shared: SharedFolders) -> Arrays:
    """A shard is one row, so Ray cannot split it or mix it with another."""
    shared.check()
    (number,) = row["shard"]
    return {"shard": np.array([number]), **{name: array[None] for name, array in job.read(shards[number]).items()}}


class _ShardWorker:
    """Each actor stores its shards itself, so none wait in the driver, where they could be lost."""

    def __init__(self, job: ShardedJob, shards: Sequence[Sized], shared: SharedFolders, hardware: Hardware) -> None:
        self._job, self._shards, self._shared, self._hardware = job, shards, shared, hardware

    @cached_property
    def _work(self) -> Callable[[Any, Arrays], float]:
        """Built on the first call, whose error Ray passes on. After a constructor's, it starts actor after actor."""
        self._shared.check()
        return self._job.worker(self._hardware)

    def __call__(self, row: Arrays) -> dict[str, list[Any]]:
        shard = self._shards[int(row["shard"][0])]
        seconds = self._work(shard, {name: array[0] for name, array in row.items() if name != "shard"})
        return {"images": [len(shard)], "seconds": [seconds], "processor": [self._hardware.processor]}
