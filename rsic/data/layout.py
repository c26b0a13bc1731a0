"""The layout of a dataset's folder: which files hold its captions, its lists of splits and its images."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from rsic.data.caption_file import Problems
from rsic.data.dataset import SPLIT_NAMES, UNSPLIT, CaptionedImage, Dataset, split_in
from rsic.data.file_names import NameIndex, all_names, image_file, is_hidden, is_image
from rsic.data.formats import JSON, READERS, TARS
from rsic.data.formats.embedded import EmbeddedImages
from rsic.data.formats.lines import NAMES_WORD
from rsic.data.formats.sidecars import pair_sidecars
from rsic.data.formats.vectors import VECTORS
from rsic.data.text_file import lines_of, locate, read_start, read_text
from rsic.errors import InputError, count, some, suggestion
from rsic.store import Store, open_store

IMAGE_FOLDER = "images"

_MAX_FOLDERS = 200
_MAX_SUGGESTIONS = 3
_NOT_CAPTIONS = re.compile(
    r"readme|licen[cs]e|citation|requirements|classes|dataset_(info|dict)|state\.json|instances_|person_keypoints_"
    r"|classnames|nshards|sizes\.json|\d+_stats\.json",
    re.IGNORECASE,
)
_LIKELY_CAPTIONS = re.compile(r"caption|metadata|dataset|annotation|token", re.IGNORECASE)
_SPLIT_LIST = re.compile(rf"(?:.*[^a-z])?({'|'.join(SPLIT_NAMES)})[\W_]?(?:images|list|files|names|ids)?\.txt")
_PARALLEL = re.compile(rf"(?:{'|'.join(SPLIT_NAMES)})_caps\.txt", re.IGNORECASE)
_SHARD = re.compile(r"(.*?\d+)(?:_stats)?\.[a-z.]+", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|~|\w+:")


def is_caption_file(name: str) -> bool:
    return name.lower().endswith((*JSON, *READERS, *VECTORS))


def caption_files(address: str, if_absent: str) -> tuple[Store, dict[str, str]]:
    """A dataset's folder, and the split of each of its caption files."""
    path = Path(address).expanduser()
    if is_caption_file(address) if "://" in address or not path.exists() else not path.is_dir():
        files, name = locate(address)
        if not files.exists(name):
            raise InputError(f"{files.address(name)} does not exist. {if_absent}")
        return files, {name: UNSPLIT}
    files = open_store(address)
    if files.exists("dataset.json"):
        return files, {"dataset.json": UNSPLIT}
    subfolders = [name for name in files.folders("") if not is_hidden(name)][:_MAX_FOLDERS]
    tars, vectors, candidates = list[str](), list[str](), list[str]()
    for folders in ([""], subfolders):
        names = [f"{folder}/{name}".lstrip("/") for folder in folders for name in files.files(folder)]
        tars = tars or [name for name in names if name.lower().endswith(TARS) and not is_hidden(name)]
        vectors = vectors or [name for name in names if name.lower().endswith(VECTORS) and not is_hidden(name)]
        if candidates := _candidates(files, names):
            break
    if found := _choose_caption_files(candidates):
        return files, found
    # Beside a caption file, a tar is usually the images, a text file has boxes, and a vector file has footprints.
    if not any(map(_is_likely, candidates)):
        if len(pair_sidecars(all_names(files))) > bool(candidates):
            return files, {"": UNSPLIT}
        if found := _choose_caption_files(tars) or _choose_caption_files(vectors):
            return files, found
    if several := [*candidates, *vectors] or tars:
        raise InputError(
            f"{files.address()} has several files that may hold the captions: {some(several)}. "
            "Pass one of them as the dataset, or keep only one file for each split in the folder."
        )
    raise InputError(f"{files.address('dataset.json')} does not exist, nor does another caption file. {if_absent}")


