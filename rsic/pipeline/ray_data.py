"""Ray Data: a pool of actors that each hold a backbone, and feature extraction on such a pool."""

import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import ray.data
from numpy.typing import NDArray

from rsic.device import claim_device
from rsic.errors import RsicError, describe
from rsic.pipeline.cluster import cause_of
from rsic.pipeline.nodes import Nodes, SharedFolders
from rsic.pipeline.resources import Pool
from rsic.progress import Progress
from rsic.store import Store
from rsic.sweep.plan import Plan
from rsic.sweep.state import RunState
from rsic.vision.extraction import read_weights
from rsic.vision.features import Features, read_pixels, shard_rows
from rsic.vision.rendering import Rendering

if TYPE_CHECKING:
    from rsic.vision.extractor import Extractor


# The part of a core that an actor leaves free, so that the tasks that read for it can always be placed.
READER_CPUS = 0.01

_POLL: ContextVar[Callable[[], None]] = ContextVar("poll")

# Among several nodes, Ray spends one every few seconds while it finds out that a node is gone.
SHARD_RETRIES = {"one node": 3, "several": 20}

Columns = dict[str, NDArray[Any]]


def rows_of(items: Sequence[dict[str, Any]]) -> ray.data.Dataset:
    """A block for each, and no output of Ray's own."""
    dataset = ray.data.from_items(list(items), override_num_blocks=len(items))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.target_max_block_size = None
    # Ray's own limit would end a long scene, or a wait for a node, after half an hour.
    dataset.context.execution_no_progress_timeout_s = -1
    dataset.context.custom_execution_callback_classes = [_Polling]  # type: ignore[list-item]
    return dataset


def through_pool(
    rows: ray.data.Dataset, pool: Pool, nodes: Nodes, actor: type, *arguments: Any, in_flight: int, retries: int
) -> Iterator[dict[str, Any]]:
    """What `actor(*arguments, threads, has_gpu)` gives for each row, as it comes."""
    # Ray offers no other way to name the actors, or to bound the tries of a row that kills every actor.
    warnings.filterwarnings("ignore", "`ray_remote_args_fn` is deprecated")
    names: list[str] = []

    def options() -> dict[str, Any]:
        names.append(f"rsic-pool-{uuid.uuid4().hex}")
        return {"max_task_retries": retries, "name": names[-1]}

    done = rows.map_batches(
        actor,
        fn_constructor_args=(*arguments, pool.each.cpus, bool(pool.each.gpus)),
        batch_size=1,
        # Of a fixed size: Ray Data would grow a pool only within the nodes that are there already.
        compute=ray.data.ActorPoolStrategy(size=pool.actors, max_tasks_in_flight_per_actor=in_flight),
        num_cpus=READER_CPUS if pool.each.gpus else pool.each.cpus - READER_CPUS,
        num_gpus=pool.each.gpus,
        ray_remote_args_fn=options,
    )
    # Before its loop begins, Ray Data starts helpers on the driver's node, and would wait for them for ever.
    nodes.wait_for_own_check()
    nodes.poll(pool.each)
    token = _POLL.set(partial(nodes.poll, pool.each))
    try:
        batch: Any
        for batch in done.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0):
            yield from batch.to_pylist()
    except Exception:
        # After a failure, Ray Data leaves its actors to the garbage collector, and the next pool would wait for room.
        for name in names:
            with suppress(ValueError):  # it has ended
                ray.kill(ray.get_actor(name))
        raise
    finally:
        _POLL.reset(token)


class _Polling:
    """A callback of Ray Data's loop. Ray builds it with no arguments, and sends the class to the workers."""

    def __init__(self) -> None:
        self._poll = _POLL.get()

    def on_execution_step(self, executor: object) -> None:
        self._poll()

    def _ignore(self, *_: object) -> None:
        pass

    before_execution_starts = after_execution_succeeds = after_execution_fails = _ignore


