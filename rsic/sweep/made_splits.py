"""Splits for a dataset that lacks them: seeded, 80/10/10, and with the copies of an image in one split."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rsic.auditing.images import groups_of_copies
from rsic.data.dataset import SPLITS, UNSPLIT, Dataset
from rsic.data.loading import splits_to_make
from rsic.errors import InputError, count
from rsic.spec import Spec
from rsic.store import Store, key_of
from rsic.sweep.image_files import ImageFiles
from rsic.sweep.progress import Progress
from rsic.sweep.run_folder import RunFolder

FORMAT = 1
FILE = "splits.json"
HELD_OUT_SHARE = 0.1
FEWEST_HELD_OUT = 2

_FREE = ("train", UNSPLIT)


def make_splits(
    dataset: Dataset, files: ImageFiles, spec: Spec, store: Store, progress: Progress, dry_run: bool
) -> dict[str, Any] | None:
    """The contents of `splits.json`, or None if the dataset has its own. It depends on the images' bytes alone."""
    seed, lacking = spec.split_seed, {*splits_to_make(dataset), *["val"] * (spec.validate_on == "train")}
    if not (wanted := [name for name in ("val", "test") if name in lacking]):
        return None
    pairs = list(zip(dataset.images, files.digests, strict=True))
    free = [digest for image, digest in pairs if image.split in _FREE]
    file = f"audits/splits-{key_of(FORMAT, sorted(free), wanted, seed, *files.rows.rendering.key)}.json"
    if (made := store.read_record(file, FORMAT)) is None:
        progress.stage("Splitting the dataset")
        name_of, distinct = dict(zip(files.rows.digests, files.rows.names, strict=True)), sorted(set(free))
        groups: Sequence[int] = range(len(distinct))
        if files.has_pixels:
            groups = groups_of_copies(files.rows.files, [name_of[each] for each in distinct], files.rows.rendering)
        made = {"format": FORMAT, "held_out": _drawn(free, dict(zip(distinct, groups, strict=True)), wanted, seed)}
        if not dry_run:
            store.write_json(file, made)
    splits: dict[str, list[int | str]] = {name: [] for name in SPLITS}
    for image, digest in pairs:
        split = made["held_out"].get(digest, "train") if image.split in _FREE else image.split
        splits.get(split, []).append(image.id)
    if min(map(len, splits.values())) < FEWEST_HELD_OUT:
        raise InputError(
            f"{dataset.address} has {count(len(free), 'image')} to split, too few that differ: each of train, val and "
            f"test needs {FEWEST_HELD_OUT}. Add images, or name the splits in the caption file."
        )
    sizes = ", ".join(f"{len(ids):,} {name}" for name, ids in splits.items())
    cause = (
        "validate_on is train"
        if spec.validate_on == "train"
        else f"{dataset.address} has no {' or '.join(wanted)} split"
    )
    progress.note(f"{cause}, so split_seed {seed} drew {sizes}. The run keeps them in {FILE}.")
    return {"format": FORMAT, "seed": seed, **splits}


def with_splits(dataset: Dataset, splits: dict[str, Any] | None) -> Dataset:
    if not splits:
        return dataset
    split_of = {identity: name for name in SPLITS for identity in splits[name]}
    images = (replace(i, split=split_of.get(i.id, "train")) if i.split in _FREE else i for i in dataset.images)
    return replace(dataset, images=tuple(images))


def with_splits_of_run(dataset: Dataset, folder: RunFolder) -> Dataset:
    return with_splits(dataset, folder.store.read_record(folder.file(FILE), FORMAT))


def _drawn(digests: list[str], group_of: dict[str, int], wanted: Sequence[str], seed: int) -> dict[str, str]:
    """Groups go by a hash of their own, so a few more images move few of the others."""
    groups: dict[int, list[str]] = {}
    for digest in sorted(digests):
        groups.setdefault(group_of[digest], []).append(digest)
    room = dict.fromkeys(reversed(wanted), max(round(HELD_OUT_SHARE * len(digests)), FEWEST_HELD_OUT))
    held_out: dict[str, str] = {}
    for group in sorted(groups.values(), key=lambda group: key_of(seed, group[0])):
        if split := next((name for name in room if room[name] >= len(group)), None):
            room[split] -= len(group)
            held_out |= dict.fromkeys(group, split)
    return held_out
