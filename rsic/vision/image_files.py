"""The checked files that features come from: images, precomputed region features, or both."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from rsic.data.dataset import CaptionedImage, Dataset
from rsic.spec.registry import BOTTOM_UP, Component
from rsic.spec.schema import Spec
from rsic.store import Bucket, Store, key_of, open_store
from rsic.store.base import Json
from rsic.vision import bottom_up
from rsic.vision.backbones import Backbone
from rsic.vision.features import ImageRows
from rsic.vision.images import checked_digests, deep_values, for_files, inspect_files, which_are_rgb
from rsic.vision.rendering import Rendering, stretch_of

FORMAT = 1
STRETCH_IMAGES = 256
STRETCH_SIDE = 64


@dataclass(frozen=True)
class ImageFiles:
    digests: list[str]
    """The hash of each image or, if no backbone reads pixels, of its `.npz` file."""
    rows: ImageRows
    has_pixels: bool
    regions: tuple[Backbone, ImageRows] | None = None
    """A placeholder backbone for precomputed region features, and their files in the order of `rows`."""

    @classmethod
    def check(
        cls,
        spec: Spec,
        dataset: Dataset,
        images: Sequence[CaptionedImage],
        store: Store,
        rendering: Rendering,
        dry_run: bool = False,
        are_bands_given: bool = True,
    ) -> "ImageFiles":
        """`are_bands_given` is false if the bands were chosen for another dataset."""
        if has_pixels := spec.backbone != [BOTTOM_UP]:
            names = [image.file for image in images]
            digests = _cached_digests(dataset, names, rendering, store, dry_run)
            rows = _with_rgb_rule(
                ImageRows.of(dataset.files, names, digests, rendering), store, dry_run, are_bands_given
            )
        if not (spec.bottom_up and BOTTOM_UP in spec.backbone):
            return cls(digests, rows, has_pixels)

        files = open_store(spec.bottom_up)
        contents, size = bottom_up.checked_digests(files, names := bottom_up.locate(files, images, dataset.images))
        digests = digests if has_pixels else contents
        regions, content_of = ImageRows.of(files, names, digests), dict(zip(names, contents, strict=True))
        backbone = Backbone(Component(BOTTOM_UP), key_of([content_of[name] for name in regions.names]), 0, [], [], size)
        return cls(digests, rows if has_pixels else regions, has_pixels, (backbone, regions))

    def stretched_for(self, train: Sequence[int], store: Store, dry_run: bool) -> "ImageFiles":
        """A copy with a stretch fitted to the `train` rows for each data type, unless the user has set one."""
        rows, rendering = self.rows, self.rows.rendering
        if rendering.stretches or not self.has_pixels:
            return self
        sample = sorted(set(train))[:STRETCH_IMAGES]  # rows are sorted by hash, so this is a random sample
        key = key_of(FORMAT, [rows.digests[row] for row in sample], rendering.bands, *rendering.key)

        def fit() -> Json:
            names, by_type = [rows.names[row] for row in sample], defaultdict(list)
            for values in inspect_files(rows.files, names, lambda data: deep_values(data, rendering, STRETCH_SIDE)):
                if isinstance(values, np.ndarray):
                    by_type[values.dtype.name].append(values)
            return {"stretches": {kind: stretch_of(np.concatenate(found)) for kind, found in by_type.items()}}

        fitted = Rendering.from_dict(cached_record(store, f"audits/stretch-{key}.json", FORMAT, fit, dry_run))
        return replace(self, rows=replace(rows, rendering=replace(rendering, stretches=fitted.stretches)))


def cached_record(store: Store, file: str, version: int, compute: Callable[[], Json], dry_run: bool = False) -> Json:
    """Read a record from the store. If it is absent, compute it and, unless this is a dry run, write it."""
    if (record := store.read_record(file, version)) is None:
        record = {"format": version, **compute()}
        if not dry_run:
            store.write_json(file, record)
    return record


def _with_rgb_rule(rows: ImageRows, store: Store, dry_run: bool, are_bands_given: bool) -> ImageRows:
    if len(rows.rendering.bands) != 3:
        return rows
    file = f"audits/rgb-{key_of(FORMAT, rows.digests)}.json"
    record = cached_record(
        store, file, FORMAT, lambda: {"are_rgb": sorted(set(which_are_rgb(rows.files, rows.names)))}, dry_run
    )
    rendering = for_files(rows.rendering, record["are_rgb"], are_bands_given)
    if rendering.reorders_rgb and max(rendering.bands) > 3:
        checked_digests(rows.files, rows.names, rendering)  # its error lists the files that lack the band
    return replace(rows, rendering=rendering)


def _cached_digests(dataset: Dataset, names: list[str], rendering: Rendering, store: Store, dry_run: bool) -> list[str]:
    """A bucket's listing shows whether any image has changed, so a resume need not download them all."""
    check = partial(checked_digests, dataset.files, names, rendering, dataset.unfound)
    if not isinstance(dataset.files, Bucket):
        return check()
    listed = dataset.files.entries("")
    entries = [listed.get(name) for name in names]
    file = f"audits/digests-{key_of(FORMAT, [entry and (entry.size, entry.tag) for entry in entries])}.json"
    return cached_record(store, file, FORMAT, lambda: {"digests": check()}, dry_run or not all(entries))["digests"]
