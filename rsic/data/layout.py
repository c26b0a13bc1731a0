"""Which files of a folder hold its captions, and the split that each one's name stands for."""

import re
from pathlib import Path, PurePosixPath

from rsic.data.dataset import UNSPLIT
from rsic.data.fields import SPLIT_NAMES, is_hidden
from rsic.data.formats import READERS
from rsic.data.json_file import locate
from rsic.errors import InputError, some
from rsic.store import Store, open_store

MOST_FOLDERS = 200

_NO_CAPTIONS = re.compile(
    r"readme|licen[cs]e|citation|requirements|classes|dataset_(info|dict)|state\.json|instances_|person_keypoints_",
    re.IGNORECASE,
)
_OF_CAPTIONS = re.compile(r"caption|metadata|dataset|annotation|token", re.IGNORECASE)


def is_caption_file(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in READERS


def caption_files(address: str, if_absent: str) -> tuple[Store, dict[str, str]]:
    """A dataset's folder, and each of its caption files with its split."""
    path = Path(address).expanduser()
    if is_caption_file(address) if "://" in address or not path.exists() else not path.is_dir():
        files, name = locate(address)
        if not files.exists(name):
            raise InputError(f"{files.address(name)} does not exist. {if_absent}")
        return files, {name: UNSPLIT}
    files = open_store(address)
    if files.exists("dataset.json"):
        return files, {"dataset.json": UNSPLIT}
    folders = [name for name in files.folders("") if not is_hidden(name)][:MOST_FOLDERS]
    for within in ([""], folders):
        if found := _chosen(
            files, [f"{folder}/{name}".lstrip("/") for folder in within for name in files.files(folder)]
        ):
            return files, found
    raise InputError(f"{files.address('dataset.json')} does not exist, nor does another caption file. {if_absent}")


def split_in(name: str) -> str:
    """`captions_train2017.json`, `valid/metadata.csv` and `data/test-00000-of-00001.parquet` each name one."""
    splits = {SPLIT_NAMES[word] for word in re.findall(r"[a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else UNSPLIT


def _chosen(files: Store, names: list[str]) -> dict[str, str]:
    names = [name for name in names if is_caption_file(name) and not is_hidden(name)]
    found = {name: split_in(name) for name in names if not _NO_CAPTIONS.match(PurePosixPath(name).name)}
    likely = {name: split for name, split in found.items() if _OF_CAPTIONS.search(PurePosixPath(name).name)}
    for choice in (found, likely) if UNSPLIT in found.values() or len(likely) > 1 else (found,):
        suffixes, splits = {PurePosixPath(name).suffix.lower() for name in choice}, set(choice.values())
        is_one_a_split = UNSPLIT not in splits and len(splits) == len(choice)
        are_shards = suffixes == {".parquet"} and (splits == {UNSPLIT} or UNSPLIT not in splits)
        if len(choice) == 1 or (len(suffixes) == 1 and (is_one_a_split or are_shards)):
            return choice
    if found:
        raise InputError(
            f"{files.address()} has several files that may hold the captions: {some(list(found))}. "
            "Give one as the dataset, or keep only one for each split there."
        )
    return {}
