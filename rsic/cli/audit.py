"""What `rsic audit` prints."""

from rsic.cli.console import add_row, new_table, out, say
from rsic.errors import listing
from rsic.reporting.wording import AUDIT_ROWS
from rsic.store import Json


def print_audit(audit: Json) -> None:
    parts = {**audit["by_split"], "all": audit}
    table = new_table("", *parts)
    for title, cell in AUDIT_ROWS.items():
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
        unchecked = " Overlap between JPEG crops is seldom found." * audit["overlap_unchecked"]
        across, within = len(audit["overlapping_images"]), audit["overlapping_within_a_split"]
        say(f"Overlapping images: {across:,} across splits; {within:,} within a split.{unchecked}")
    if audit["findings"]:
        say("\nFindings (--json names every image):" + listing([f"- {finding}" for finding in audit["findings"]]))
    else:
        say("\nNo findings.")
