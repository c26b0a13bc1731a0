"""What in an audit changes how a score should be read, a sentence each."""

from collections.abc import Iterator, Mapping
from typing import Any

from rsic.auditing.held_out import TRAITS
from rsic.auditing.images import KINDS
from rsic.data.dataset import UNSPLIT
from rsic.errors import count, some

NOTABLE_SHARE_SEEN = 0.1

UNSEEN_OVERLAP = (
    "overlap cannot be found between JPEG crops. If several images were cut from one scene, name the scene in a column "
    "and set split_by, or scores on drawn splits will be too high."
)
_NAMED = 3


def findings(audit: Mapping[str, Any]) -> Iterator[str]:
    if not audit["images_read"]:
        yield "the images were not read, so copies across splits are unchecked. `rsic audit` looks for them."
    if missing := audit["missing_images"]:
        unchecked = " No image was compared." if len(missing) == audit["images"] else ""
        yield f"{count(len(missing), 'image')} missing: {some(missing, _NAMED)}.{unchecked}"
    if unreadable := [f"{name} {problem}" for name, problem in audit["unreadable_images"].items()]:
        yield f"{count(len(unreadable), 'image')} unreadable: {some(unreadable, _NAMED)}."
    if audit["unnamed_images"]:
        yield f"{count(audit['unnamed_images'], 'image')} not checked, for want of a file name."
    if uncaptioned := audit["uncaptioned_images"]:
        yield f"{count(len(uncaptioned), 'image')} with no caption: {some(uncaptioned, _NAMED)}."
    if audit["wordless_captions"]:
        yield f"left out {count(audit['wordless_captions'], 'caption')} with no words."
    for kind, field in KINDS.items():
        if pairs := ["{image} ({split}) and {twin} ({twin_split})".format(**pair) for pair in audit[field]]:
            is_common = len(pairs) >= NOTABLE_SHARE_SEEN * (audit["images"] - audit["splits"].get("train", 0))
            effect = " Scores on these splits are too high. Keep such images in one split." * is_common
            yield f"{count(len(pairs), 'pair')} of {kind} images across splits: {some(pairs, _NAMED)}.{effect}"
    if UNSPLIT in audit["splits"] and (overlapping := audit["overlapping_within_a_split"]):
        yield f"{count(overlapping, 'image')} overlapping an earlier one. Splits that rsic draws keep them together."
    if UNSPLIT in audit["splits"] and audit["overlap_unchecked"]:
        yield UNSEEN_OVERLAP
    if groups := audit["groups_across_splits"]:
        yield f"{count(len(groups), 'value')} of split_by in more than one split: {some(groups, _NAMED)}."
    if (seen := audit["by_split"].get("test", {}).get("share_seen_in_training", 0)) >= NOTABLE_SHARE_SEEN:
        yield f"{seen:.0%} of the test captions stand word for word in training, so copying is rewarded."
    unlike = {TRAITS[name]: gap for name, gap in audit["held_out"].items() if gap["unlike"]}
    if gaps := [f"{trait} {gap['val']:.2f} against {gap['test']:.2f}" for trait, gap in unlike.items()]:
        yield f"val and test are unlike each other ({'; '.join(gaps)}). Name the split beside every score."
    if (texts := audit["raw_against_tokens"]) and texts["differ"]:
        example = texts["examples"][0]
        yield (
            f"raw and tokens disagree in {count(texts['differ'], 'caption')} ({texts['differ_in_spelling']:,} in more "
            f"than punctuation), such as {example['raw'][:100]!r} and {example['tokens'][:100]!r}."
        )