def extract(state: RunState, nodes: Nodes, progress: Progress) -> None:
    plan, total = state.plan, len(state.plan.images.names)
    for regions in plan.features.values():
        if regions.backbone.is_precomputed:  # no network runs, so the driver's threads read them
            for done in regions.extract_here():
                progress.extracted(done, total)
    wanted = list({features.key: features for features in plan.missing_features()}.values())
    failed_on = None
    while shards := sorted({shard for features in wanted for shard in features.missing_shards()}):
        done = total - sum(len(shard_rows(shard, total)) for shard in shards)
        progress.stage("Starting the workers, which load torch and the backbones")
        progress.extracted(done, total)
        try:
            for row in _pipeline(plan, wanted, shards, nodes):
                done += row["images"]
                state.work.extracted_images += row["images"]
                state.work.extraction_seconds += row["seconds"]
                state.work.ran_on(row["processor"])
                progress.extracted(done, total)
            break
        except ray.exceptions.RayError as error:
            cause = cause_of(error)
            if isinstance(cause, RsicError):
                raise cause from None
            # Machines come and go, so it ends only if a second start stores nothing either.
            if shards == failed_on or not isinstance(cause, ray.exceptions.RayError):
                raise RsicError(f"extraction failed: {describe(cause)}\n--verbose shows the workers' logs.") from error
            failed_on = shards
            progress.note("extraction lost its workers, and starts again from the stored shards.")
    for features in wanted:
        features.join_shards(plan.images.digests)


def _pipeline(plan: Plan, wanted: list[Features], shards: list[int], nodes: Nodes) -> Iterator[dict[str, Any]]:
    total, pool = len(plan.images.names), nodes.capacity().pool(len(shards))
    items = [
        {"shard": shard, "files": [plan.images.names[row] for row in shard_rows(shard, total)]} for shard in shards
    ]
    sides = {features.backbone.side for features in wanted}
    pixels = rows_of(items).map_batches(
        _read,  # type: ignore[arg-type]
        fn_args=(plan.images.files, sides, plan.images.rendering, nodes.shared),
        batch_size=None,
        compute=ray.data.TaskPoolStrategy(size=pool.readers),
        num_cpus=0.9 if pool.each.gpus else READER_CPUS,  # a GPU's actor leaves the cores to its readers
    )
    retries = SHARD_RETRIES["one node" if nodes.is_one_machine else "several"]
    return through_pool(pixels, pool, nodes, _Backbones, wanted, nodes.shared, in_flight=2, retries=retries)


def _read(shard: Columns, files: Store, sides: set[int], rendering: Rendering, shared: SharedFolders) -> Columns:
    shared.check()
    (number,), (names,) = shard["shard"], shard["files"]
    pixels = read_pixels(files, list(names), sides, rendering)
    # A shard is one row, so Ray cannot split it or mix it with another.
    return {"shard": np.array([number]), **{str(side): pixels[side][None] for side in sides}}


class _Backbones:
    """Each stores its shards itself, so none wait in the driver to be lost."""

    def __init__(self, wanted: list[Features], shared: SharedFolders, threads: int, has_gpu: bool) -> None:
        self._wanted, self._shared, self._threads, self._has_gpu = wanted, shared, threads, has_gpu

    @cached_property
    def _extractors(self) -> list[tuple["Extractor", list[Features]]]:
        """Built on the first call, whose error Ray passes on. A constructor's makes it start actor after actor."""
        self._shared.check()
        device = claim_device(self._threads, self._has_gpu)
        from rsic.device import processor_name
        from rsic.vision.extractor import Extractor

        self._processor = processor_name(device)
        by_backbone: dict[str, list[Features]] = {}
        for features in self._wanted:
            by_backbone.setdefault(repr(features.backbone), []).append(features)
        extractors = []
        for group in by_backbone.values():
            backbone, kinds = group[0].backbone, [features.kind for features in group]
            extractors.append((Extractor(backbone, read_weights(group[0].store, backbone), kinds, device), group))
        return extractors

    def __call__(self, columns: Columns) -> dict[str, list[Any]]:
        seconds = 0.0
        for extractor, group in self._extractors:
            started = time.perf_counter()
            found = extractor(pixels := columns[str(group[0].backbone.side)][0])
            seconds += time.perf_counter() - started
            for features in group:
                features.write_shard(int(columns["shard"][0]), found[features.kind])
        return {"images": [len(pixels)], "seconds": [seconds], "processor": [self._processor]}
