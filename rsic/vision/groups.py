"""Groups of images: duplicates, overlapping tiles, and images with the same value of `split_by`.

A group stays in one random split and in one fold. Confidence intervals and significance tests treat it as one unit.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import safetensors.numpy

from rsic.data.dataset import CaptionedImage
from rsic.data.splits import Split
from rsic.errors import count
from rsic.store import Store, key_of
from rsic.store.tensors import read_tensors, write_tensors
from rsic.vision.duplicates import Fingerprints, firsts, groups_of
from rsic.vision.features import rows_by_id
from rsic.vision.image_files import ImageFiles
from rsic.vision.images import UnusableImages
from rsic.vision.rendering import Rendering

# Increase it with any change to what `Fingerprints` holds or links.
FORMAT = 1
FEW_GROUPS = 10


def fingerprints_file(digests: Sequence[str], rendering: Rendering) -> str:
    """The key leaves out the stretch, which is fitted after the splits are made."""
    return f"audits/pictures-{key_of(FORMAT, digests, *rendering.unstretched.key)}.safetensors"


def read_fingerprints(store: Store, file: str) -> Fingerprints | None:
    return Fingerprints(**safetensors.numpy.load(read_tensors(store, file))) if store.exists(file) else None


@dataclass(frozen=True)
class Grouping:
    store: Store
    files: ImageFiles
    images: Sequence[CaptionedImage]
    """The images whose files are `files`."""
    dry_run: bool = False

    @cached_property
    def file(self) -> str:
        return fingerprints_file(self.files.rows.digests, self.files.rows.rendering)

    @cached_property
    def row_of(self) -> dict[int | str, int]:
        return rows_by_id(self.images, self.files.digests, among=self.files.rows.digests)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """A row for each distinct file. Every image is decoded, so a damaged one raises an error here."""
        if (fingerprints := read_fingerprints(self.store, self.file)) is None:
            rows = self.files.rows
            found = rows.inspect(range(len(rows.names)), partial(Fingerprints.of_file, rows.rendering.unstretched))
            fingerprints, problems = Fingerprints.gathered(rows.names, found)
            if problems:
                raise UnusableImages(rows.files, problems)
            if not self.dry_run:
                write_tensors(
                    self.store, self.file, safetensors.numpy.save(vars(fingerprints), {"format": str(FORMAT)})
                )
        return fingerprints

    def groups(self, images: Sequence[CaptionedImage]) -> list[int]:
        """Each image's group, numbered from 0 in order of first appearance."""
        members = [(self.row_of[image.id], image.group) for image in images]
        distinct = sorted(set(members))
        file = f"audits/groups-{key_of(FORMAT, self.file, self.files.has_pixels, distinct)}.json"
        shape = {"groups": list}
        record = self.store.cached_record(file, FORMAT, lambda: {"groups": self._linked(distinct)}, shape, self.dry_run)
        group_of, numbers = dict(zip(distinct, record["groups"], strict=True)), dict[int, int]()
        return [numbers.setdefault(group_of[member], len(numbers)) for member in members]

    def _linked(self, members: list[tuple[int, str]]) -> list[int]:
        rows, values = np.array([row for row, _ in members]), np.array([value for _, value in members])
        named = np.flatnonzero(is_named := values != "")
        same_file = [(np.arange(len(rows)), firsts(rows))]
        alike = self.fingerprints[rows].links(is_named) if self.files.has_pixels else same_file
        return groups_of(len(rows), chain([(named, named[firsts(values[named])])], alike)).tolist()


def with_groups(split: Split, groups: list[int]) -> Split:
    return replace(split, groups=groups) if len(set(groups)) < len(groups) else split


def notes_on_groups(splits: Mapping[str, Split]) -> Iterator[str]:
    for name, split in splits.items():
        if split.groups and (groups := len(set(split.groups))) < FEW_GROUPS:
            outcome = "only rough confidence intervals" if groups > 1 else "no intervals and no tests"
            yield (
                f"the {len(split.rows):,} {name} images form only {count(groups, 'group')} (images that overlap, are "
                f"duplicates or share a value of split_by), so this split has {outcome}. Hold out more locations."
            )
