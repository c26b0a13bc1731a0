"""`rsic caption` and `rsic export`, and which options can be combined. `caption_output.py` writes them."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any

from typer import Argument, Exit, Option

import rsic
from rsic.cli import BandsOption, DeviceOption, JsonOption, TrustCodeOption, VerboseOption
from rsic.cli.console import Display, reported, say
from rsic.device import keep_freed_memory
from rsic.errors import InputError

_FORMS = {".json": "json", ".csv": "csv", ".txt": "text", ".geojson": "geojson", ".gpkg": "geopackage"}
_FORMS |= dict.fromkeys((".parquet", ".geoparquet"), "geoparquet")


def caption(
    model: Annotated[str, Argument(help="Name a run's best/ folder, on disk or on S3.")],
    paths: Annotated[list[str], Argument(help="Name images or folders of images, on disk or on S3.")],
    as_json: JsonOption = False,
    as_csv: Annotated[bool, Option("--csv", help="Print only CSV to standard output.")] = False,
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Write a .csv, .json, .txt, .geojson, .gpkg or .parquet file."),
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the --output and --map files.")] = False,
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
    at: Annotated[
        str | None, Option(metavar="SHAPES", help="Caption the polygons or points of this file, and keep its columns.")
    ] = None,
    query: Annotated[str | None, Option(metavar="WORDS", help="Add a score for how well these words match.")] = None,
    top: Annotated[int | None, Option(metavar="N", help="Keep the N best matches of --query, best first.")] = None,
    map_file: Annotated[
        str | None, Option("--map", metavar="FILE.html", help="Write a page with the scene and its captioned tiles.")
    ] = None,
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
    trust_code: TrustCodeOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Caption images or large scenes with a saved model.

    A large georeferenced scene is cut into tiles. With --tile or --at, the output is GeoJSON by default.
    """
    with reported("Interrupted. Run the same command to resume." if distributed else "Interrupted."):
        from rsic.cli.caption_output import Target, write_records
        from rsic.inference.query import check_top

        form = _form(output, as_json, as_csv, bool(tile or at), distributed, bool(map_file))
        is_located = form.startswith("geo") or bool(at or map_file)
        check_top(top, query is not None)
        if query and (loose := [path for path in paths if path.isalpha() and not Path(path).exists()]):
            raise InputError(f'"{loose[0]}" is not a file. Put a query in quotes: --query "{query} {" ".join(loose)}".')
        if is_located and (words or nearest):
            raise InputError("--words and --nearest cannot be written to a map. Remove them, or use only --csv.")
        if distributed and (at or top or map_file):
            raise InputError("--at, --top and --map work on one machine. Remove them, or remove --distributed.")
        if map_file and not map_file.lower().endswith((".html", ".htm")):
            raise InputError(f"--map {map_file}: end the name in .html. For a GIS, use --output.")
        if distributed and overwrite:
            raise InputError("--overwrite is for a file, and --distributed resumes in its folder. Remove --overwrite.")
        if node_timeout_minutes is not None and not distributed:
            raise InputError("--node-timeout-minutes is only for a cluster. Add --distributed, or remove this flag.")
        target, page, on_ray = Target(output, overwrite), Target(map_file, overwrite, "--map"), None
        if distributed:
            from rsic.pipeline.archive import RayOptions

            on_ray = RayOptions.of(device, node_timeout_minutes, verbose)
        else:
            target.check()
            page.check()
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
            if is_located:
                from rsic.cli.scene_output import SceneOutput  # imports GDAL

                scenes = SceneOutput(captioner.for_scenes(tile, at, query), paths, display)
                failures = scenes.archive(output, on_ray) if on_ray else scenes.write(form, top, target, page)
            else:
                options: dict[str, Any] = {
                    "confidence": confidence,
                    "words": words,
                    "nearest": nearest,
                    "tile": tile,
                    "query": query,
                }
                failures = write_records(captioner.describe(paths, **options), form, top, target, display)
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


def _form(output: str | None, as_json: bool, as_csv: bool, has_places: bool, distributed: bool, has_map: bool) -> str:
    named = _FORMS.get(PurePosixPath(output or "").suffix.lower())
    if distributed and (not output or named not in (None, "geoparquet") or as_json or as_csv):
        raise InputError("--distributed writes GeoParquet into a folder. Give --output FOLDER, and no other format.")
    if distributed:
        return "geoparquet"
    if output and not named:
        raise InputError(f"--output {output}: end the name in {', '.join(_FORMS)}.")
    forms = {named, as_json and "json", as_csv and "csv"} - {None, False}
    # With a page to look at, the terminal gets lines of text.
    if (forms == {"json"} and (has_places or has_map)) or (not forms and has_places and not has_map):
        forms.add("geojson")
    if "geojson" in forms:
        forms.discard("json")  # GeoJSON is JSON
    if len(forms) > 1:
        raise InputError(f"the options ask for {' and '.join(sorted(map(str, forms)))}. Choose one.")
    return str(forms.pop()) if forms else "text"
