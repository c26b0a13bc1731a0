"""What a saved model keeps of the images that it has seen, to recognise their copies, their crops and their ground.

Models are shared, so it shows no image, and has each place only within its degree of longitude and latitude.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rsic.vision.duplicates import SKETCH_SIDE, Fingerprints
from rsic.vision.overlap import BLOCKS, Corners, Hashes, sharing_a_block
from rsic.vision.sketch_index import orientations

FORMAT = 1
KEPT_BLOCKS = 64
"""Two crops that share 7% of their blocks are then missed less than 1% of the time."""
BITS, MOST_DIFFERENT_BITS = 128, 16
"""Thumbnails with a correlation of 0.92 differ in about 16 of 128 bits."""
LEAST_OVERLAP = 0.1
"""The share of the smaller image. In a scene that was reprojected, a chip overlaps its neighbours by a sliver."""

_PAIRS_AT_ONCE = 2**22
_PLANES = (np.random.PCG64(0).random_raw((SKETCH_SIDE**2, BITS)) >> np.uint64(63)).astype(np.float32) * 2 - 1


@dataclass(frozen=True)
class Seen:
    """Each array has a row for each image, and is stored under its field's name."""

    is_training: NDArray[np.bool_]
    """The other images are those that it was selected on."""
    thumbnails: Hashes
    """[images, 2]: on which side of 128 random planes each thumbnail lies."""
    blocks: Hashes
    places: NDArray[np.float64]
    """[images, 4, 2]: the corners, without their whole degrees. They are NaN if an image is not georeferenced."""

    @classmethod
    def of(cls, pictures: Fingerprints, train: Sequence[int], val: Sequence[int]) -> "Seen":
        rows = [*train, *val]
        thumbnails = _hashes(pictures.sketches[rows].reshape(len(rows), -1))
        return cls(
            np.arange(len(rows)) < len(train),
            thumbnails,
            pictures.blocks[rows, :KEPT_BLOCKS],
            _places(pictures.corners[rows]),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Seen":
        return cls(**safetensors.numpy.load(data))

    def as_bytes(self) -> bytes:
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        return safetensors.numpy.save(arrays, {"format": str(FORMAT)})

    def after(self, earlier: "Seen | None") -> "Seen":
        """With the images of the model that this one continues."""
        return Seen(*map(np.concatenate, zip(*(vars(each).values() for each in (self, earlier) if each), strict=True)))

    def finds(self, pictures: Fingerprints, with_validation: bool) -> NDArray[np.bool_]:
        """Whether each picture is a copy of a seen image, in any size and orientation, or shares pixels with one."""
        rows = self.is_training | with_validation
        own, found = self.thumbnails[rows], np.zeros(len(pictures), bool)
        at_once = max(_PAIRS_AT_ONCE // len(own), 1)
        for hashes in map(_hashes, orientations(pictures.sketches)):
            for start in range(0, len(hashes), at_once):
                differences = np.bitwise_count(hashes[start : start + at_once, None] ^ own).sum(axis=2, dtype=np.uint8)
                found[start : start + at_once] |= differences.min(axis=1) <= MOST_DIFFERENT_BITS
        blocks = np.pad(self.blocks[rows], ((0, 0), (0, BLOCKS - KEPT_BLOCKS)))
        holders, firsts = sharing_a_block(np.concatenate([blocks, pictures.blocks]))
        found[holders[(holders >= len(own)) & (firsts < len(own))] - len(own)] = True
        return found

    def overlaps(self, pictures: Fingerprints, with_validation: bool) -> NDArray[np.bool_]:
        """Whether each picture shows the ground of a seen image, or the same spot within another degree."""
        own, new = self.places[self.is_training | with_validation], _places(pictures.corners)
        own, placed = own[np.isfinite(own).all(axis=(1, 2))], np.flatnonzero(np.isfinite(new).all(axis=(1, 2)))
        found = np.zeros(len(pictures), bool)
        if not (len(own) and len(placed)):
            return found
        import shapely

        tree = shapely.STRtree(shapely.convex_hull(shapely.multipoints(own)))
        for shift in product((-1, 0, 1), repeat=2):  # two images may lie on either side of a whole degree
            outlines = shapely.convex_hull(shapely.multipoints(new[placed] + shift))
            rows, others = tree.query(outlines)
            pairs = outlines[rows], tree.geometries[others]
            is_shared = shapely.area(shapely.intersection(*pairs)) > LEAST_OVERLAP * np.minimum(*shapely.area(pairs))
            found[placed[rows[is_shared]]] = True
        return found


def _places(corners: Corners) -> NDArray[np.float64]:
    x, y, z = np.moveaxis(corners, 2, 0)
    degrees = np.degrees(np.stack([np.unwrap(np.arctan2(y, x)), np.arctan2(z, np.hypot(x, y))], axis=2))
    # The last digits of a large number would show how large it was.
    return (degrees - np.floor(degrees[:, :1])).round(7)


def _hashes(sketches: NDArray[np.float32]) -> Hashes:
    return np.packbits(sketches @ _PLANES > 0, axis=1).view(np.uint64)
