"""All the kinds of features that one backbone gives of one dataset, and extracting them in this process."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rsic.store import Store
from rsic.vision.backbones import Backbone
from rsic.vision.bottom_up import read_regions
from rsic.vision.features import Array, Features, ImageRows, read_pixels, shard_rows
from rsic.vision.rendering import Rendering

if TYPE_CHECKING:
    import torch


Reader = Callable[[Store, Sequence[str]], dict[str, Array]]


def open_reader(
    backbone: Backbone,
    weights: Mapping[str, bytes],
    kinds: Collection[str],
    rendering: Rendering,
    device: "str | torch.device",
) -> Reader:
    """A function from files to their features."""
    if backbone.is_precomputed:
        return lambda files, names: read_regions(files, names, backbone.feature_size)
    from rsic.device import choose_device  # these import torch and timm
    from rsic.vision.extractor import Extractor

    extractor = Extractor(backbone, weights, kinds, choose_device(device))
    return lambda files, names: extractor(read_pixels(files, names, [backbone.side], rendering)[backbone.side])


def read_weights(store: Store, backbone: Backbone) -> dict[str, bytes]:
    return {part: store.read(file) for part, file in backbone.files.items()}


@dataclass(frozen=True)
class FeatureSet:
    store: Store
    backbone: Backbone
    images: ImageRows
    """For precomputed regions, their files."""
    kinds: dict[str, Features]

    @classmethod
    def of(cls, store: Store, backbone: Backbone, images: ImageRows, kinds: Iterable[str], salt: str) -> "FeatureSet":
        return cls(store, backbone, images, {kind: Features.of(store, backbone, kind, images, salt) for kind in kinds})

    @property
    def keys(self) -> dict[str, str]:
        return {kind: features.key for kind, features in self.kinds.items()}

    def missing(self) -> list[Features]:
        return [features for features in self.kinds.values() if not features.is_stored()]

    def extract_here(self, device: "str | torch.device" = "auto") -> Iterator[int]:
        """Store the missing features. Yields how many images are done, after each shard."""
        if not (wanted := self.missing()):
            return
        read = open_reader(
            self.backbone,
            read_weights(self.store, self.backbone),
            [features.kind for features in wanted],
            self.images.rendering,
            device,
        )
        for shard in sorted({shard for features in wanted for shard in features.missing_shards()}):
            rows = shard_rows(shard, len(self.images.names))
            found = read(self.images.files, [self.images.names[row] for row in rows])
            for features in wanted:
                features.write_shard(shard, found[features.kind])
            yield rows.stop
        for features in wanted:
            features.join_shards(self.images.digests)
