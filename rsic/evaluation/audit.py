"""`rsic audit`: finding broken images, leakage between splits and repeated captions in a dataset."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from operator import attrgetter
from typing import Any

import numpy as np

from rsic.data.dataset import SPLITS, UNSPLIT, CaptionedImage, Dataset
from rsic.data.loading import read_dataset
from rsic.errors import count, some
from rsic.evaluation.caption_statistics import (
    TRAITS,
    captions_of,
    compare_held_out,
    describe_captions,
    overlap,
    raw_against_tokens,
)
from rsic.progress import Progress
from rsic.spec.loading import checked_settings
from rsic.store import StrPath, key_of
from rsic.vision.datasets import with_images
from rsic.vision.duplicates import NO_FINGERPRINTS, Fingerprints
from rsic.vision.groups import Grouping
from rsic.vision.images import for_files, which_are_rgb
from rsic.vision.readers import MISSING
from rsic.vision.rendering import ON_NODATA, OUTSIDE, Rendering

FORMAT = 1

NOTABLE_SHARE_SEEN = 0.1

UNSEEN_OVERLAP = (
    "rsic cannot detect overlap between JPEG crops. If several images were cut from one scene, name the scene in a "
    "column and set split_by. Otherwise, scores on random splits will be too high."
)
_EXAMPLES = 3
_HASHED_AT_ONCE = 1_000
_AUDITED = attrgetter("id", "file", "split", "group", "captions", "wordless_captions", "raw_and_tokens")
_LOSSY = (".jpg", ".jpeg", ".webp")  # their crops share no exact pixels, and they hold no footprint
_MISPLACED = {"shapes_outside": OUTSIDE, "shapes_on_nodata": ON_NODATA}

DUPLICATE_KINDS = {"identical": "identical_images", "near-identical": "near_identical_images"}
DUPLICATE_KINDS |= {"overlapping": "overlapping_images"}


def audit(
    dataset: StrPath,
    images: StrPath | None = None,
    *,
    text: str = "tokens",
    columns: Mapping[str, str | list[str]] | None = None,
    bands: Sequence[int] | str | None = None,
    split_by: str | None = None,
    chip_size: str | int | None = None,
) -> dict[str, Any]:
    """A dataset's statistics and problems. The arguments are the spec's keys of the same names."""
    given = {key: str(value) for key, value in {"images": images, "chip_size": chip_size}.items() if value is not None}
    spec = checked_settings({"columns": columns or {}, "bands": bands, "split_by": split_by} | given)
    captions = read_dataset(str(dataset), text, columns=spec.columns, split_by=spec.split_by)
    found = with_images(captions, spec)
    names, rendering = [image.file for image in found.images if image.file], Rendering.of(spec.bands)
    if rendering.spares_rgb:
        rendering = for_files(rendering, which_are_rgb(found.files, names))
    report = audit_dataset(found, *Fingerprints.read(found.files, names, rendering))
    # The report lists the missing images already, so add only the lines that have a hint.
    hints = [f"{name} {line}" for name, line in found.unfound.items() if not line.endswith(").")][:3]
    return report | {"findings": [*found.notes, *report["findings"], *hints]}


def audit_dataset(dataset: Dataset, pictures: Fingerprints | None, problems: Mapping[str, str] = {}) -> dict[str, Any]:
    """`pictures` has a row for each image with a readable file. It is None if the images were not read."""
    splits = {name: images for name in (*SPLITS, UNSPLIT) if (images := dataset.split(name))}
    training = set(captions_of(dataset.split("train")))
    by_split = {
        name: describe_captions(images) | (overlap(images, training) if training and name != "train" else {})
        for name, images in splits.items()
    }
    named = [image for image in dataset.images if image.file]
    lossy = sum(image.file.lower().endswith(_LOSSY) for image in named)
    report = {
        **describe_captions(dataset.images),
        "splits": {name: len(images) for name, images in splits.items()},
        "by_split": by_split,
        "tokeniser": dataset.tokenizer,
        "wordless_captions": dataset.wordless_captions,
        "uncaptioned_images": [image.file or image.id for image in dataset.images if not image.captions],
        "unnamed_images": len(dataset.images) - len(named),
        "raw_against_tokens": raw_against_tokens(dataset),
        "held_out": compare_held_out(dataset.split("val"), dataset.split("test"), training),
        "images_read": pictures is not None,
        **audit_images(
            [i for i in named if pictures and i.file not in problems], pictures or NO_FINGERPRINTS, problems
        ),
        "overlap_unchecked": 2 * lossy > len(named) and not any(i.group for i in named),
        "groups_across_splits": groups_across_splits(dataset.images),
    }
    return {"findings": list(findings(report)), **report}


def stored_audit(dataset: Dataset, grouping: Grouping, progress: Progress) -> dict[str, Any]:
    store, files, firsts = grouping.store, grouping.files, range(0, len(dataset.images), _HASHED_AT_ONCE)
    images = [key_of(list(map(_AUDITED, dataset.images[first : first + _HASHED_AT_ONCE]))) for first in firsts]
    file = f"audits/{key_of(FORMAT, images, dataset.tokenizer, files.digests, files.has_pixels, grouping.file)}.json"

    def compute() -> dict[str, Any]:
        progress.stage("Auditing the dataset")
        rows = [grouping.row_of[image.id] for image in dataset.images]
        pictures = grouping.pictures if files.has_pixels else None
        return grouping.workers.call(lambda: audit_dataset(dataset, pictures()[rows] if pictures else None))

    audit = store.cached_record(file, FORMAT, compute, {"findings": [str], "overlap_unchecked": bool})
    for finding in audit["findings"]:
        progress.note(finding)
    return audit


def findings(audit: Mapping[str, Any]) -> Iterator[str]:
    if not audit["images_read"]:
        yield "the images were not read, so duplicates across splits were not checked. `rsic audit` checks them."
    if missing := audit["missing_images"]:
        unchecked = " No image was compared." if len(missing) == audit["images"] else ""
        yield f"{count(len(missing), 'image')} missing: {some(missing, _EXAMPLES)}.{unchecked}"
    if unreadable := audit["unreadable_images"]:
        first = {problem: name for name, problem in reversed(unreadable.items())}
        examples = some([f"{name} {problem}" for problem, name in reversed(first.items())], _EXAMPLES)
        yield f"{count(len(unreadable), 'image')} unreadable{', such as' * (len(first) < len(unreadable))}: {examples}."
    for field, problem in _MISPLACED.items():
        if shapes := audit[field]:
            yield f"{count(len(shapes), 'shape')} {problem.removeprefix('lies ')}: {some(shapes)}."
    if audit["unnamed_images"]:
        yield f"{count(audit['unnamed_images'], 'image')} not checked, because of a missing file name."
    if uncaptioned := audit["uncaptioned_images"]:
        yield f"{count(len(uncaptioned), 'image')} with no caption: {some(uncaptioned, _EXAMPLES)}."
    if audit["wordless_captions"]:
        yield f"left out {count(audit['wordless_captions'], 'caption')} with no words."
    for kind, field in DUPLICATE_KINDS.items():
        if pairs := ["{image} ({split}) and {twin} ({twin_split})".format(**pair) for pair in audit[field]]:
            is_common = len(pairs) >= NOTABLE_SHARE_SEEN * (audit["images"] - audit["splits"].get("train", 0))
            effect = " Scores on these splits are too high. Keep such images in one split." * is_common
            yield f"{count(len(pairs), 'pair')} of {kind} images across splits: {some(pairs, _EXAMPLES)}.{effect}"
    if UNSPLIT in audit["splits"] and (overlapping := audit["overlapping_within_a_split"]):
        yield f"{count(overlapping, 'image')} overlapping an earlier one. The random splits keep them together."
    if UNSPLIT in audit["splits"] and audit["overlap_unchecked"]:
        yield UNSEEN_OVERLAP
    if groups := audit["groups_across_splits"]:
        yield f"{count(len(groups), 'value')} of split_by in more than one split: {some(groups, _EXAMPLES)}."
    if (seen := audit["by_split"].get("test", {}).get("share_seen_in_training", 0)) >= NOTABLE_SHARE_SEEN:
        yield f"{seen:.0%} of the test captions are identical to a training caption, so copying scores well."
    unlike = {TRAITS[name]: gap for name, gap in audit["held_out"].items() if gap["unlike"]}
    if gaps := [f"{trait} {gap['val']:.2f} against {gap['test']:.2f}" for trait, gap in unlike.items()]:
        yield f"the val and test splits differ ({'; '.join(gaps)}). State the split with every score."
    if (texts := audit["raw_against_tokens"]) and texts["differ"]:
        example = texts["examples"][0]
        yield (
            f"raw and tokens disagree in {count(texts['differ'], 'caption')} ({texts['differ_in_spelling']:,} in more "
            f"than punctuation), such as {example['raw'][:100]!r} and {example['tokens'][:100]!r}."
        )


def audit_images(
    images: Sequence[CaptionedImage], pictures: Fingerprints, problems: Mapping[str, str]
) -> dict[str, Any]:
    """`pictures` has a row for each of `images`, and `problems` says why each other file could not be read."""
    rows_of = {name: [row for row, i in enumerate(images) if i.split == name] for name in {i.split for i in images}}
    splits = {name: pictures[rows] for name, rows in rows_of.items()}

    pairs: dict[str, list[dict[str, Any]]] = {field: [] for field in DUPLICATE_KINDS.values()}
    for earlier, later in combinations([name for name in SPLITS if name in splits], 2):
        for row, copy in zip(rows_of[later], splits[later].duplicates_among(splits[earlier]), strict=True):
            if copy:
                pair: dict[str, Any] = {"image": images[row].file, "split": later}
                pair |= {"twin": images[rows_of[earlier][copy.row]].file, "twin_split": earlier}
                if copy.similarity:
                    pair["likeness"] = copy.similarity
                pairs[DUPLICATE_KINDS[copy.kind]].append(pair)
    return {
        **broken_images(problems),
        **pairs,
        "identical_within_a_split": sum(len(split) - len(np.unique(split.pixels)) for split in splits.values()),
        "overlapping_within_a_split": sum(
            int((split.first_overlapped() < np.arange(len(split))).sum()) for split in splits.values()
        ),
    }


def broken_images(problems: Mapping[str, str]) -> dict[str, Any]:
    kinds = {"missing_images": MISSING, **_MISPLACED}
    return {field: [name for name in problems if problems[name] == kind] for field, kind in kinds.items()} | {
        "unreadable_images": {name: problem for name, problem in problems.items() if problem not in kinds.values()}
    }


def groups_across_splits(images: Sequence[CaptionedImage]) -> list[str]:
    splits_of: dict[str, set[str]] = {}
    for image in images:
        if image.group and image.split in SPLITS:
            splits_of.setdefault(image.group, set()).add(image.split)
    return [group for group, splits in splits_of.items() if len(splits) > 1]
