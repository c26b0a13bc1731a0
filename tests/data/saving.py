"""One table of captions, saved in each format that rsic reads. A writer gives the dataset's address."""

import csv
import json
import shutil
from typing import NamedTuple

import pyarrow
import pyarrow.parquet

from rsic.data.dataset import SPLITS
from tests.helpers import read_json, write_json


class Entry(NamedTuple):
    file: str
    split: str
    captions: list


def entries_of(dataset):
    images = read_json(dataset / "dataset.json")["images"]
    return [Entry(i["filename"], i["split"], [one["raw"] for one in i["sentences"]]) for i in images]


def saved_as(kind, entries, folder, images=None):
    """With a copy of the folder `images`, where the format has them."""
    folder.mkdir(parents=True, exist_ok=True)
    if images and kind not in ("image folder", "parquet"):
        shutil.copytree(images, folder / "images")
    WRITERS[kind](entries, folder, images)
    return str(folder)


def _table(path, rows, **dialect):
    with path.open("w", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def _lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def _karpathy(entries, folder, _):
    split = {"train": "restval"}
    images = [
        {"filepath": "images", "filename": e.file, "split": split.get(e.split, e.split), "imgid": number}
        | {"sentences": [{"raw": text} for text in e.captions]}
        for number, e in enumerate(entries)
    ]
    write_json(folder / "dataset_coco.json", {"images": images})


def _coco(entries, **more):
    images = [{"id": n, "file_name": e.file} | {key: getattr(e, key) for key in more} for n, e in enumerate(entries)]
    pairs = [{"image_id": n, "caption": text} for n, e in enumerate(entries) for text in e.captions]
    return {"info": {}, "images": images, "annotations": [pair | {"id": n} for n, pair in enumerate(pairs)]}


def _coco_by_split(entries, folder, _):
    (folder / "annotations").mkdir()
    write_json(folder / "annotations/instances_train2017.json", {"images": []})
    for split, part in _by_split(entries):
        write_json(folder / f"annotations/captions_{split}2017.json", _coco(part))


def _tokens(entries, folder, _):
    for split, part in _by_split(entries):
        lines = (f"{e.file}#{n}\t{text}" for e in part for n, text in enumerate(e.captions))
        _lines(folder / f"Flickr8k.{split}.token.txt", lines)


def _names(entries, folder, _):
    for split, part in _by_split(entries):
        _lines(folder / f"{split}.txt", (f"{e.file} {text}" for e in part for text in e.captions))


def _rows(entries, folder, _):
    rows = [(e.file, text, e.split) for e in entries for text in e.captions]
    _table(folder / "captions.csv", [("Image", "Caption", "Split"), *rows])


def _columns(entries, folder, _):
    most = max(len(e.captions) for e in entries)
    header = ("split", "file_name", *(f"caption_{n}" for n in range(most)))
    _table(folder / "captions.tsv", [header, *((e.split, e.file, *e.captions) for e in entries)], delimiter="\t")


def _cell(show):
    def write(entries, folder, _):
        rows = [(show(e.captions), e.split, e.file) for e in entries]
        _table(folder / "captions.csv", [("raw", "split", "filename"), *rows], delimiter=";")

    return write


def _json_lines(entries, folder, _):
    records = ({"filename": e.file, "captions": e.captions, "split": e.split} for e in entries)
    _lines(folder / "captions.jsonl", map(json.dumps, records))


def _image_folder(entries, folder, images):
    for split, part in _by_split(entries):
        (home := folder / split.replace("val", "validation")).mkdir()
        _lines(home / "metadata.jsonl", (json.dumps({"file_name": e.file, "text": e.captions}) for e in part))
        for entry in part if images else ():
            shutil.copy(images / entry.file, home)


def _parquet(entries, folder, images):
    (folder / "data").mkdir()
    for split, part in _by_split(entries):
        cells = [{"bytes": (images / e.file).read_bytes() if images else e.file.encode(), "path": e.file} for e in part]
        table = pyarrow.table({"image": cells, "captions": [e.captions for e in part]})
        for shard, rows in enumerate((table[: (len(part) + 1) // 2], table[(len(part) + 1) // 2 :])):
            if len(rows):
                pyarrow.parquet.write_table(rows, folder / f"data/{split}-0000{shard}-of-00002.parquet")


def _by_split(entries):
    return [(split, [entry for entry in entries if entry.split == split]) for split in SPLITS]


WRITERS = {
    "karpathy": _karpathy,
    "coco": lambda entries, folder, _: write_json(folder / "captions.json", _coco(entries, split=True)),
    "coco by split": _coco_by_split,
    "flickr tokens": _tokens,
    "name and caption": _names,
    "row for each caption": _rows,
    "column for each caption": _columns,
    "JSON list in a cell": _cell(json.dumps),
    "Python list in a cell": _cell(repr),
    "json lines": _json_lines,
    "image folder": _image_folder,
    "parquet": _parquet,
}
