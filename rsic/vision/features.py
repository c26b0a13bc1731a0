"""Features in the store: shards while they are extracted, then one array that trials map into memory.

An image's id is its row: its place among the dataset's distinct files, sorted by the hash of their bytes. So renaming
or reordering images, or editing captions, extracts nothing again.
"""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rsic.data.dataset import CaptionedImage
from rsic.errors import InputError
from rsic.store import Store, key_of
from rsic.store.base import read_ahead
from rsic.vision.backbones import Backbone
from rsic.vision.images import PLAIN, PREPROCESSING, READERS, decode, resize
from rsic.vision.rendering import BadImage, Rendering

FORMAT = 1
SHARD_IMAGES = 64
MOST_REGIONS = 17

Array = NDArray[np.float32]


def shard_rows(shard: int, images: int) -> range:
    return range(shard * SHARD_IMAGES, min((shard + 1) * SHARD_IMAGES, images))


def read_pixels(
    files: Store, names: Sequence[str], sides: Iterable[int], rendering: Rendering = PLAIN
) -> dict[int, NDArray[np.uint8]]:
    """Decode each image once, and resize it once for each side."""
    pixels = {side: np.empty((len(names), side, side, 3), np.uint8) for side in sides}
    with ThreadPoolExecutor(READERS) as pool:
        contents = read_ahead(pool, files.read, names, READERS)
        for position, name in enumerate(names):
            try:
                image = decode(next(contents), rendering)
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
    rendering: Rendering = PLAIN

    @classmethod
    def of(
        cls, files: Store, names: Sequence[str], digests: Sequence[str], rendering: Rendering = PLAIN
    ) -> "ImageRows":
        name_of = dict(sorted(zip(digests, names, strict=True)))
        return cls(files, list(name_of.values()), list(name_of), rendering)


def rows_by_id(images: Sequence[CaptionedImage], digests: Sequence[str], among: Sequence[str]) -> dict[int | str, int]:
    """`digests[i]` is the hash of `images[i]`, and `among` has the hash of each row."""
    row_of = {digest: row for row, digest in enumerate(among)}
    return {image.id: row_of[digest] for image, digest in zip(images, digests, strict=True)}


def stored_digests(store: Store, key: str) -> list[str] | None:
    """The image of each row, or None if the features are not whole."""
    record = store.read_record(f"features/{key}/features.json", FORMAT)
    return record["images"] if record and store.exists(f"features/{key}/features.npy") else None


def open_features(store: Store, key: str) -> Array:
    return np.load(store.local(f"features/{key}/features.npy"), mmap_mode="r")


def open_arrays(store: Store, keys: Mapping[str, str]) -> dict[str, Array]:
    return {role: open_features(store, key) for role, key in keys.items()}


def widths_of(arrays: Mapping[str, Array]) -> dict[str, int]:
    return {role: array.shape[-1] for role, array in arrays.items()}


def regions_and_their_mean(images: Sequence[Array]) -> dict[str, Array]:
    """From each image's [regions, F]. Absent regions are NaN, so that nothing can take them for real ones."""
    regions = np.full((len(images), MOST_REGIONS, images[0].shape[1]), np.nan, np.float32)
    for rows, found in zip(regions, images, strict=True):
        rows[: len(found)] = found
    return {"regions": regions, "pooled": np.stack([found.mean(axis=0) for found in images])}


@dataclass(frozen=True)
class Features:
    """One kind of a backbone's features: `pooled`, `grid`, `gridN`, `regions`, `classes` or `sketches`."""

    store: Store
    backbone: Backbone
    kind: str
    key: str
    images: int

    @classmethod
    def of(cls, store: Store, backbone: Backbone, kind: str, images: ImageRows, salt: str) -> "Features":
        network = (
            backbone.component.identity,
            (backbone if kind == "classes" else backbone.without_classifier()).as_dict(),
        )
        key = key_of(FORMAT, kind, "upright", images.digests, network, PREPROCESSING, salt, *images.rendering.key)
        return cls(store, backbone, kind, key, len(images.digests))

    def is_stored(self) -> bool:
        return all(self.store.exists(self._name(file)) for file in ("features.json", "features.npy"))

    def missing_shards(self) -> list[int]:
        stored = set(self.store.names(self._name("shards")))
        return [shard for shard in self._shards() if f"{shard}.npy" not in stored]

    def write_shard(self, shard: int, values: Array) -> None:
        if self.kind != "regions" and not np.isfinite(values).all():  # a bad region shows in the regions' mean
            raise InputError(f"{self.backbone.component.name} gives features that are not finite. Check its weights.")
        np.save(buffer := io.BytesIO(), values, allow_pickle=False)
        self.store.write(self._name(f"shards/{shard}.npy"), buffer.getvalue())

    def join_shards(self, digests: Sequence[str]) -> None:
        files = [self._name(f"shards/{shard}.npy") for shard in self._shards()]
        view = f"mean of {self.backbone.views}" if self.backbone.views and self.kind == "pooled" else "upright"
        record = {"kind": self.kind, "view": view, "backbone": self.backbone.component.name, "images": digests}
        with ThreadPoolExecutor(READERS) as pool:
            joined = _Stream(self._joined(read_ahead(pool, self.store.read, files, READERS)))
            self.store.upload(self._name("features.npy"), io.BufferedReader(joined))
            self.store.write_json(self._name("features.json"), {"format": FORMAT, **record})
            list(read_ahead(pool, self.store.delete, files, READERS))

    def _joined(self, shards: Iterable[bytes]) -> Iterator[bytes]:
        """The bytes of one array, a shard at a time: COCO's regions take 17 GB."""
        for shard, data in enumerate(shards):
            values = np.load(io.BytesIO(data)).astype("<f4", copy=False)
            if shard == 0:
                layout = {"descr": "<f4", "fortran_order": False, "shape": (self.images, *values.shape[1:])}
                np.lib.format.write_array_header_1_0(header := io.BytesIO(), layout)
                yield header.getvalue()
            yield values.tobytes()

    def _shards(self) -> range:
        return range(-(-self.images // SHARD_IMAGES))

    def _name(self, file: str) -> str:
        return f"features/{self.key}/{file}"


class _Stream(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._part = parts, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self._part.readinto(buffer)):
            self._part = io.BytesIO(next(self._parts, b""))
            size = self._part.readinto(buffer)
        return size
