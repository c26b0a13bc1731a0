"""`rsic score` and `rsic compare`."""

from collections.abc import Mapping
from typing import Annotated, Any

from typer import Argument, Option

import rsic
from rsic.cli.console import add_row, new_table, note, out, print_json, reported, say
from rsic.cli.options import JsonOption, TextOption
from rsic.data.dataset import UNSPLIT
from rsic.errors import count

PredictionsArgument = Annotated[
    str, Argument(help='Name a file of predictions, such as [{"image_id": 7, "caption": "a road"}, ...].')
]
ReferencesArgument = Annotated[str, Argument(help="Name a file of reference captions, or its folder.")]
SplitOption = Annotated[
    str | None,
    Option(metavar="train|val|test|all", help="Score this split. The default is the split of the predicted images."),
]
SubsetOption = Annotated[bool, Option("--subset", help="Score only the images that have predictions.")]
MeteorOption = Annotated[bool, Option(help="Compute METEOR, which needs Java and about ten seconds to start.")]
SpiceOption = Annotated[bool, Option(help="Compute SPICE, which needs Java and CoreNLP.")]


@reported()
def score(
    predictions: PredictionsArgument,
    references: ReferencesArgument,
    split: SplitOption = None,
    subset: SubsetOption = False,
    text: TextOption = "tokens",
    meteor: MeteorOption = True,
    spice: SpiceOption = True,
    as_json: JsonOption = False,
    per_image: Annotated[bool, Option("--per-image", help="Print JSON with each image's scores.")] = False,
) -> None:
    """Score a file of predicted captions from any system.

    Each metric has a 95% confidence interval. A signature records how the scores were computed.
    """
    result = rsic.score(
        predictions,
        references,
        split=split,
        subset=subset,
        text=text,
        meteor=meteor,
        spice=spice,
        per_image=per_image,
        note=note,
    )
    (print_json if as_json or per_image else _print_scores)(result)


@reported()
def compare(
    predictions_a: PredictionsArgument,
    predictions_b: PredictionsArgument,
    references: ReferencesArgument,
    split: SplitOption = None,
    subset: SubsetOption = False,
    text: TextOption = "tokens",
    meteor: MeteorOption = True,
    spice: SpiceOption = True,
    as_json: JsonOption = False,
) -> None:
    """Test whether two systems' scores differ significantly.

    The significance test is paired by image.
    """
    files = predictions_a, predictions_b
    result = rsic.compare(
        *files, references, split=split, subset=subset, text=text, meteor=meteor, spice=spice, note=note
    )
    if as_json:
        print_json(result)
    else:
        _print_comparison(result, *files)


def _print_scores(result: Mapping[str, Any]) -> None:
    from rsic.metrics.registry import METRICS
    from rsic.reporting.wording import interval, number

    say(_images(result))
    table = new_table("metric", "score", "95% interval")
    for name, metric in METRICS.items():
        add_row(table, metric.title, number(result["scores"][name]), interval(result["intervals"][name]))
    out.print(table, "")
    say(f"Signature: {result['signature']}")


def _print_comparison(result: Mapping[str, Any], file_a: str, file_b: str) -> None:
    from rsic.metrics.registry import METRICS
    from rsic.reporting.wording import difference, number, p_value

    say(f"A: {file_a}\nB: {file_b}\n{_images(result)}")
    table = new_table("metric", "A", "B", "A - B", "95% interval", "p", "verdict")
    for name, metric in METRICS.items():
        test = result["differences"][name]
        cells = ["-"] * 3 if test is None else [*difference(test), p_value(test["p_value"]), test["verdict"]]
        add_row(table, metric.title, *(number(result[side]["scores"][name]) for side in "ab"), *cells)
    out.print(table, "")
    gap, bounds = difference(result["differences"]["cider"])
    say(f"Verdict, by CIDEr: {result['verdict']}. A - B is {gap}, with a 95% confidence interval of {bounds}.")
    say("The test covers only these two files. Another seed of either model may score differently.")
    say(f"Signature: {result['signature']}")


def _images(result: Mapping[str, Any]) -> str:
    return count(result["images"], "image") + ("" if result["split"] == UNSPLIT else f" of the {result['split']} split")
