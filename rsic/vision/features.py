"""Features in the store: shards while they are extracted, then one array that trials map into memory.

An image's id is its row: its place among the dataset's distinct files, sorted by the hash of their bytes. So renaming
or reordering images, or editing captions, extracts nothing again.
"""

import io
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import CaptionedImage
from rsic.errors import InputError
from rsic.store import Store, key_of
from rsic.vision.backbones import Backbone
from rsic.vision.images import PREPROCESSING, BadImage, decode, resize

FORMAT = 1
SHARD_IMAGES = 64


def shard_rows(shard: int, images: int) -> range:
    return range(shard * SHARD_IMAGES, min((shard + 1) * SHARD_IMAGES, images))


def read_pixels(files: Store, names: Sequence[str], sides: Iterable[int]) -> dict[int, NDArray[np.uint8]]:
    """Decode each image once, and resize it once for each side."""
    pixels = {side: np.empty((len(names), side, side, 3), np.uint8) for side in sides}
    for position, name in enumerate(names):
        try:
            image = decode(files.read(name))
        except FileNotFoundError:
            raise InputError(f"{files.address(name)} does not exist. Check the path.") from None
        except BadImage as error:
            raise InputError(f"{files.address(name)} {error}. Restore it, or leave it out.") from None
        for side, array in pixels.items():
            array[position] = resize(image, side)
    return pixels


@dataclass(frozen=True)
class ImageRows:
    """The distinct files of some images, in the order of their features."""

    files: Store
    names: list[str]
    digests: list[str]
    """The hash of each of `names`."""

    @classmethod
    def of(cls, files: Store, names: Sequence[str], digests: Sequence[str]) -> "ImageRows":
        name_of = dict(sorted(zip(digests, names, strict=True)))
        return cls(files, list(name_of.values()), list(name_of))


def rows_by_id(images: Sequence[CaptionedImage], digests: Sequence[str], among: Sequence[str]) -> dict[int | str, int]:
    """`digests[i]` is the hash of `images[i]`, and `among` has the hash of each row."""
    row_of = {digest: row for row, digest in enumerate(among)}
    return {image.id: row_of[digest] for image, digest in zip(images, digests, strict=True)}


def stored_digests(store: Store, key: str) -> list[str] | None:
    """The image of each row, or None if the features are not whole."""
    record = store.read_record(f"features/{key}/features.json", FORMAT)
    return record["images"] if record and store.exists(f"features/{key}/features.npy") else None


def open_features(store: Store, key: str) -> NDArray[np.float32]:
    return np.load(store.local(f"features/{key}/features.npy"), mmap_mode="r")


@dataclass(frozen=True)
class Features:
    """One backbone's features of one dataset."""

    store: Store
    backbone: Backbone
    key: str
    images: int

    @classmethod
    def of(cls, store: Store, backbone: Backbone, digests: Sequence[str], salt: str) -> "Features":
        network = backbone.component.identity, backbone.as_dict()
        key = key_of(FORMAT, "pooled", "upright", digests, network, PREPROCESSING, salt)
        return cls(store, backbone, key, len(digests))

    def is_stored(self) -> bool:
        return stored_digests(self.store, self.key) is not None

    def missing_shards(self) -> list[int]:
        stored = set(self.store.names(self._name("shards")))
        return [shard for shard in self._shards() if f"{shard}.npy" not in stored]

    def write_shard(self, shard: int, values: NDArray[np.float32]) -> None:
        if not np.isfinite(values).all():
            raise InputError(f"{self.backbone.component.name} gives features that are not finite. Check its weights.")
        np.save(buffer := io.BytesIO(), values, allow_pickle=False)
        self.store.write(self._name(f"shards/{shard}.npy"), buffer.getvalue())

    def join_shards(self, digests: Sequence[str]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "features.npy")
            array = np.lib.format.open_memmap(path, "w+", np.float32, (self.images, self.backbone.feature_size))
            for shard in self._shards():
                data = self.store.read(self._name(f"shards/{shard}.npy"))
                array[shard_rows(shard, self.images)] = np.load(io.BytesIO(data))
            array.flush()
            with path.open("rb") as file:
                self.store.upload(self._name("features.npy"), file)
        record = {"kind": "pooled", "view": "upright", "backbone": self.backbone.component.name, "images": digests}
        self.store.write_json(self._name("features.json"), {"format": FORMAT, **record})
        for shard in self._shards():
            self.store.delete(self._name(f"shards/{shard}.npy"))

    def _shards(self) -> range:
        return range(-(-self.images // SHARD_IMAGES))

    def _name(self, file: str) -> str:
        return f"features/{self.key}/{file}"
