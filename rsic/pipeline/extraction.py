"""Features on Ray Data: tasks read and resize a shard of images, and a pool of actors runs every backbone on it."""

import warnings
from typing import Any

import numpy as np
import ray.data
from numpy.typing import NDArray

from rsic.errors import RsicError, describe
from rsic.pipeline.resources import Resources
from rsic.pipeline.worker import claim_device
from rsic.store import Store
from rsic.sweep.plan import Plan
from rsic.sweep.progress import Progress
from rsic.vision.feature_set import read_weights
from rsic.vision.features import SHARD_IMAGES, Features, read_pixels, shard_rows

Columns = dict[str, NDArray[Any]]


def extract(plan: Plan, resources: Resources, progress: Progress) -> None:
    for regions in plan.features.values():
        if regions.backbone.is_precomputed:  # no network runs, so the driver's threads read them
            for done in regions.extract_here():
                progress.extracted(done, len(plan.images.names))
    wanted = list({features.key: features for features in plan.missing_features()}.values())
    shards = sorted({shard for features in wanted for shard in features.missing_shards()})
    total = len(plan.images.names)
    done = total - sum(len(shard_rows(shard, total)) for shard in shards)
    if shards:
        progress.extracted(done, total)
        try:
            for columns in _pipeline(plan, wanted, shards, resources).iter_batches(batch_size=None, prefetch_batches=0):
                done += len(columns["image"])
                _store(columns, wanted, total)
                progress.extracted(done, total)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) or error
            if isinstance(cause, RsicError):
                raise cause from None
            raise RsicError(f"extraction failed: {describe(cause)}\n--verbose shows the workers' logs.") from error
    for features in wanted:
        features.join_shards(plan.images.digests)


def _pipeline(plan: Plan, wanted: list[Features], shards: list[int], resources: Resources) -> ray.data.Dataset:
    total = len(plan.images.names)
    items = [
        {"shard": shard, "files": [plan.images.names[row] for row in shard_rows(shard, total)]} for shard in shards
    ]
    dataset = ray.data.from_items(items, override_num_blocks=len(items))
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.target_max_block_size = None  # a shard stays one block, so batches are the same in every run
    pixels = dataset.map_batches(
        _read,  # type: ignore[arg-type]
        fn_args=(plan.images.files, {features.backbone.side for features in wanted}),
        batch_size=None,
        compute=ray.data.TaskPoolStrategy(size=resources.readers),
        num_cpus=1,
    )
    actors = min(resources.extractors, len(shards))
    threads = resources.extractor_threads * (1 if resources.extractor_gpus else resources.extractors // actors)
    # Ray offers no other way to bound an actor's restarts.
    warnings.filterwarnings("ignore", "`ray_remote_args_fn` is deprecated")
    return pixels.map_batches(
        _Backbones,
        fn_constructor_args=(wanted, threads, bool(resources.extractor_gpus)),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=2),
        num_cpus=0,  # an actor that held a CPU could starve the readers that feed it
        num_gpus=resources.extractor_gpus,
        # By default, an actor that runs out of memory on every shard restarts for ever. Here a rerun resumes.
        ray_remote_args_fn=lambda: {"max_restarts": 0, "max_task_retries": 0},
    )


def _read(shard: Columns, files: Store, sides: set[int]) -> Columns:
    (number,), (names,) = shard["shard"], shard["files"]
    pixels = read_pixels(files, list(names), sides)
    return {"image": number * SHARD_IMAGES + np.arange(len(names)), **{str(side): pixels[side] for side in sides}}


class _Backbones:
    def __init__(self, wanted: list[Features], threads: int, has_gpu: bool) -> None:
        device = claim_device(threads, has_gpu)
        from rsic.vision.extractor import Extractor

        by_backbone: dict[str, list[Features]] = {}
        for features in wanted:
            by_backbone.setdefault(repr(features.backbone), []).append(features)
        self._extractors = []
        for group in by_backbone.values():
            backbone, kinds = group[0].backbone, [features.kind for features in group]
            self._extractors.append((Extractor(backbone, read_weights(group[0].store, backbone), kinds, device), group))

    def __call__(self, columns: Columns) -> Columns:
        output = {"image": columns["image"]}
        for extractor, group in self._extractors:
            found = extractor(columns[str(group[0].backbone.side)])
            output |= {features.key: found[features.kind] for features in group}
        return output


def _store(columns: Columns, wanted: list[Features], total: int) -> None:
    """Rows come back in any order, so each is placed by its image's id."""
    images = columns["image"]
    position_of = {image: position for position, image in enumerate(images.tolist())}
    for shard in np.unique(images // SHARD_IMAGES).tolist():
        positions = [position_of[image] for image in shard_rows(shard, total)]
        for features in wanted:
            features.write_shard(shard, columns[features.key][positions])
