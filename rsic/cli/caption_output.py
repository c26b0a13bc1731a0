"""The output of `rsic caption`: text, JSON or CSV for images, and a map for scenes."""

import csv
import io
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from rsic.cli.console import Display, print_error
from rsic.data.text_file import locate
from rsic.errors import InputError, count
from rsic.inference.captioner import UNLIKE, Captioner, Records
from rsic.inference.reader import Record
from rsic.inference.scale import TileSize
from rsic.inference.screening import BLANK
from rsic.reporting.formatting import inert, printable
from rsic.store import open_store
from rsic.vision.features import SHARD_IMAGES

if TYPE_CHECKING:
    from rsic.pipeline.archive import RayOptions

_TILE_FIELDS = ("scene", "left", "top", "width", "height")


@dataclass(frozen=True)
class Target:
    """Where the results go: to `--output`, or else to standard output."""

    address: str | None
    overwrite: bool

    def check(self) -> None:
        if self.address is not None:
            files, name = locate(self.address)
            if name in files.folders(""):
                raise InputError(f"--output {self.address} is a folder. Name a file instead.")
            if not self.overwrite and files.exists(name):
                raise InputError(f"--output {self.address} exists. Choose another name, or add --overwrite.")
            files.check_writable("--output")

    def write(self, pieces: Iterable[str], has_results: Callable[[], bool]) -> None:
        """A file is written atomically, and only if there are results."""
        if self.address is None:
            sys.stdout.writelines(pieces)
            return
        with TemporaryFile() as file:
            file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
            if has_results():
                self.check()  # another program may have created the file meanwhile
                file.seek(0)
                files, name = locate(self.address)
                files.upload(name, file)


def write_records(records: Records, form: str, target: Target, display: Display) -> int:
    """Report each image that fails when it fails, and return their number."""
    failed, written, tiles, blank_images, reasons, output = 0, 0, 0, 0, Counter[str](), target.address

    def captioned() -> Iterator[Record]:
        nonlocal failed, written, tiles, blank_images
        done, scene = 0, None
        for record in records:
            is_new = record.get("scene", record["image"]) != scene or record.get("left") == record.get("top") == 0
            done, scene = done + is_new, record.get("scene")
            if "error" in record:
                failed += 1
                print_error(f"{record['image']} {record['error']}.")
            else:
                written, tiles = written + 1, tiles + bool(scene)
                blank_images += record["reason"] == BLANK and not scene
                reasons.update(filter(None, [record["reason"]]))
                yield record
            shows_progress = len(records) > SHARD_IMAGES and (output or not sys.stdout.isatty())
            if shows_progress and is_new and not done % SHARD_IMAGES:
                display.counted("Captioning", "images", done, len(records))

    target.write({"text": _text, "json": _json, "csv": _csv}[form](captioned()), lambda: written > 0)
    if output or reasons or tiles or (failed and len(records) > 1):
        done, where = len(records) - failed - blank_images, f" into {output}" if output and written else ""
        cut = f" Scenes were cut into {count(tiles, 'tile')}." if tiles else ""
        display.stage(f"Captioned {done:,} of {count(len(records), 'image')}{where}.{cut}{_unfamiliar(reasons)}")
    return failed


def write_scenes(
    captioner: Captioner,
    paths: list[str],
    tile: str | None,
    target: Target,
    distributed: "RayOptions | None",
    display: Display,
) -> int:
    """Write GeoJSON or GeoParquet. Return the number of scenes that failed."""
    from rsic.inference.scenes import SUFFIXES, Feature, SceneCounts, caption_scene, geojson_lines  # imports GDAL

    size, output = TileSize.of(tile) if tile else None, target.address
    captioner.reader.check_reads_pixels()
    scenes, tallies = captioner.reader.sources(paths, SUFFIXES), list[SceneCounts]()

    def ended(tally: SceneCounts) -> None:
        tallies.append(tally)
        if tally.error:
            kept = f" Its first {count(tally.captioned, 'tile')} are in the output."
            print_error(f"{tally.scene} {tally.error}.{kept if tally.captioned and not distributed else ''}")
        if len(scenes) > 1:
            display.counted("Captioning", "scenes", len(tallies), len(scenes))

    def features() -> Iterator[Feature]:
        advance = partial(display.counted, "Captioning", "tiles") if len(scenes) == 1 else lambda *_: None
        for scene in scenes:
            yield from caption_scene(captioner, scene, size, tally := SceneCounts(scene.label), advance)
            ended(tally)

    if distributed and output:
        from rsic.pipeline.archive import caption_archive

        (folder := open_store(output)).check_writable("--output")
        for tally in caption_archive(captioner, scenes, size, folder, distributed, display):
            ended(tally)
    else:
        target.write(geojson_lines(features(), tallies), lambda: any(t.captioned or not t.error for t in tallies))
    finished = [tally for tally in tallies if not tally.error]
    # A tally that rsic 0.1.0 stored has no reasons.
    reasons = sum((Counter(tally.reasons or {UNLIKE: tally.unfamiliar}) for tally in finished), Counter[str]())
    captioned = sum(tally.captioned for tally in finished) - reasons[BLANK]
    empty = sum(tally.empty for tally in finished)
    where = f" into {output}" if output and finished else ""
    display.stage(
        f"Captioned {count(captioned, 'tile')} of {count(len(finished), 'scene')}{where}, "
        f"and skipped {empty:,} empty.{_unfamiliar(reasons)}"
    )
    return len(tallies) - len(finished)


def _unfamiliar(reasons: Counter[str]) -> str:
    """Count the unfamiliar images in a sentence with a leading space. It is empty if there are none."""
    each = [f"{number:,} {reason}{' (no caption)' * (reason == BLANK)}" for reason, number in reasons.most_common()]
    return f" Unfamiliar: {', '.join(each)}." if each else ""


def _json(records: Iterable[Record]) -> Iterator[str]:
    yield "["
    for number, record in enumerate(records):
        yield f"{',' * bool(number)}\n{json.dumps(record, allow_nan=False)}"
    yield "\n]\n"


def _text(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        details = []
        if "confidence" in record:
            details.append(f"confidence {record['confidence']:.2f}, similarity {record['similarity']:.2f}")
        details += map(_step, record.get("steps", ()))
        details += (f"near {_neighbour(near)}" for near in record.get("nearest", ()))
        name = printable(record["image"]).replace("\n", "\\n")
        flag = f"\tunfamiliar: {record['reason']}" * record["unfamiliar"]
        yield f"{name}\t{printable(record['caption'])}{flag}\n"
        yield from (f"    {printable(line)}\n" for line in details)


def _csv(records: Iterable[Record]) -> Iterator[str]:
    for number, record in enumerate(records):
        lists = {"steps": _step, "nearest": _neighbour}
        # A tile's name includes its position, so every row can have the same columns.
        cells = {key: value for key, value in record.items() if key not in _TILE_FIELDS}
        cells |= {key: " | ".join(map(show, record[key])) for key, show in lists.items() if key in record}
        table = csv.writer(text := io.StringIO(), lineterminator="\n")
        table.writerows([list(cells)] * (not number) + [list(map(inert, cells.values()))])
        yield text.getvalue()


def _step(step: Record) -> str:
    return f"{step['word']}: " + ", ".join("{word} {probability:.2f}".format(**each) for each in step["likeliest"])


def _neighbour(near: Record) -> str:
    return f"{near['image'] or near['id']} ({near['similarity']:.2f}): {near['captions'][0]}"
