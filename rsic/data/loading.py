"""From an address to a dataset: any that can be scored against, or one that is fit for models."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from rsic.data.coco import read_coco
from rsic.data.dataset import SPLITS, UNSPLIT, Dataset
from rsic.data.fields import Problems
from rsic.data.json_file import locate, read_json
from rsic.data.karpathy import has_tokens, read_karpathy
from rsic.errors import InputError
from rsic.store import Store, open_store

TEXTS = ("tokens", "raw")


def read_dataset(address: str, text: str = "tokens", if_absent: str = "Give a caption file, or its folder.") -> Dataset:
    """Read a caption file, or the `dataset.json` of a folder. Its images lie in `images/` beside it."""
    if address.lower().endswith(".json") or ("://" not in address and Path(address).expanduser().is_file()):
        files, name = locate(address)
    else:
        files, name = open_store(address), "dataset.json"
    return dataset_of(read_json(files, name, if_absent), files, name, text)


def dataset_of(document: Any, files: Store, name: str, text: str) -> Dataset:
    """`text` chooses between the `tokens` and the `raw` of a Karpathy file. Other files have one text."""
    if text not in TEXTS:
        raise InputError(f'the text is "{text}". Choose tokens or raw.')
    problems, entries = Problems(), document.get("images") if isinstance(document, dict) else None
    if isinstance(entries, list) and ("annotations" not in document or has_tokens(entries)):
        tokeniser = "tokens" if text == "tokens" and has_tokens(entries) else "ptb"
        images = read_karpathy(entries, tokeniser, problems)
    else:
        tokeniser, images = "ptb", read_coco(document, problems) if isinstance(document, list | dict) else []
    problems.refuse(files.address(name))
    if not any(image.captions for image in images):
        raise InputError(
            f'{files.address(name)} holds no captions. Give a Karpathy file ("images") or COCO "annotations".'
        )
    return Dataset(files, name, tuple(images), tokeniser)


def load_dataset(address: str, text: str = "tokens") -> Dataset:
    """A dataset to train on: three splits, and a caption for each image."""
    dataset = read_dataset(address, text, "Put dataset.json and images/ there, or pass --set dataset=FOLDER.")
    if dataset.split(UNSPLIT):
        raise InputError(
            f"{dataset.address} names no splits, as COCO annotations do not. "
            "rsic trains on Karpathy-style JSON: convert it to that."
        )
    check_splits(dataset, SPLITS)
    for name in ("val", "test"):
        if len(dataset.split(name)) == 1:
            raise InputError(
                f"{dataset.address}: the {name} split has one image, and CIDEr is always 0 on one. Give it two or more."
            )
    return dataset


def check_splits(dataset: Dataset, names: Collection[str]) -> None:
    """Refuse a split among these that is empty, or has an image with no caption or no file name."""
    problems = Problems()
    for position, image in enumerate(dataset.images):
        place = f"images[{position}] ({image.file.removeprefix('images/') or image.id})"
        if image.split in names and not image.captions:
            problems.append(f"{place}: the image has no caption. Add one, or remove the image.")
        elif image.split in names and not image.file:
            problems.append(f'{place}: the image has no "file_name". Add it to "images".')
    problems += [f'the {n} split is empty. Give some images "split": "{n}".' for n in names if not dataset.split(n)]
    problems.refuse(dataset.address)
