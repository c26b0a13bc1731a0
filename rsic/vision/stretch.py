"""Fitting the contrast stretch of images with more than 8 bits.

The stretch is part of the features' keys. So a dataset that has grown keeps the stretch that the store fitted for it.
"""

import statistics
from collections.abc import Sequence

import numpy as np

from rsic.store import Json, Store, key_of
from rsic.vision.features import ImageRows
from rsic.vision.images import Sample, deep_values
from rsic.vision.inspection import Inspector
from rsic.vision.rendering import Rendering, Stretch, stretch_of

FORMAT = 1
STRETCH_IMAGES = 256
STRETCH_SIDE = 64
KEPT_IMAGES = 0.5
"""A dataset continues an earlier one if it has over this share of the images that its stretch was fitted to."""
MOST_DRIFT = 0.5
"""An earlier stretch no longer suits the images if one of its ends would move by this share of its range."""

_STRETCHES: Json = {"stretches": {"*": [float]}}


def fitted_stretch(
    rows: ImageRows, train: Sequence[int], inspector: Inspector, store: Store, dry_run: bool, salt: str
) -> Rendering:
    """Only its `stretches` and `scales` count. A run with a `salt` takes over no stretch of other runs."""
    sample = sorted(set(train))[:STRETCH_IMAGES]  # rows are sorted by hash, so this is a random sample
    digests, reading = [rows.digests[row] for row in sample], (rows.rendering.bands, *rows.rendering.key)
    key, folder = key_of(FORMAT, digests, *reading, *filter(None, [salt])), f"audits/stretches/{key_of(reading, salt)}"

    def fit() -> Json:
        deep = rows.some([row for row in sample if inspector.may_be_deep(rows.names[row])])
        own = inspector.workers.call(_fitted, deep) if deep.names else _fitted(deep)
        return _continued(own, _earlier(store, folder, rows.digests)) if own["stretches"] else own

    record = store.cached_record(f"audits/stretch-{key}.json", FORMAT, fit, _STRETCHES, dry_run)
    if record["stretches"] and not dry_run and not store.exists(file := f"{folder}/{key}.json"):
        number = len(store.files(folder))
        store.write_record(file, record | {"number": number, "sample": digests, "dataset": key_of(rows.digests)})
    return Rendering.from_dict(record)


def _earlier(store: Store, folder: str, digests: list[str]) -> Json | None:
    """The latest stretch of an earlier version of this dataset. Other splits of the same images get their own."""
    shape, own, present = _STRETCHES | {"number": int, "sample": [str], "dataset": str}, key_of(digests), set(digests)
    files = (f"{folder}/{name}" for name in store.names(folder))
    records = filter(None, (store.read_record(file, FORMAT, shape=shape) for file in files))
    related = (r for r in records if len(present.intersection(r["sample"])) > KEPT_IMAGES * len(r["sample"]))
    return max((record for record in related if record["dataset"] != own), key=lambda r: r["number"], default=None)


def _continued(own: Json, earlier: Json | None) -> Json:
    if (
        not earlier
        or own["scales"] != earlier.get("scales", {})
        or not own["stretches"].keys() <= earlier["stretches"].keys()
    ):
        return own
    suits = all(_is_near(stretch, earlier["stretches"][kind]) for kind, stretch in own["stretches"].items())
    return own | {"stretches": earlier["stretches"]} if suits else own


def _is_near(stretch: Stretch, earlier: Stretch) -> bool:
    return bool(np.abs(np.subtract(stretch, earlier)).max() < MOST_DRIFT * (earlier[1] - earlier[0]))


def _fitted(rows: ImageRows) -> Json:
    """For each number type, one stretch. Images with other scale tags are converted to the commonest one."""
    found = rows.inspect(range(len(rows.names)), lambda data: deep_values(data, rows.rendering, STRETCH_SIDE))
    samples, stretches, scales = [each for each in found if isinstance(each, Sample)], {}, {}
    for kind in {sample.number_type for sample in samples}:
        alike = [sample for sample in samples if sample.number_type == kind]
        if steps := [sample.step for sample in alike if sample.step]:
            scales[kind] = statistics.mode(steps)
        values = [each.values * (each.step / scales[kind]) if each.step else each.values for each in alike]
        stretches[kind] = stretch_of(np.concatenate(values))
    return {"stretches": stretches, "scales": scales}
