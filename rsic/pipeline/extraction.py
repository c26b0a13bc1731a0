"""Features on Ray Data: tasks read and resize a shard of images, and a pool of actors runs every backbone on it."""

import time
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import ray.data
from numpy.typing import NDArray

from rsic.errors import RsicError, describe
from rsic.pipeline.cluster import cause_of
from rsic.pipeline.nodes import Nodes
from rsic.pipeline.pools import READER_CPUS, rows_of, through_pool
from rsic.pipeline.shared_folders import SharedFolders
from rsic.pipeline.worker import claim_device
from rsic.store import Store
from rsic.sweep.plan import Plan
from rsic.sweep.progress import Progress
from rsic.sweep.state import RunState
from rsic.vision.feature_set import read_weights
from rsic.vision.features import Features, read_pixels, shard_rows
from rsic.vision.rendering import Rendering

if TYPE_CHECKING:
    from rsic.vision.extractor import Extractor

# Among several nodes, Ray spends one every few seconds while it finds out that a node is gone.
SHARD_RETRIES = {"one node": 3, "several": 20}

Columns = dict[str, NDArray[Any]]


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
