"""Random splits for a dataset that lacks them (seeded, 80/10/10, each group in one split), and default `max_words`."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from rsic.data.dataset import SPLITS, Dataset
from rsic.data.loading import splits_to_make
from rsic.data.splits import DRAWN_FILE, DRAWN_FORMAT, FREE_SPLITS, UNUSED, Split, read_drawn_splits, with_splits
from rsic.errors import InputError, count
from rsic.progress import Progress
from rsic.spec.schema import Spec
from rsic.spec.settings import MOST_WORDS, USUAL_WORDS, TrialConfig
from rsic.store import Json, key_of
from rsic.store.runs import RunFolder
from rsic.vision.duplicates import Fingerprints
from rsic.vision.features import stored_digests
from rsic.vision.groups import FEW_GROUPS, Grouping

HELD_OUT_SHARE = 0.1
FEWEST_HELD_OUT = 2
# Large groups cannot give the usual shares. Under these, a split is too small to represent the data.
LEAST_SHARE_OF_TARGET, LEAST_TRAINING_SHARE = 0.25, 0.3
# If whole groups of shapes leave less than this share for training, they are cut into regions.
SHAPES_TRAINING_SHARE, SMALLEST_REGION = 0.6, 16
_SPLIT_SETTINGS = ("split_seed", "split_by", "validate_on", "test_on", "bands", "stretch", "weights")

# A stray paragraph among thousands of sentences would make every untrained model decode for that long.
UNCUT_SHARE = 0.999


def splits_for(dataset: Dataset, grouping: Grouping, spec: Spec, earlier: Json, progress: Progress) -> Json | None:
    """The contents of `splits.json`, or None if the dataset has its own. `earlier` is the run's last results."""
    lacking = {*splits_to_make(dataset), *["val"] * (spec.validate_on == "train")}
    if not (wanted := [name for name in ("val", "test") if name in lacking]):
        return None
    return _kept(earlier, dataset, grouping, spec, progress) or _new_splits(dataset, grouping, spec, wanted, progress)


def _new_splits(dataset: Dataset, grouping: Grouping, spec: Spec, wanted: Sequence[str], progress: Progress) -> Json:
    """The result depends on the images' bytes and on `split_by` alone."""
    progress.stage("Splitting the dataset")
    free = [image for image in dataset.images if image.split in FREE_SPLITS]
    groups, digests, seed = grouping.groups(free), grouping.files.rows.digests, spec.split_seed
    names = [digests[grouping.row_of[image.id]] + image.group for image in free]
    assigned = _assign(names, groups, wanted, seed)
    if dataset.has_shapes and not spec.split_by and not _is_usable(Counter(assigned), wanted, SHAPES_TRAINING_SHARE):
        rows = [grouping.row_of[image.id] for image in free]
        assigned = grouping.workers.call(_by_region, names, groups, wanted, seed, grouping.pictures, rows)
    split_of = {image.id: split for image, split in zip(free, assigned, strict=True)}
    splits = {name: [i.id for i in dataset.images if split_of.get(i.id, i.split) == name] for name in SPLITS}

    sizes, largest = Counter(assigned), max(Counter(groups).values())
    if not _is_usable(sizes, wanted, LEAST_TRAINING_SHARE):
        raise InputError(f"{dataset.address} has {count(len(free), 'image')} to split, {_why_not(groups, spec)}")
    cause = f"{dataset.address} has no {' or '.join(wanted)} split"
    if spec.validate_on == "train":
        cause = "validate_on is train"
    made = ", ".join(f"{len(ids):,} {name}" for name, ids in splits.items())
    grouped = f", from {count(len(set(groups)), 'group')} that each stay in one split" * (largest > 1)
    if unused := [image.id for image in free if split_of[image.id] == UNUSED]:
        splits[UNUSED] = unused
        grouped = f", by region. It left out {count(len(unused), 'chip')} that would overlap a chip of another split"
    progress.note(f"{cause}, so split_seed {seed} chose {made}{grouped}. The run keeps them in {DRAWN_FILE}.")
    return {"format": DRAWN_FORMAT, "seed": seed, **splits}


def _is_usable(sizes: Counter[str], wanted: Sequence[str], training_share: float) -> bool:
    fewest = max(FEWEST_HELD_OUT, LEAST_SHARE_OF_TARGET * HELD_OUT_SHARE * sizes.total())
    fewest_to_train = max(FEWEST_HELD_OUT, training_share * sizes.total())
    return min(sizes[name] for name in wanted) >= fewest and sizes["train"] >= fewest_to_train


