"""Groups of images: duplicates, overlapping tiles, and images with the same value of `split_by`.

A group stays in one random split and in one fold. Confidence intervals and significance tests treat it as one unit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain

import numpy as np

from rsic.data.dataset import CaptionedImage
from rsic.data.splits import Split
from rsic.errors import count
from rsic.store import Store, key_of
from rsic.vision.duplicates import Fingerprints, firsts, groups_of
from rsic.vision.features import rows_by_id
from rsic.vision.image_files import ImageFiles
from rsic.vision.inspection import FORMAT, fingerprints_file, load_fingerprints
from rsic.workers import Workers

FEW_GROUPS = 10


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

    @property
    def workers(self) -> Workers:
        return self.files.inspector.workers

    @cached_property
    def pictures(self) -> Callable[[], Fingerprints]:
        """Decode every image, and refuse a damaged one. The result loads the fingerprints, on a worker or here."""
        if not self.store.exists(self.file):
            file = None if self.dry_run and self.workers.is_here else self.file
            if (unstored := self.files.inspector.fingerprints(self.files.rows, file)) is not None:
                return lambda: unstored
        load = partial(load_fingerprints, self.store, self.file)
        return cache(load) if self.workers.is_here else load

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """A row for each distinct file."""
        return self.pictures()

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
        return self.workers.call(linked_groups, members, self.pictures if self.files.has_pixels else None)


def linked_groups(members: list[tuple[int, str]], pictures: Callable[[], Fingerprints] | None) -> list[int]:
    """Each member's group. A member is a row of the fingerprints, and its value of `split_by`."""
    rows, values = np.array([row for row, _ in members]), np.array([value for _, value in members])
    named = np.flatnonzero(is_named := values != "")
    alike = pictures()[rows].links(is_named) if pictures else [(np.arange(len(rows)), firsts(rows))]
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
