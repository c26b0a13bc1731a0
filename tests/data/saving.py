"""One table of captions, saved in each format that rsic reads. A writer gives the dataset's address."""

import base64
import csv
import io
import json
import shutil
import tarfile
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
    if images and kind not in WITH_IMAGES:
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


def _bytes_of(entry, images):
    return (images / entry.file).read_bytes() if images else b"\xff\xd8\xff" + entry.file.encode() * 9


def _bytes_in_csv(show):
    def write(entries, folder, images):
        for split, part in _by_split(entries):
            rows = [(f"tiles/{e.file}", repr(e.captions), show(_bytes_of(e, images))) for e in part]
            _table(folder / f"{split}.csv", [("filename", "captions", "image"), *rows])

    return write


def _llava(entries, folder, _):
    def record(entry, prompt, reply):
        turns = [{"from": "human", "value": f"<image>\n{prompt}"}, {"from": "gpt", "value": reply}]
        return {"id": "batch", "image": entry.file, "conversations": turns}

    for split, part in _by_split(entries):
        others = [record(e, prompt, "Yes") for e in part for prompt in ("[vqa] Describe: is it day?", "[refer] a car")]
        write_json(folder / f"{split}.json", others + [record(e, "[caption] Go.", c) for e in part for c in e.captions])


def _messages(entries, folder, _):
    def turns(prompt, reply):
        return [
            {"role": "user", "content": [{"type": "text", "text": prompt}]},
            {"role": "assistant", "content": reply},
        ]

    def record(entry):
        described = [turn for text in entry.captions for turn in turns("Describe the image.", text)]
        return {
            "images": [entry.file],
            "split": entry.split,
            "messages": described + turns("What colour is it?", "It is red."),
        }

    _lines(folder / "chat.jsonl", (json.dumps(record(entry)) for entry in entries))


def _paligemma(entries, folder, _):
    for split, part in _by_split(entries):
        pairs = [
            (e.file, *pair)
            for e in part
            for pair in [("detect car", "<loc0001> car"), *(("caption en", c) for c in e.captions)]
        ]
        _lines(folder / f"{split}.jsonl", (json.dumps({"image": f, "prefix": p, "suffix": s}) for f, p, s in pairs))


def _rsicap(entries, folder, _):
    rows = [{"filename": e.file, "split": e.split, "text_output": text} for e in entries for text in e.captions]
    write_json(folder / "captions.json", {"annotations": rows})


def _parallel(entries, folder, _):
    """As in RSITMD, the training split names each image once."""
    for split, part in _by_split(entries):
        is_even = split == "train" and len({len(e.captions) for e in part}) == 1
        _lines(folder / f"{split}_caps.txt", (text for e in part for text in e.captions))
        _lines(folder / f"{split}_filename.txt", (e.file for e in part for _ in e.captions[: 1 if is_even else None]))


def _sidecars(texts, pictures):
    def write(entries, folder, images):
        for entry in entries:
            text = "\n".join(entry.captions).encode()
            files = {f"{pictures}/{entry.file}": _bytes_of(entry, images), f"{texts}/{entry.file[:-4]}.txt": text}
            for name, data in files.items():
                (path := folder / name.format(entry.split)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)

    return write


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))


def _webdataset(entries, folder, images):
    for number, (split, entry) in enumerate((split, entry) for split, part in _by_split(entries) for entry in part):
        members = {f"{entry.file[:-4]}.txt": "\n".join(entry.captions).encode(), entry.file: _bytes_of(entry, images)}
        write_tar(
            folder / f"{split}-{number:04}.tar", members | {f"{entry.file[:-4]}.json": b'{"caption": "alt text"}'}
        )
        write_json(folder / f"{split}-{number:04}_stats.json", {"count": 1})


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
    "llava": _llava,
    "messages": _messages,
    "paligemma": _paligemma,
    "rsicap": _rsicap,
    "parallel text": _parallel,
}
WITH_IMAGES = {
    "image folder": _image_folder,
    "parquet": _parquet,
    "printed bytes": _bytes_in_csv(lambda data: {"bytes": data, "path": None}),
    "base64": _bytes_in_csv(lambda data: "data:image/png;base64," + base64.b64encode(data).decode()),
    "text beside": _sidecars("{}", "{}"),
    "text apart": _sidecars("captions/{}", "images/{}"),
    "webdataset": _webdataset,
}
WRITERS |= WITH_IMAGES
