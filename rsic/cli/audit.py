"""`rsic audit`."""

from typing import Annotated

from typer import Argument, Option

import rsic
from rsic.cli.console import add_row, new_table, out, print_json, reported, say
from rsic.cli.options import BandsOption, JsonOption, TextOption
from rsic.errors import listing
from rsic.store import Json


@reported()
def audit(
    dataset: Annotated[str, Argument(help="Name a dataset's folder or caption file, on disk or on S3.")],
    images: Annotated[str | None, Option(metavar="DIR", help="Read the images from this folder.")] = None,
    text: TextOption = "tokens",
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="ROLE=NAME", help="Name a column, as in caption=desc. You can repeat this flag."),
    ] = None,
    bands: BandsOption = None,
    split_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Report the values of this column that occur in several splits.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check a dataset for duplicates, leaks and broken images.

    It finds repeated captions, and images that are copied or overlap across the dataset splits.
    """
    named: dict[str, list[str]] = {}
    for role, _, name in (column.partition("=") for column in columns or ()):
        named.setdefault(role, []).append(name)
    found = rsic.audit(dataset, images, text=text, columns=named, bands=bands, split_by=split_by)
    (print_json if as_json else _print_audit)(found)


def _print_audit(audit: Json) -> None:
    from rsic.reporting.wording import AUDIT_ROWS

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
        unchecked = " Overlap between JPEG crops is rarely detected." * audit["overlap_unchecked"]
        across, within = len(audit["overlapping_images"]), audit["overlapping_within_a_split"]
        say(f"Overlapping images: {across:,} across splits; {within:,} within a split.{unchecked}")
    if audit["findings"]:
        say("\nFindings (--json names every image):" + listing([f"- {finding}" for finding in audit["findings"]]))
    else:
        say("\nNo findings.")