def _by_region(
    names: list[str],
    groups: list[int],
    wanted: Sequence[str],
    seed: int,
    load: Callable[[], Fingerprints],
    rows: list[int],
) -> list[str]:
    """The chips of adjacent parcels overlap in one chain. So regions are drawn, and chips on their borders left out."""
    pictures, target = load()[rows], max(round(HELD_OUT_SHARE * len(rows)), FEWEST_HELD_OUT)
    most, centres = max(target // FEW_GROUPS, min(target, SMALLEST_REGION)), pictures.corners.mean(axis=1)
    by_group = np.argsort(groups, kind="stable")
    waiting, regions = np.split(by_group, np.cumsum(np.bincount(groups))[:-1]), np.zeros(len(rows), np.int64)
    while waiting:
        if len(part := waiting.pop()) <= most:
            regions[part] = part[0]
        else:  # halve it across its longest extent
            along = centres[part, np.ptp(centres[part], axis=0).argmax()]
            waiting += np.array_split(part[np.argsort(along, kind="stable")], 2)
    assigned = np.array(_assign(names, regions.tolist(), wanted, seed), object)
    for split, kept in (("val", ["test"]), ("train", ["val", "test"])):
        own = np.flatnonzero(assigned == split)
        copies = pictures[own].duplicates_among(pictures[np.isin(assigned, kept)])
        assigned[own[[copy is not None for copy in copies]]] = UNUSED
    return assigned.tolist()


def _kept(earlier: Json, dataset: Dataset, grouping: Grouping, spec: Spec, progress: Progress) -> Json | None:
    """A stored run keeps its splits for as long as it keeps its trials, even if rsic would now split differently."""
    folder = RunFolder(grouping.store, spec.name)
    if "inputs" not in earlier or not (made := read_drawn_splits(folder)):
        return None
    then, inputs = Spec.model_validate(earlier["spec"]), earlier["inputs"]
    train = Split.of(with_splits(dataset, made).split("train"), grouping.row_of)
    digests = stored_digests(folder.store, next(iter(inputs["backbones"].values()))["features"])
    if (
        spec.split_by  # the column may have changed
        or any(getattr(then, key) != getattr(spec, key) for key in _SPLIT_SETTINGS)
        or (train.key, digests or grouping.files.rows.digests) != (inputs["train"], grouping.files.rows.digests)
        or not {*made["val"], *made["test"]} <= grouping.row_of.keys()
        or trials_at_length(then, words := default_length(train)) != trials_at_length(spec, words)
    ):
        return None
    progress.note(f"the run keeps its random splits, which are in {DRAWN_FILE}. --fresh makes new ones.")
    return made


def _assign(names: list[str], groups: list[int], wanted: Sequence[str], seed: int) -> list[str]:
    """Each image's split. Groups are ordered by their own hash, so adding images moves few of the others."""
    sizes, name_of = Counter(groups), {group: name for name, group in sorted(zip(names, groups, strict=True))[::-1]}
    target = max(round(HELD_OUT_SHARE * len(groups)), FEWEST_HELD_OUT)
    order = sorted(sizes, key=lambda group: key_of(seed, name_of[group]))
    room, split_of = dict.fromkeys(reversed(wanted), target), dict[int, str]()
    for group in order:
        if split := next((name for name in room if room[name] >= sizes[group]), None):
            room[split] -= sizes[group]
            split_of[group] = split
    # A split that large groups left half empty takes the smallest of them. The largest always trains.
    left = sorted((group for group in order if group not in split_of), key=sizes.__getitem__)[:-1]
    for split in room:
        if left and 2 * room[split] > target:
            split_of[left.pop(0)] = split
    return [split_of.get(group, "train") for group in groups]


def _why_not(groups: list[int], spec: Spec) -> str:
    if (largest := max(Counter(groups).values())) <= FEWEST_HELD_OUT:
        return (
            f"too few that differ: each of train, val and test needs {FEWEST_HELD_OUT}. "
            "Add images, or name the splits in the caption file."
        )
    by_column = f', or have one "{spec.split_by}"' if spec.split_by else ""
    return (
        f"but they form {count(len(set(groups)), 'group')}, and the largest has {largest:,} images. A group's images "
        f"overlap in a chain or are copies{by_column}, so separating them would put held-out ground into training. "
        "Add other places, cut tiles that do not overlap, or name the splits in the caption file. "
        "If the tiles do not overlap, check that each has its own georeferencing."
    )


def default_length(train: Split) -> int:
    lengths = [len(words) for image in train.captions for words in image]
    return int(np.clip(np.quantile(lengths, UNCUT_SHARE, method="higher"), USUAL_WORDS, MOST_WORDS))


def trials_at_length(spec: Spec, default: int) -> list[TrialConfig]:
    return spec.model_copy(update={"max_words": spec.max_words or [default]}).trials()
