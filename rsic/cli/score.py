"""`rsic score`, `compare` and `audit`, which read files of captions. `compare` also takes runs and models."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rsic
from rsic.cli import (
    BandsOption,
    DeviceOption,
    ImagesOption,
    JsonOption,
    KeepOverlapsOption,
    SetOption,
    StoreOption,
    TextOption,
    TrustCodeOption,
    overrides_of,
)
from rsic.cli.console import Display, add_row, groups_table, new_table, note, out, print_json, reported, say
from rsic.data.dataset import UNSPLIT
from rsic.errors import InputError, count, listing
from rsic.reporting.formatting import AUDIT_ROWS, csv_text, difference, interval, number, p_value
from rsic.store import DEFAULT_STORE, Json

PredictionsArgument = Annotated[str, Argument(help="Name a file of predictions: JSON, JSON lines, CSV, TSV or text.")]
SystemArgument = Annotated[
    str, Argument(help="Name a file of predictions, a run, RUN:LABEL for one of its configurations, or a saved model.")
]
ReferencesArgument = Annotated[
    list[str] | None,
    Argument(
        help="Name a file of reference captions, its folder, or several files with a line for each prediction. "
        "Leave it out if the predictions have their references beside them."
    ),
]
ColumnOption = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name the field of the prediction, reference, image, id or split, as in prediction=answer. "
        "You can repeat this flag.",
    ),
]
SplitOption = Annotated[
    str | None,
    Option(metavar="train|val|test|all", help="Score this split. The default is the split of the predicted images."),
]
SubsetOption = Annotated[bool, Option("--subset", help="Score only the images that have predictions.")]
MeteorOption = Annotated[bool, Option(help="Compute METEOR, which needs Java and about ten seconds to start.")]
SpiceOption = Annotated[bool, Option(help="Compute SPICE, which needs Java and CoreNLP.")]
BertScoreOption = Annotated[
    str | None, Option(metavar="ENCODER", help="Compute BERTScore with this model, such as FacebookAI/roberta-large.")
]


@reported()
def score(
    predictions: PredictionsArgument,
    references: ReferencesArgument = None,
    columns: ColumnOption = None,
    split: SplitOption = None,
    subset: SubsetOption = False,
    text: TextOption = "tokens",
    meteor: MeteorOption = True,
    spice: SpiceOption = True,
    bertscore: BertScoreOption = None,
    as_json: JsonOption = False,
    per_image: Annotated[bool, Option("--per-image", help="Print JSON with each image's captions and scores.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print each image's captions and scores as CSV.")] = False,
    group_by: Annotated[
        str | None, Option(metavar="COLUMN|folder|prefix", help="Also score each group of images, such as each class.")
    ] = None,
) -> None:
    """Score a file of predicted captions from any system.

    Each metric has a 95% confidence interval. A signature records how the scores were computed.
    """
    if as_csv and as_json:
        raise InputError("--csv and --json are two formats of the output. Leave one out.")
    result = rsic.score(
        predictions,
        _files(references),
        columns=_roles(columns, "prediction"),
        split=split,
        subset=subset,
        text=text,
        meteor=meteor,
        spice=spice,
        bertscore=bertscore,
        per_image=per_image or as_csv,
        group_by=group_by,
        note=note,
    )
    (_print_csv if as_csv else print_json if as_json or per_image else print_scores)(result)


@reported()
def compare(
    predictions_a: SystemArgument,
    predictions_b: SystemArgument,
    references: ReferencesArgument = None,
    store: StoreOption = DEFAULT_STORE,
    columns: ColumnOption = None,
    split: SplitOption = None,
    subset: SubsetOption = False,
    text: TextOption = "tokens",
    meteor: MeteorOption = True,
    spice: SpiceOption = True,
    bertscore: BertScoreOption = None,
    dataset: Annotated[
        str | None, Option(metavar="DATASET", help="Compare two saved models on the images that neither has seen.")
    ] = None,
    images: ImagesOption = None,
    keep_overlaps: KeepOverlapsOption = False,
    assignments: SetOption = None,
    device: DeviceOption = "auto",
    trust_code: TrustCodeOption = False,
    as_json: JsonOption = False,
) -> None:
    """Test whether two systems' scores differ significantly.

    Each is a file of predictions, a run or a saved model. The test is paired over images, and over the seeds of runs.
    """
    files, roles = (predictions_a, predictions_b), _roles(columns, "caption" if dataset else "prediction")
    with Display() as display:
        result = rsic.compare(
            *files,
            _files(references),
            store=store,
            columns=roles,
            split=split,
            subset=subset,
            text=text,
            meteor=meteor,
            spice=spice,
            bertscore=bertscore,
            dataset=dataset,
            overrides=overrides_of(assignments, images) if assignments or images else None,
            device=device,
            trust_code=trust_code,
            keep_overlaps=keep_overlaps,
            note=note,
            progress=display,
        )
    if as_json:
        print_json(result)
    elif "left_out" in result:
        say(f"A: {about_model(result['a'])}\nB: {about_model(result['b'])}\n{_images(result)} that neither has seen")
        _print_differences(result)
        say(f"Signature: {result['signature']}")
    elif "settings" in result:
        _print_runs_compared(result)
    else:
        named = roles.get("prediction", [])
        suffixes = [f", {name}" for name in named] if len(named) == len(files) else ["", ""]
        _print_comparison(result, *(file + suffix for file, suffix in zip(files, suffixes, strict=True)))


def _files(references: list[str] | None) -> list[str | Path] | None:
    """A path cannot be mistaken for a caption, even if the file is absent."""
    return [each if "://" in each else Path(each) for each in references] if references else None


def _roles(columns: list[str] | None, default: str) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for role, equals, name in (column.partition("=") for column in columns or ()):
        named.setdefault(role.strip().lower() if equals else default, []).append(name if equals else role)
    return named


def _metrics_of(result: Json) -> dict[str, Any]:
    """BERTScore has a row only if it was asked for."""
    from rsic.metrics.registry import METRICS

    return {name: each for name, each in METRICS.items() if name != "bertscore" or "|bertscore:" in result["signature"]}


def print_scores(result: Json) -> None:
    say(_images(result))
    table = new_table("metric", "score", "95% interval")
    for name, metric in _metrics_of(result).items():
        add_row(table, metric.title, number(result["scores"][name]), interval(result["intervals"][name]))
    out.print(table, "")
    if "by_group" in result:
        out.print(groups_table(result["by_group"]), "")
    say(f"Signature: {result['signature']}")


def about_model(system: Json) -> str:
    about = system["about"]
    return system["model"] + (f", trained on {about['dataset']} and saved on {about['date']}" if about else "")


def _print_csv(result: Json) -> None:
    rows = result["per_image"]
    sys.stdout.write(
        csv_text(
            [
                row | {"references": None} | {f"reference_{n}": text for n, text in enumerate(row["references"], 1)}
                for row in rows
            ]
        )
    )


def _print_comparison(result: Json, file_a: str, file_b: str) -> None:
    say(f"A: {file_a}\nB: {file_b}\n{_images(result)}")
    _print_differences(result)
    say("The test covers only these two files. Another seed of either model may score differently.")
    say(f"Signature: {result['signature']}")


def _print_runs_compared(result: Json) -> None:
    from rsic.reporting.wording import about_pair

    for letter, side in zip("AB", (result["a"], result["b"]), strict=True):
        seeds = f" (the mean of {side['seeds']} seeds)" * (side["seeds"] > 1)
        say(f"{letter}: {side['run']}{':' * bool(side['label'])}{side['label']}{seeds}")
    if result["settings"]:
        table = new_table("setting", "A", "B")
        for column in table.columns:
            column.no_wrap, column.overflow = False, "fold"
        for key, values in result["settings"].items():
            add_row(table, key, *("-" if value is None else str(value) for value in values))
        out.print("", table, "")
    say(_images(result))
    _print_differences(result)
    say(f"{about_pair(result)}\nSignature: {result['signature']}")


def _print_differences(result: Json) -> None:
    tested = ["95% interval", "p", "verdict"] if result["verdict"] else []
    table = new_table("metric", "A", "B", "A - B", *tested)
    for name, metric in _metrics_of(result).items():
        if test := result["differences"][name]:
            cells = [*difference(test), p_value(test["p_value"]), test["verdict"]] if tested else difference(test)[:1]
        else:
            cells = ["-"] * (3 if tested else 1)
        add_row(table, metric.title, *(number(result[side]["scores"][name]) for side in "ab"), *cells)
    out.print(table, "")
    gap, bounds = difference(result["differences"]["cider"])
    if tested:
        say(f"Verdict, by CIDEr: {result['verdict']}. A - B is {gap}, with a 95% confidence interval of {bounds}.")
    else:
        say(f"There is no verdict. A - B is {gap} CIDEr.")


def _images(result: Json) -> str:
    return count(result["images"], "image") + ("" if result["split"] == UNSPLIT else f" of the {result['split']} split")


@reported()
def audit(
    dataset: Annotated[str, Argument(help="Name a dataset's folder or caption file, on disk or on S3.")],
    images: ImagesOption = None,
    text: TextOption = "tokens",
    columns: Annotated[
        list[str] | None,
        Option("--column", metavar="ROLE=NAME", help="Name a column, as in caption=desc. You can repeat this flag."),
    ] = None,
    bands: BandsOption = None,
    split_by: Annotated[
        str | None, Option(metavar="COLUMN", help="Report the values of this column that occur in several splits.")
    ] = None,
    chip_size: Annotated[
        str | None, Option(metavar="256|150m", help="Cut chips of at least this size around the dataset's shapes.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check a dataset for duplicates, leaks and broken images.

    It finds repeated captions, and images that are copied or overlap across the dataset splits.
    """
    named = _roles(columns, "caption")
    found = rsic.audit(dataset, images, text=text, columns=named, bands=bands, split_by=split_by, chip_size=chip_size)
    (print_json if as_json else _print_audit)(found)


def _print_audit(audit: Json) -> None:
    parts = {**audit["by_split"], "all": audit}
    table = new_table("", *parts)
    for title, cell in AUDIT_ROWS.items():
        add_row(table, title, *map(cell, parts.values()))
    out.print(table, "")
    if repeated := audit["most_repeated"][:3]:
        say("Most repeated:" + listing([f"{row['times']:,} x {row['caption'][:200]}" for row in repeated]))
    missing, unreadable = len(audit["missing_images"]), len(audit["unreadable_images"])
    misplaced = len(audit["shapes_outside"]) + len(audit["shapes_on_nodata"])
    compared = audit["images"] - audit["unnamed_images"] - missing - unreadable - misplaced
    uncovered = f"{misplaced:,} outside the scenes or on nodata, " * bool(misplaced)
    say(f"Images: {missing:,} missing, {unreadable:,} unreadable, {uncovered}{compared:,} compared.")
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
