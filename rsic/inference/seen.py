"""Hashes of the images that a model has seen, by which a saved model recognises copies and crops of them.

They show neither an image nor its place, because models are shared.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from rsic.vision.duplicates import SKETCH_SIDE, Fingerprints
from rsic.vision.overlap import BLOCKS, Hashes, sharing_a_block
from rsic.vision.sketch_index import orientations

FORMAT = 1
KEPT_BLOCKS = 64
"""Two crops that share 7% of their blocks are then missed less than 1% of the time."""
BITS, MOST_DIFFERENT_BITS = 128, 16
"""Thumbnails with a correlation of 0.92 differ in about 16 of 128 bits."""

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

    @classmethod
    def of(cls, pictures: Fingerprints, train: Sequence[int], val: Sequence[int]) -> "Seen":
        rows = [*train, *val]
        thumbnails = _hashes(pictures.sketches[rows].reshape(len(rows), -1))
        return cls(np.arange(len(rows)) < len(train), thumbnails, pictures.blocks[rows, :KEPT_BLOCKS])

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


def _hashes(sketches: NDArray[np.float32]) -> Hashes:
    return np.packbits(sketches @ _PLANES > 0, axis=1).view(np.uint64)
