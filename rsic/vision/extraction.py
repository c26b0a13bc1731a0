"""Feature extraction: the job that runs backbones on the images whose features are not stored yet."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rsic.device import Hardware
from rsic.jobs import Arrays, ShardedJob
from rsic.pretrained.files import BaseModel
from rsic.store import Store
from rsic.vision.backbones import Backbone
from rsic.vision.bottom_up import read_regions
from rsic.vision.features import SHARD_IMAGES, Features, ImageRows, is_complete, read_pixels

# Ray Data gives the readers a third of the object store. Unless two shards for each core fit in it, cores are idle.
SHARD_PIXEL_BYTES = 16 * 1024**2


@dataclass(frozen=True)
class FeatureSet:
    store: Store
    backbone: Backbone
    images: ImageRows
    """For precomputed regions, these are the `.npz` files."""
    kinds: dict[str, Features]

    @classmethod
    def of(cls, store: Store, backbone: Backbone, images: ImageRows, kinds: Iterable[str], salt: str) -> "FeatureSet":
        return cls(store, backbone, images, {kind: Features.of(store, backbone, kind, images, salt) for kind in kinds})

    @property
    def keys(self) -> dict[str, str]:
        return {kind: features.key for kind, features in self.kinds.items()}

    def missing(self) -> list[Features]:
        return [features for features in self.kinds.values() if not is_complete(self.store, features.key)]


def extractions(sets: Iterable[FeatureSet]) -> list["Extraction"]:
    """Backbones share one job, so each image is decoded once. Precomputed regions come from other files."""
    groups: dict[bool, list[FeatureSet]] = {}
    for each in sets:
        groups.setdefault(each.backbone.is_precomputed, []).append(each)
    return list(map(Extraction, groups.values()))


@dataclass(frozen=True)
class Shard:
    """Some images to extract, and the keys of the features that lack them."""

    rows: list[int]
    keys: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.rows)


@dataclass(frozen=True)
class Extraction(ShardedJob):
    sets: Sequence[FeatureSet]
    """They all read the same files."""
    title = "Extracting features"

    @property
    def is_light(self) -> bool:
        return self.sets[0].backbone.is_precomputed

    @property
    def images(self) -> int:
        return len(self.sets[0].images.names)

    def missing(self) -> list[str]:
        return [features.key for each in self.sets for features in each.missing()]

    def shards(self) -> list[Shard]:
        """Images that lack the same features share a shard, so that no stored row is written again."""
        keys_of_row: dict[int, tuple[str, ...]] = defaultdict(tuple)
        for features in self._wanted:
            features.begin()
            for row in features.missing_rows():
                keys_of_row[row] += (features.key,)
        rows_of_keys = defaultdict(list)
        for row, keys in sorted(keys_of_row.items()):
            rows_of_keys[keys].append(row)
        pixel_bytes = 1 if self.is_light else sum(3 * side**2 for side in self._sides)
        size = min(max(SHARD_PIXEL_BYTES // max(pixel_bytes, 1), 1), SHARD_IMAGES)
        return [
            Shard(rows[first : first + size], keys)
            for keys, rows in rows_of_keys.items()
            for first in range(0, len(rows), size)
        ]

    def read(self, shard: Shard) -> Arrays:
        images = self.sets[0].images
        names, digests = [images.names[row] for row in shard.rows], [images.file_digests[row] for row in shard.rows]
        if self.is_light:
            return read_regions(images.files, names, self.sets[0].backbone.feature_size, digests)
        pixels = read_pixels(images.files, names, self._sides, images.rendering, digests)
        return {str(side): array for side, array in pixels.items()}

    def worker(self, hardware: Hardware) -> Callable[[Shard, Arrays], float]:
        by_backbone: dict[str, list[Features]] = {}
        for features in self._wanted:
            by_backbone.setdefault(repr(features.backbone), []).append(features)
        networks = [(self._network(group, hardware), group) for group in by_backbone.values()]

        def extract(shard: Shard, inputs: Arrays) -> float:
            seconds = 0.0
            for network, group in networks:
                if lacking := [features for features in group if features.key in shard.keys]:
                    started = time.perf_counter()
                    found = network(inputs)
                    seconds += time.perf_counter() - started
                    for features in lacking:
                        features.write_shard(shard.rows, found[features.kind])
            return seconds

        return extract

    def finish(self) -> None:
        for features in self._wanted:
            features.write_manifest()

    @cached_property
    def _wanted(self) -> list[Features]:
        """The driver computes this first, and the workers receive it with the job."""
        return list({features.key: features for each in self.sets for features in each.missing()}.values())

    @property
    def _sides(self) -> set[int]:
        return {features.backbone.side for features in self._wanted}

    def _network(self, group: list[Features], hardware: Hardware) -> Callable[[Arrays], Arrays]:
        if self.is_light:
            return lambda regions: regions
        device, store, backbone = hardware.claim(), group[0].store, group[0].backbone
        extractor: Callable[[Any], Arrays]
        if backbone.base_model:
            from rsic.pretrained.tower import Tower  # imports torch and transformers

            extractor = Tower(BaseModel.of(backbone.base_model, store), backbone.side, device)
        else:
            from rsic.vision.extractor import Extractor  # imports torch and timm

            weights = {part: backbone.read(store, part) for part in backbone.files}
            extractor = Extractor(backbone, weights, [features.kind for features in group], device)
        return lambda pixels: extractor(pixels[str(backbone.side)])
