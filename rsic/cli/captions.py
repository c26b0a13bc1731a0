"""Captions of single images, as text, JSON or CSV."""

import csv
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from tempfile import TemporaryFile

from rsic.captioner import Record, Records
from rsic.cli.display import Display
from rsic.data.json_file import locate
from rsic.errors import InputError, count
from rsic.reporting.escaping import inert, printable
from rsic.vision.features import SHARD_IMAGES


def write_records(records: Records, form: str, output: str | None, display: Display) -> int:
    """Gives how many images failed. Each is named as it comes."""
    failed = 0

    def captioned() -> Iterator[Record]:
        nonlocal failed
        for done, record in enumerate(records, 1):
            if "error" in record:
                failed += 1
                display.error(f"{record['image']} {record['error']}.")
            else:
                yield record
            if len(records) > SHARD_IMAGES and (output or not sys.stdout.isatty()) and not done % SHARD_IMAGES:
                display.counted("Captioning", "images", done, len(records))

    write({"text": _text, "json": _json, "csv": _csv}[form](captioned()), output, lambda: failed < len(records))
    if output or (failed and len(records) > 1):
        done, where = len(records) - failed, f" into {output}" if output and failed < len(records) else ""
        display.stage(f"Captioned {done:,} of {count(len(records), 'image')}{where}.")
    return failed


def write(pieces: Iterable[str], output: str | None, has_results: Callable[[], bool]) -> None:
    """To standard output, or to a file, which is tried before any piece is made and replaced only by results."""
    if output is None:
        sys.stdout.writelines(pieces)
        return
    files, name = locate(output)
    if name in files.folders(""):
        raise InputError(f"--output {output} is a folder. Give a file's name.")
    files.check_writable("--output")
    with TemporaryFile() as file:
        file.writelines(piece.encode(errors="backslashreplace") for piece in pieces)
        if has_results():
            file.seek(0)
            files.upload(name, file)


def _json(records: Iterable[Record]) -> Iterator[str]:
    yield "["
    for number, record in enumerate(records):
        yield f"{',' * bool(number)}\n{json.dumps(record, allow_nan=False)}"
    yield "\n]\n"


def _text(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        details = []
        if "confidence" in record:
            flag = ", unlike the training images" * record["unfamiliar"]
            details.append(f"confidence {record['confidence']:.2f}, similarity {record['similarity']:.2f}{flag}")
        details += map(_step, record.get("steps", ()))
        details += (f"near {_neighbour(near)}" for near in record.get("nearest", ()))
        name = printable(record["image"]).replace("\n", "\\n")
        yield f"{name}\t{printable(record['caption'])}\n" + "".join(f"    {printable(line)}\n" for line in details)


def _csv(records: Iterable[Record]) -> Iterator[str]:
    for number, record in enumerate(records):
        lists = {"steps": _step, "nearest": _neighbour}
        cells = record | {key: " | ".join(map(tell, record[key])) for key, tell in lists.items() if key in record}
        table = csv.writer(text := io.StringIO(), lineterminator="\n")
        table.writerows([list(cells)] * (not number) + [list(map(inert, cells.values()))])
        yield text.getvalue()


def _step(step: Record) -> str:
    return f"{step['word']}: " + ", ".join("{word} {probability:.2f}".format(**each) for each in step["likeliest"])


def _neighbour(near: Record) -> str:
    return f"{near['image'] or near['id']} ({near['similarity']:.2f}): {near['captions'][0]}"
