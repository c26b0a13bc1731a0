"""`rsic caption` and `rsic export`, and which options can be combined. `caption_output.py` writes the captions."""

from pathlib import PurePosixPath
from typing import Annotated

from typer import Argument, Exit, Option

import rsic
from rsic.cli import BandsOption, DeviceOption, JsonOption, VerboseOption
from rsic.cli.console import Display, reported, say
from rsic.device import keep_freed_memory
from rsic.errors import InputError

_FORMS = {".json": "json", ".csv": "csv", ".txt": "text", ".geojson": "geojson"}


def caption(
    model: Annotated[str, Argument(help="Name a run's best/ folder, on disk or on S3.")],
    paths: Annotated[list[str], Argument(help="Name images or folders of images, on disk or on S3.")],
    as_json: JsonOption = False,
    as_csv: Annotated[bool, Option("--csv", help="Print only CSV to standard output.")] = False,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write a .csv, .json, .txt or .geojson file.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the --output file if it exists.")] = False,
    beam_width: Annotated[int | None, Option(metavar="N", help="Decode with this beam width. 1 is greedy.")] = None,
    confidence: Annotated[bool, Option("--confidence", help="Add confidence and similarity scores.")] = False,
    words: Annotated[int, Option(metavar="N", help="Add the N most probable words at each step.")] = 0,
    nearest: Annotated[int, Option(metavar="N", help="Add the N nearest training images.")] = 0,
    bands: BandsOption = None,
    stretch: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="Map these pixel values to black and white, in images of over 8 bits."),
    ] = None,
    tile: Annotated[str | None, Option(metavar="256|150m", help="Caption tiles of this size.")] = None,
    any_scale: Annotated[
        bool, Option("--any-scale", help="Accept a size or ground resolution far from that of the training images.")
    ] = False,
    distributed: Annotated[
        bool, Option("--distributed", help="Caption scenes on Ray, and write GeoParquet into the --output folder.")
    ] = False,
    node_timeout_minutes: Annotated[
        float | None, Option(metavar="N", help="With --distributed, wait this long for a node. The default is 20.")
    ] = None,
    device: DeviceOption = "auto",
    trust_code: Annotated[bool, Option("--trust-code", help="Run any Python code in the saved model.")] = False,
    verbose: VerboseOption = False,
) -> None:
    """Caption images or large scenes with a saved model.

    A large georeferenced scene is cut into tiles. With --tile, the output is GeoJSON unless you choose CSV or text.
    """
    with reported("Interrupted. Run the same command to resume." if distributed else "Interrupted."):
        from rsic.cli.caption_output import Target, write_records, write_scenes

        form = _form(output, as_json, as_csv, bool(tile), distributed)
        if form.startswith("geo") and (words or nearest):
            raise InputError("--words and --nearest cannot be written to a map. Remove them, or use --csv.")
        if distributed and overwrite:
            raise InputError("--overwrite is for a file, and --distributed resumes in its folder. Remove --overwrite.")
        if node_timeout_minutes is not None and not distributed:
            raise InputError("--node-timeout-minutes is only for a cluster. Add --distributed, or remove this flag.")
        target, on_ray = Target(output, overwrite), None
        if distributed:
            from rsic.pipeline.archive import RayOptions

            on_ray = RayOptions.of(device, node_timeout_minutes, verbose)
        else:
            target.check()
        keep_freed_memory()
        with Display() as display:
            captioner = rsic.load(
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
                failures = write_records(records, form, target, display)
            else:
                failures = write_scenes(captioner, paths, tile, target, on_ray, display)
    if failures:
        raise Exit(1)


@reported()
def export(
    model: Annotated[str, Argument(help="Name a run's best/ folder, on disk or on S3.")],
    merged: Annotated[str, Option(metavar="FOLDER", help="Write the base model with its adapter merged into it.")],
) -> None:
    """Export a vision-language model for transformers or vLLM.

    The folder has the processor, the decoding settings and the prompt too.
    """
    about = rsic.export(model, merged=merged)
    say(f"Merged model: {merged}")
    say(f"Resize each image to {about['image_size']} x {about['image_size']} pixels. The prompt is in prompt.json.")


def _form(output: str | None, as_json: bool, as_csv: bool, has_tile: bool, distributed: bool) -> str:
    named = _FORMS.get(PurePosixPath(output or "").suffix.lower())
    if distributed and (not output or named or as_json or as_csv):
        raise InputError("--distributed writes GeoParquet into a folder. Give --output FOLDER, and no other format.")
    if distributed:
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