def _candidates(files: Store, names: list[str]) -> list[str]:
    """Without archives and the files about them, the text files of single images, and lists of names."""
    shards = {found[1] for name in names if name.lower().endswith(TARS) and (found := _SHARD.fullmatch(name))}
    texts = [name for name in names if is_caption_file(name) and not name.lower().endswith((*TARS, *VECTORS))]
    texts = [name for name in texts if not (is_hidden(name) or _NOT_CAPTIONS.match(posixpath.basename(name)))]
    texts = [name for name in texts if not ((found := _SHARD.fullmatch(name)) and found[1] in shards)]
    if len(texts) > 1 and len(pairs := pair_sidecars(names)) > 1:
        sidecars = {text for each in pairs.values() for text in each}
        texts = [name for name in texts if name not in sidecars and (_is_likely(name) or not name.endswith(".txt"))]
    return [name for name in texts if not _lists_names(files, name)]


def _lists_names(files: Store, path: str) -> bool:
    name = posixpath.basename(path).lower()
    is_named_so = name.endswith(".txt") and (_SPLIT_LIST.fullmatch(name) or NAMES_WORD.search(name))
    lines = lines_of(read_start(files, path))[:20] if is_named_so else []
    return bool(lines) and all(is_image(line.strip()) or re.fullmatch(r"[\w./-]*\s*", line, re.ASCII) for line in lines)


def _is_likely(name: str) -> bool:
    return bool(_LIKELY_CAPTIONS.search(posixpath.basename(name)) or _PARALLEL.fullmatch(posixpath.basename(name)))


def _choose_caption_files(names: list[str]) -> dict[str, str]:
    found = {name: split_in(name) for name in names}
    likely = {name: split for name, split in found.items() if _is_likely(name)}
    for choice in (found, likely) if UNSPLIT in found.values() or len(likely) > 1 else (found,):
        suffixes, splits = {PurePosixPath(name).suffix.lower() for name in choice}, set(choice.values())
        is_one_per_split = UNSPLIT not in splits and len(splits) == len(choice)
        is_packed = all(name.lower().endswith((".parquet", *TARS)) for name in choice)
        are_shards = is_packed and (splits == {UNSPLIT} or UNSPLIT not in splits)
        if len(choice) == 1 or (len(suffixes) == 1 and (is_one_per_split or are_shards)):
            return choice
    return {}


def with_listed_splits(dataset: Dataset, caption_file: str) -> Dataset:
    """If the caption file names no splits, take them from lists beside it, such as `Flickr_8k.trainImages.txt`."""
    if dataset.has_shapes or any(image.split != UNSPLIT for image in dataset.images):
        return dataset
    files, folder = dataset.files, posixpath.dirname(caption_file)
    splits = {
        path: SPLIT_NAMES[found[1]]
        for name in files.files(folder)
        if (found := _SPLIT_LIST.fullmatch(name.lower())) and (path := posixpath.join(folder, name)) != caption_file
        if not is_hidden(name) and path not in dataset.sources and files.size(path)
    }
    if not splits:
        return dataset
    index = NameIndex((image.file, row) for row, image in enumerate(dataset.images))
    lists, split_of, problems = [], dict[int, str](), Problems()
    for path, split in splits.items():
        lines = listed_names(files, path)
        matches = {
            f"{path}, line {at} ({name})": index.find(name) or index.with_stem(name) for at, name in lines.items()
        }
        if not any(matches.values()):  # the file is about something else
            continue
        lists.append(path)
        for place, rows in matches.items():
            if len(rows) != 1:
                problems.add(place, "this name matches no image of the caption file, or several. Correct or remove it.")
            elif split_of.setdefault(rows[0], split) != split:
                problems.add(place, "another list has this image too. Keep each image in one split.")
    problems.raise_if_any(files.address(folder))
    if not lists:
        return dataset
    rest = UNSPLIT if "train" in split_of.values() else "train"
    images = [replace(image, split=split_of.get(row, rest)) for row, image in enumerate(dataset.images)]
    notes = [f"the splits are read from {some(lists)}."]
    if unlisted := [image.file for image in images if image.split == UNSPLIT]:
        notes.append(f"left out {count(len(unlisted), 'image')} that no list names: {some(unlisted, 3)}.")
        images = [image for image in images if image.split != UNSPLIT]
    return replace(dataset, images=tuple(images), notes=(*dataset.notes, *notes))


def listed_names(files: Store, path: str) -> dict[int, str]:
    return {at: image_file(line) for at, line in enumerate(lines_of(read_text(files, path)), 1) if line.strip()}


