"""What `rsic audit` prints."""

from collections.abc import Callable, Mapping
from typing import Any

from rsic.cli.console import add_row, new_table, number, out, say
from rsic.errors import listing

Json = Mapping[str, Any]

_ROWS: dict[str, Callable[[Json], str]] = {
    "images": lambda part: f"{part['images']:,}",
    "captions": lambda part: f"{part['captions']:,}",
    "distinct captions": lambda part: f"{part['distinct_captions']:,}",
    "repeated within an image": lambda part: f"{part['repeated_within_an_image']:,}",
    "captions seen in training": lambda part: number(part.get("share_seen_in_training"), ".0%"),
    "vocabulary": lambda part: f"{part['vocabulary']:,}",
    "words used once": lambda part: f"{part['words_used_once']:,}",
    "words not in training": lambda part: number(part.get("words_not_in_training"), ","),
    "words a caption": lambda part: "{mean:.1f} ({min}-{max})".format(**part["lengths"]),
}


def print_audit(audit: Json) -> None:
    parts = {**audit["by_split"], "all": audit}
    table = new_table("", *parts)
    for title, cell in _ROWS.items():
        add_row(table, title, *map(cell, parts.values()))
    out.print(table, "")
    if repeated := audit["most_repeated"][:3]:
        say("Most repeated:" + listing([f"{row['times']:,} x {row['caption'][:200]}" for row in repeated]))
    missing, unreadable = len(audit["missing_images"]), len(audit["unreadable_images"])
    compared = audit["images"] - audit["unnamed_images"] - missing - unreadable
    say(f"Images: {missing:,} missing, {unreadable:,} unreadable, {compared:,} compared.")
    if compared:
        identical, near = len(audit["identical_images"]), len(audit["near_identical_images"])
        within = audit["identical_within_a_split"]
        say(f"Copies: {identical:,} identical and {near:,} near-identical across splits; {within:,} within a split.")
    if audit["findings"]:
        say("\nFindings (--json names every image):" + listing([f"- {finding}" for finding in audit["findings"]]))
    else:
        say("\nNo findings.")
