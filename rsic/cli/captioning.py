"""The options of `rsic caption`, and which of them go together."""

from pathlib import PurePosixPath
from typing import Annotated

import typer

from rsic.cli.console import err, reported
from rsic.cli.options import BandsOption, DeviceOption, JsonOption, VerboseOption
from rsic.device import keep_freed_memory
from rsic.errors import InputError

_FORMS = {".json": "json", ".csv": "csv", ".txt": "text", ".geojson": "geojson"}

app = typer.Typer()


@app.command()
def caption(
    model: Annotated[str, typer.Argument(help="A run's best/ folder, on disk or S3.")],
    paths: Annotated[list[str], typer.Argument(help="Images, or folders of them, on disk or S3.")],
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV alone.")] = False,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="FILE", help="Write this .csv, .json, .txt or .geojson.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file --output, if it exists.")] = False,
    beam_width: Annotated[int | None, typer.Option(metavar="N", help="In place of the run's. 1 is greedy.")] = None,
    confidence: Annotated[
        bool, typer.Option("--confidence", help="Add the confidence, and the similarity to the training images.")
    ] = False,
    words: Annotated[int, typer.Option(metavar="N", help="Add the likeliest words at each step.")] = 0,
    nearest: Annotated[int, typer.Option(metavar="N", help="Add the nearest training images.")] = 0,
    bands: BandsOption = None,
    stretch: Annotated[
        str | None, typer.Option(metavar="LOW,HIGH", help="The values that become black and white, past 8 bits.")
    ] = None,
    tile: Annotated[
        str | None, typer.Option(metavar="256|150m", help="Caption by tiles of this side, into GeoJSON or CSV.")
    ] = None,
    any_scale: Annotated[
        bool, typer.Option("--any-scale", help="Accept a size or ground resolution far from the training images'.")
    ] = False,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Caption scenes on Ray, into the folder --output as GeoParquet.")
    ] = False,
    node_timeout_minutes: Annotated[
        float | None, typer.Option(metavar="N", help="With --distributed, wait this long for a node; by default 20.")
    ] = None,
    device: DeviceOption = "auto",
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Run the code that the model holds.")] = False,
    verbose: VerboseOption = False,
) -> None:
    """Caption images or whole scenes with a saved model."""
    with reported("Interrupted. Run the same command to resume." if distributed else "Interrupted."):
        from rsic.cli import captions
        from rsic.cli.display import Display
        from rsic.inference.captioner import load

        form = _form(output, as_json, as_csv, bool(tile), distributed)
        if form.startswith("geo") and (words or nearest):
            raise InputError("--words and --nearest are for single images, and a map has no place for them.")
        on_ray = None
        if distributed:
            if overwrite:
                raise InputError("--overwrite is for a file. A --distributed folder resumes: leave it out.")
            from rsic.pipeline.archive import RayOptions

            on_ray = RayOptions.of(device, node_timeout_minutes, verbose)
        elif node_timeout_minutes is not None:
            raise InputError("--node-timeout-minutes is for a cluster's nodes. Add --distributed, or leave it out.")
        target = captions.Target(output, overwrite)
        if not distributed:
            target.check()
        keep_freed_memory()
        with Display(err) as display:
            captioner = load(
                model,
                trust_code,
                beam_width=beam_width,
                bands=bands,
                stretch=stretch,
                any_scale=any_scale,
                device="auto" if distributed else device,  # the driver of GPU workers needs no GPU
                note=display.note,
            )
            if not form.startswith("geo"):
                records = captioner.describe(paths, confidence=confidence, words=words, nearest=nearest, tile=tile)
                failures = captions.write_records(records, form, target, display)
            else:
                from rsic.cli.scenes import write_scenes

                failures = write_scenes(captioner, paths, tile, target, on_ray, display)
    if failures:
        raise typer.Exit(1)


def _form(output: str | None, as_json: bool, as_csv: bool, has_tile: bool, distributed: bool) -> str:
    named = _FORMS.get(PurePosixPath(output or "").suffix.lower())
    if distributed:
        if not output or named or as_json or as_csv:
            raise InputError(
                "--distributed writes GeoParquet into a folder. Give --output FOLDER, and no other format."
            )
        return "geoparquet"
    if output and not named:
        raise InputError(f"--output {output}: end the name in {', '.join(_FORMS)}. GeoParquet needs --distributed.")
    forms = {named, as_json and "json", as_csv and "csv"} - {None, False}
    if has_tile and forms <= {"json"}:
        forms.add("geojson")
    if "geojson" in forms:
        forms.discard("json")  # GeoJSON is JSON
    if len(forms) > 1:
        raise InputError(f"the options ask for {' and '.join(sorted(map(str, forms)))}. Choose one.")
    return str(forms.pop()) if forms else "text"
