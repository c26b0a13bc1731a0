"""`rsic caption --distributed`: Ray Data's actors each caption one scene of an archive, and the driver stores it."""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from rsic.device import Hardware
from rsic.errors import InputError, RsicError, count, some
from rsic.inference.archive import Archive, scene_table
from rsic.inference.captioner import Captioner
from rsic.inference.query import Query
from rsic.inference.saved_model import SavedModel
from rsic.inference.scale import UNKNOWN_TILE
from rsic.inference.scenes import SceneCaptioner, SceneCounts
from rsic.inference.sources import Source
from rsic.pipeline.cluster import ray_cluster, refuse_a_store_in_the_job, worker_errors
from rsic.pipeline.resources import Wording
from rsic.progress import Progress
from rsic.spec.loading import checked_settings
from rsic.spec.schema import Spec
from rsic.store import Store
from rsic.store.base import read_ahead
from rsic.store.best_folder import MODEL_JSON
from rsic.vision.extent import TileSize
from rsic.vision.readers import MISSING, READERS

SCENE_RETRIES = 5
_WORDING = Wording(work="captioning", smaller="pass --device cpu", longer="raise --node-timeout-minutes")


@dataclass(frozen=True)
class RayOptions:
    spec: Spec
    verbose: bool

    @classmethod
    def of(cls, device: str, node_timeout_minutes: float | None, verbose: bool) -> "RayOptions":
        if device not in (gpus := {"auto": None, "cpu": 0, "cuda": 1}):
            raise InputError(f"--device {device}: with --distributed, use auto, cpu or cuda. Ray assigns the GPUs.")
        if node_timeout_minutes is not None and not 0 < node_timeout_minutes < math.inf:
            raise InputError("--node-timeout-minutes must be a number above 0.")
        asked = {"gpus_per_trial": gpus[device], "node_timeout_minutes": node_timeout_minutes}
        return cls(checked_settings({key: value for key, value in asked.items() if value is not None}), verbose)


def caption_archive(
    work: SceneCaptioner,
    scenes: Sequence[Source],
    output: Store,
    ray: RayOptions,
    progress: Progress,
) -> Iterator[SceneCounts]:
    """Yield each scene's result, stored scenes first. A failed scene is not stored, so the next run tries it again."""
    refuse_a_store_in_the_job(output)
    captioner, size, archive = work.captioner, work.size, Archive(output)
    saved = captioner.saved
    archive.claim(
        {
            "model": saved.key,
            "tile size": "as in training" if saved.scale and not size else asdict(size or UNKNOWN_TILE),
            "beam": asdict(saved.decoding),
            "bands or stretch": saved.rendering.as_dict(),
            "query": work.query and work.query.text,
        },
        captioner.note,
    )

    def look_up(scene: Source) -> tuple[str, SceneCounts | None]:
        with suppress(FileNotFoundError):
            return (revision := scene.files.revision(scene.name)), archive.stored(scene, revision)
        return "", SceneCounts(scene.label, error=MISSING)

    todo, done = [], list[Source]()
    with ThreadPoolExecutor(READERS) as pool:
        for scene, (revision, tally) in zip(scenes, read_ahead(pool, look_up, scenes, 4 * READERS), strict=True):
            if tally:
                if not tally.error:
                    done.append(scene)
                yield replace(tally, scene=scene.label)
            else:
                todo.append((scene, revision))
    if done:
        captioner.note(f"{len(done):,} of {len(scenes):,} scenes were captioned before, and are kept.")
    if todo:
        with ray_cluster(None, ray.verbose):
            for number, tally, table in _on_ray(work, todo, ray.spec, progress):
                if not tally.error:
                    archive.keep(todo[number][0], table)
                    done.append(todo[number][0])
                yield tally
    if others := archive.others(done):
        captioner.note(
            f"{output.address()} also holds {count(len(others), 'file')} from scenes that were not given, or have "
            f"moved or failed since: {some(others, 3)}. They are part of its table until you delete them."
        )


def _on_ray(
    work: SceneCaptioner, scenes: list[tuple[Source, str]], spec: Spec, progress: Progress
) -> Iterator[tuple[int, SceneCounts, bytes]]:
    from rsic.pipeline.nodes import Nodes
    from rsic.pipeline.ray_data import map_on_actors

    nodes = Nodes(spec, progress, wording=_WORDING)
    arguments = work.captioner.saved, scenes, work.size, work.query
    rows = map_on_actors(nodes, len(scenes), _SceneWorker, *arguments, in_flight=1, retries=SCENE_RETRIES)
    with worker_errors("captioning", "Run the same command to resume."):
        for row in rows:
            summary = json.loads(row["summary"])
            for text in summary["notes"]:
                progress.note(text)
            yield row["item"], SceneCounts(**summary["tally"]), row["table"]


class _SceneWorker:
    def __init__(
        self,
        saved: SavedModel,
        scenes: list[tuple[Source, str]],
        size: TileSize | None,
        query: Query | None,
        hardware: Hardware,
    ) -> None:
        self._saved, self._scenes, self._size, self._query, self._hardware = saved, scenes, size, query, hardware
        self._notes: list[str] = []

    @cached_property
    def _captioner(self) -> Captioner:
        device = self._hardware.claim()
        if not self._saved.store.exists(MODEL_JSON):
            raise RsicError(
                f"a node cannot see {self._saved.store.address()}. Put the model on S3 or in a shared folder."
            )
        return Captioner(self._saved, self._notes.append, device)

    def __call__(self, columns: dict[str, Any]) -> Any:
        import pyarrow

        scene, revision = self._scenes[number := int(columns["item"][0])]
        work = SceneCaptioner(self._captioner, self._size, self._query)
        features = list(work.features(work.caption(scene, tally := SceneCounts(scene.label))))
        if tally.error and not scene.files.exists(scene.name):
            tally.error = "is not visible from every node; put it on S3 or in a shared folder"
        summary = json.dumps({"tally": asdict(tally), "notes": self._notes})
        table = scene_table(features, tally, revision, bool(self._query))
        return pyarrow.table({"item": [number], "summary": [summary], "table": [table]})