def find_images(dataset: Dataset, folder: Store | None = None) -> Dataset:
    """Match each image to its file: in `folder`, or else in the dataset's `images/`, or else anywhere in the dataset.

    Only files in the folder's listing can match, so a caption file cannot make rsic open anything outside it.
    """
    if isinstance(dataset.files, EmbeddedImages) or dataset.has_shapes:
        return dataset
    _check_paths_stay_inside(dataset)
    named = [image for image in dataset.images if image.file]
    files, prefix = (dataset.files, f"{IMAGE_FOLDER}/") if folder is None else (folder, "")
    if folder is None:
        stated = {image.file.partition("/")[0] for image in named if "/" in image.file} & set(files.folders(""))
        listed = [f"{top}/{name}" for top in {IMAGE_FOLDER, *stated} for name in files.names(top)]
        matches = _match_files(named, names := {name for name in listed if not is_hidden(name)}, prefix)
    if folder is not None or not any(matches):
        matches = _match_files(named, names := {name for name in all_names(files) if not is_hidden(name)}, prefix)
    if folder is not None and not names:
        raise InputError(f"{folder.address()} is missing or empty. Name the folder that holds the images.")

    found = {image.id: match[0] for image, match in zip(named, matches, strict=True) if len(match) == 1}
    _check_no_file_is_shared(dataset, found)
    unfound: dict[str, str] = {}
    unused = sorted(names - set(found.values()))
    for image, match in zip(named, matches, strict=True):
        if len(match) != 1:
            name = found[image.id] = prefix + _relative(image.file).removeprefix(prefix)
            hint = suggestion(name, unused[:20_000]) if len(unfound) < _MAX_SUGGESTIONS else ""
            hint = " A file outside the dataset is never read." if _ABSOLUTE.match(image.file) else hint
            hint = f" Several files match it: {some(match, 3)}. Name one of them." if match else hint
            unfound[name] = f"is missing ({posixpath.basename(dataset.address)}, {image.place}).{hint}"
    inexact = [i for i in named if found[i.id] not in unfound and not f"/{found[i.id]}".endswith(f"/{i.file}")]
    notes = [
        f"{count(len(inexact), 'image')} matched a file whose name differs from that in the caption file: "
        f'"{image.file}" is read from {found[image.id]}{", and so on" * (len(inexact) > 1)}.'
        for image in inexact[:1]
    ]
    if not unfound and (uncaptioned := list(filter(is_image, unused))):
        notes.append(f"left out {count(len(uncaptioned), 'image file')} with no caption: {some(uncaptioned, 3)}.")
    images = tuple(replace(image, file=found.get(image.id, "")) for image in dataset.images)
    return replace(dataset, files=files, images=images, notes=(*dataset.notes, *notes), unfound=unfound)


def _match_files(images: Sequence[CaptionedImage], names: set[str], prefix: str) -> list[list[str]]:
    """The files that match each image. A file that one image names exactly matches no other image."""
    exact = [next(([name] for name in (prefix + i.file, i.file) if name in names), []) for i in images]
    if all(exact):
        return exact
    index = NameIndex((name, name) for name in sorted(filter(is_image, names)))
    taken = {name for match in exact for name in match}

    def similar(image: CaptionedImage) -> list[str]:
        found = index.find(_relative(image.file), skip=taken)
        return [name for name in found if split_in(posixpath.dirname(name)) == image.split] or found

    return [match or similar(image) for image, match in zip(images, exact, strict=True)]


def _relative(path: str) -> str:
    """Exports often hold absolute paths from another machine. The end of such a path may match a file here."""
    return path.replace(":", "").lstrip("/~") if _ABSOLUTE.match(path) else path


def _check_paths_stay_inside(dataset: Dataset) -> None:
    problems = Problems()
    for image in dataset.images:
        if ".." in image.file.split("/") or "\0" in image.file:
            problems.add(
                f"{image.place} ({image.file})", "the path leaves the dataset. Write a path inside its folder."
            )
    problems.raise_if_any(dataset.address)


def _check_no_file_is_shared(dataset: Dataset, found: dict[int | str, str]) -> None:
    times, problems = Counter(found.values()), Problems()
    for image in dataset.images:
        if times[name := found.get(image.id, "")] > 1:
            problems.add(f"{image.place} ({image.file})", f"these all match {name}. Name that file once, in one split.")
    problems.raise_if_any(dataset.address)
