"""The checked files that features come from: images, precomputed region features, or both."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from rsic.data.dataset import CaptionedImage, Dataset
from rsic.spec.registry import BOTTOM_UP, Component
from rsic.spec.schema import Spec
from rsic.store import Store, key_of, open_store
from rsic.store.base import Json
from rsic.vision import bottom_up
from rsic.vision.backbones import Backbone
from rsic.vision.features import ImageRows
from rsic.vision.images import checked_digests, for_files
from rsic.vision.inspection import Inspector
from rsic.vision.rendering import PREPROCESSING, Rendering
from rsic.vision.stretch import fitted_stretch

FORMAT = 1


@dataclass(frozen=True)
class ImageFiles:
    digests: list[str]
    """The hash of each image or, if no backbone reads pixels, of its `.npz` file."""
    rows: ImageRows
    has_pixels: bool
    inspector: Inspector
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
        inspector: Inspector | None = None,
    ) -> "ImageFiles":
        """`are_bands_given` is false if the bands were chosen for another dataset."""
        inspector = inspector or Inspector(store)
        if has_pixels := spec.listed("backbone") != [BOTTOM_UP]:
            names = [image.file for image in images]
            inspector.choose_workers(dataset.files, [name for name in names if name not in dataset.unfound])
            digests = _cached_digests(dataset, names, rendering, store, dry_run, inspector)
            rows = _with_rgb_rule(
                ImageRows.of(dataset.files, names, digests, rendering), store, dry_run, are_bands_given, inspector
            )
        if not (spec.bottom_up and BOTTOM_UP in spec.listed("backbone")):
            return cls(digests, rows, has_pixels, inspector)

        files = open_store(spec.bottom_up)
        contents, size = bottom_up.checked_digests(files, names := bottom_up.locate(files, images, dataset.images))
        digests = digests if has_pixels else contents
        regions, content_of = ImageRows.of(files, names, digests), dict(zip(names, contents, strict=True))
        regions = replace(regions, region_digests=[content_of[name] for name in regions.names])
        backbone = Backbone(Component(BOTTOM_UP), key_of(regions.region_digests), 0, [], [], size)
        return cls(digests, rows if has_pixels else regions, has_pixels, inspector, (backbone, regions))

    def stretched_for(self, train: Sequence[int], store: Store, dry_run: bool, salt: str = "") -> "ImageFiles":
        """A copy with a stretch fitted to the `train` rows for each data type, unless the user has set one."""
        rows, rendering = self.rows, self.rows.rendering
        if rendering.stretches or not self.has_pixels:
            return self
        fitted = fitted_stretch(rows, train, self.inspector, store, dry_run, salt)
        return replace(
            self, rows=replace(rows, rendering=replace(rendering, stretches=fitted.stretches, scales=fitted.scales))
        )


def _with_rgb_rule(
    rows: ImageRows, store: Store, dry_run: bool, are_bands_given: bool, inspector: Inspector
) -> ImageRows:
    if len(rows.rendering.bands) != 3:
        return rows

    def kinds() -> Json:
        return {"are_rgb": sorted(inspector.are_rgb(rows))}

    file = f"audits/rgb-{key_of(FORMAT, rows.digests)}.json"
    record = store.cached_record(file, FORMAT, kinds, {"are_rgb": [bool]}, dry_run)
    rendering = for_files(rows.rendering, record["are_rgb"], are_bands_given)
    if rendering.reorders_rgb and max(rendering.bands) > 3:
        checked_digests(rows.files, rows.names, rendering)  # its error lists the files that lack the band
    return replace(rows, rendering=rendering)


def _cached_digests(
    dataset: Dataset, names: list[str], rendering: Rendering, store: Store, dry_run: bool, inspector: Inspector
) -> list[str]:
    """A bucket's listing shows whether any image has changed, so a resume need not download them all."""
    check = partial(checked_digests, dataset.files, names, rendering, dataset.unfound, inspector.digests)
    if not dataset.files.is_remote:
        return check()
    listed = dataset.files.entries("")
    entries = [listed.get(name) for name in names]
    reading = PREPROCESSING, rendering.bands, rendering.as_stored
    file = f"audits/digests-{key_of(FORMAT, [entry and (entry.size, entry.tag) for entry in entries], reading)}.json"
    is_unkept = dry_run or not all(entries)
    return store.cached_record(file, FORMAT, lambda: {"digests": check()}, {"digests": list}, is_unkept)["digests"]
