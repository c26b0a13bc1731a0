"""The output of `rsic caption` for images: text, JSON or CSV. `scene_output.py` writes the maps of scenes."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile

from rsic.cli.console import Display, print_error
from rsic.data.text_file import locate
from rsic.errors import InputError, count
from rsic.inference.captioner import Records
from rsic.inference.query import best
from rsic.inference.reader import Record
from rsic.inference.screening import BLANK
from rsic.reporting.formatting import csv_text, printable
from rsic.vision.features import SHARD_IMAGES

_TILE_FIELDS = ("scene", "left", "top", "width", "height", "geometry")


@dataclass(frozen=True)
class Target:
    """Where the results go: to `--output`, or else to standard output."""

    address: str | None
    overwrite: bool
    option: str = "--output"

    def check(self) -> None:
        if self.address is not None:
            files, name = locate(self.address)
            if name in files.folders(""):
                raise InputError(f"{self.option} {self.address} is a folder. Name a file instead.")
            if not self.overwrite and files.exists(name):
                raise InputError(f"{self.option} {self.address} exists. Choose another name, or add --overwrite.")
            files.check_writable(self.option)

    def write(self, pieces: Iterable[str | bytes], has_results: Callable[[], bool]) -> None:
        """A file is written atomically, and only if there are results."""
        if self.address is None:
            sys.stdout.writelines(map(str, pieces))
            return
        with TemporaryFile() as file:
            file.writelines(p if isinstance(p, bytes) else p.encode(errors="backslashreplace") for p in pieces)
            if has_results():
                self.check()  # another program may have created the file meanwhile
                file.seek(0)
                files, name = locate(self.address)
                files.upload(name, file)


def write_records(records: Records, form: str, top: int | None, target: Target, display: Display) -> int:
    """Report each image that fails when it fails, and return their number."""
    failed, written, tiles, blank_images, reasons, output = 0, 0, 0, 0, Counter[str](), target.address
    model = ""

    def captioned() -> Iterator[Record]:
        nonlocal failed, written, tiles, blank_images, model
        done, scene = 0, None
        for record in records:
            is_new = record.get("scene", record["image"]) != scene or record.get("left") == record.get("top") == 0
            done, scene = done + is_new, record.get("scene")
            if "error" in record:
                failed += 1
                print_error(f"{record['image']} {record['error']}.")
            else:
                written, tiles, model = written + 1, tiles + bool(scene), record["model"]
                blank_images += record["reason"] == BLANK and not scene
                reasons.update(filter(None, [record["reason"]]))
                yield record
            shows_progress = len(records) > SHARD_IMAGES and (output or not sys.stdout.isatty())
            if shows_progress and is_new and not done % SHARD_IMAGES:
                display.counted("Captioning", "images", done, len(records))

    kept = best(captioned(), top, lambda record: record["score"])
    target.write({"text": text_lines, "json": _json, "csv": _csv}[form](kept), lambda: written > 0)
    if output or reasons or tiles or (failed and len(records) > 1):
        done, where = len(records) - failed - blank_images, f" into {output}" if output and written else ""
        cut = f" Scenes were cut into {count(tiles, 'tile')}." if tiles else ""
        cut += f" The model is {model}." if output and written else ""
        display.stage(
            f"Captioned {done:,} of {count(len(records), 'image')}{where}.{cut}{unfamiliar_sentence(reasons)}"
        )
    return failed


def unfamiliar_sentence(reasons: Counter[str]) -> str:
    """Count the unfamiliar images in a sentence with a leading space. It is empty if there are none."""
    each = [f"{number:,} {reason}{' (no caption)' * (reason == BLANK)}" for reason, number in reasons.most_common()]
    return f" Unfamiliar: {', '.join(each)}." if each else ""


def _json(records: Iterable[Record]) -> Iterator[str]:
    yield "["
    for number, record in enumerate(records):
        yield f"{',' * bool(number)}\n{json.dumps(record, allow_nan=False)}"
    yield "\n]\n"


def text_lines(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        details = []
        if "confidence" in record:
            details.append(f"confidence {record['confidence']:.2f}, similarity {record['similarity']:.2f}")
        details += map(_step, record.get("steps", ()))
        details += (f"near {_neighbour(near)}" for near in record.get("nearest", ()))
        name = printable(record["image"]).replace("\n", "\\n")
        flag = f"\tunfamiliar: {record['reason']}" * record["unfamiliar"]
        score = f"\tscore {record['score']:.3f}" if "score" in record else ""
        yield f"{name}\t{printable(record['caption'])}{score}{flag}\n"
        yield from (f"    {printable(line)}\n" for line in details)


def _csv(records: Iterable[Record]) -> Iterator[str]:
    """A tile's name includes its position in the scene. The tile of a georeferenced scene has its place too."""

    def row(record: Record) -> Record:
        cells = {key: value for key, value in record.items() if key not in _TILE_FIELDS}
        lists = {"steps": _step, "nearest": _neighbour}
        cells |= {key: " | ".join(map(show, record[key])) for key, show in lists.items() if key in record}
        if "geometry" not in record:
            return cells
        from rsic.inference.layers import LOCATION, location_cells

        return cells | dict(zip(LOCATION, location_cells(record["geometry"]), strict=True))

    yield csv_text(list(map(row, records)), keeps_empty=True)


def _step(step: Record) -> str:
    return f"{step['word']}: " + ", ".join("{word} {probability:.2f}".format(**each) for each in step["likeliest"])


def _neighbour(near: Record) -> str:
    return f"{near['image'] or near['id']} ({near['similarity']:.2f}): {near['captions'][0]}"
