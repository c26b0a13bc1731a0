"""The `rsic` command. Each subcommand imports what it needs, so that the quick ones stay quick."""

import atexit
import gc
import sys
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated, cast

import typer

import rsic
from rsic.cli import captioning, operating, reports
from rsic.cli.console import err, note, print_json, reported, say
from rsic.cli.options import (
    BandsOption,
    DeviceOption,
    JsonOption,
    RunArgument,
    SetOption,
    SpecArgument,
    StoreOption,
    VerboseOption,
)
from rsic.device import collect_garbage_seldom
from rsic.store import DEFAULT_STORE

DEMO_SCENES = "data/synthetic"
RESUME = "Interrupted. Finished work is stored: run again, without --fresh, to resume."

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

PredictionsArgument = Annotated[str, typer.Argument(help='COCO results: [{"image_id": 7, "caption": "a road"}, ...].')]
ReferencesArgument = Annotated[str, typer.Argument(help="A caption file in any format, or its folder.")]
SplitOption = Annotated[
    str | None, typer.Option(metavar="train|val|test|all", help="By default, the one that the predictions lie in.")
]
SubsetOption = Annotated[bool, typer.Option("--subset", help="Score only the images that have predictions.")]
TextOption = Annotated[str, typer.Option(metavar="tokens|raw", help="Which text of a Karpathy file counts.")]
MeteorOption = Annotated[bool, typer.Option(help="METEOR needs Java, and about ten seconds to start.")]
SpiceOption = Annotated[bool, typer.Option(help="SPICE needs Java and CoreNLP.")]


def _print_version(asked: bool) -> None:
    if asked:
        say(f"rsic {version('rsic')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Train, compare and benchmark image captioners for remote sensing."""


@app.command()
def run(
    spec: SpecArgument,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the trials and what is stored; do nothing.")] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Compute everything again.")] = False,
    verbose: VerboseOption = False,
) -> None:
    """Run a sweep, from images to ranked trials and a saved best model. The same command resumes it."""
    with reported(RESUME):
        from rsic.cli import sweeps

        if dry_run:
            sweeps.preview(spec, store, assignments or [], fresh)
        else:
            sweeps.sweep(spec, store, assignments or [], fresh, verbose)


@app.command()
def demo(store: StoreOption = DEFAULT_STORE, assignments: SetOption = None, verbose: VerboseOption = False) -> None:
    """Draw synthetic overhead scenes in data/synthetic, and run a small sweep on them."""
    with reported(RESUME):
        from rsic.cli import sweeps
        from rsic.data.synthetic import demo_spec

        err.print(f"Drawing synthetic scenes in {DEMO_SCENES}")
        sweeps.sweep(demo_spec(DEMO_SCENES), store, assignments or [], False, verbose)
        say("These scenes are synthetic: their scores say nothing about real imagery.")


@app.command()
def evaluate(
    run: RunArgument,
    dataset: Annotated[str | None, typer.Option(metavar="DATASET", help="Score on this, not the run's own.")] = None,
    store: StoreOption = DEFAULT_STORE,
    assignments: SetOption = None,
    as_json: JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Score a run's stored models again, as with --set beam_width=3 or on another dataset. Nothing is trained."""
    with reported():
        from rsic.cli import sweeps

        sweeps.evaluate(run, store, assignments or [], dataset, as_json, device)


@app.command()
def score(
    predictions: PredictionsArgument,
    references: ReferencesArgument,
    split: SplitOption = None,
    subset: SubsetOption = False,
    text: TextOption = "tokens",
    meteor: MeteorOption = True,
    spice: SpiceOption = True,
    as_json: JsonOption = False,
    per_image: Annotated[bool, typer.Option("--per-image", help="Print JSON, with each image's scores.")] = False,
) -> None:
    """Score anyone's predictions, with 95% intervals and a signature."""
    with reported():
        from rsic.cli.scores import print_scores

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
        (print_json if as_json or per_image else print_scores)(result)


@app.command()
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
    """Say whether two systems differ by more than chance, by a paired test over images."""
    with reported():
        from rsic.cli.scores import print_comparison

        files = predictions_a, predictions_b
        result = rsic.compare(
            *files, references, split=split, subset=subset, text=text, meteor=meteor, spice=spice, note=note
        )
        if as_json:
            print_json(result)
        else:
            print_comparison(result, *files)


@app.command()
def audit(
    dataset: Annotated[str, typer.Argument(help="A folder, a caption file or an s3:// address.")],
    images: Annotated[str | None, typer.Option(metavar="DIR", help="By default, within the dataset.")] = None,
    text: TextOption = "tokens",
    columns: Annotated[
        list[str] | None, typer.Option("--column", metavar="ROLE=NAME", help="As caption=desc. May be repeated.")
    ] = None,
    bands: BandsOption = None,
    split_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Report its values that stand in several splits.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what is wrong or odd in a dataset: repeats, leaks between splits, broken images."""
    with reported():
        from rsic.cli.audit import print_audit

        named: dict[str, list[str]] = {}
        for role, _, name in (column.partition("=") for column in columns or ()):
            named.setdefault(role, []).append(name)
        found = rsic.audit(dataset, images, text=text, columns=named, bands=bands, split_by=split_by)
        (print_json if as_json else print_audit)(found)


app.add_typer(captioning.app)
app.add_typer(reports.app)
app.add_typer(operating.app)


def main() -> None:
    collect_garbage_seldom()
    atexit.register(gc.freeze)  # or Python would spend a second collecting torch's objects before it exits
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # as standard error does
    app(prog_name="rsic")
