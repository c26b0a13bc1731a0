"""From the names in a caption file to the files of its images. Only what a listing of the dataset shows is opened."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from rsic.data.dataset import CaptionedImage, Dataset
from rsic.data.fields import endings, is_hidden, is_image, without_image_suffix
from rsic.data.formats.parquet import Unpacked
from rsic.data.layout import split_in
from rsic.data.problems import Problems
from rsic.errors import InputError, count, some, suggestion
from rsic.store import Store

FOLDER = "images"
_MOST_SUGGESTIONS = 3
_ELSEWHERE = re.compile(r"/|~|\w+:")


def find_images(dataset: Dataset, folder: Store | None = None) -> Dataset:
    """The images lie in `folder`, or else in the dataset's `images/`, or else anywhere in the dataset."""
    if isinstance(dataset.files, Unpacked):
        return dataset
    _refuse_ways_out(dataset)
    named = [image for image in dataset.images if image.file]
    files, home = (dataset.files, f"{FOLDER}/") if folder is None else (folder, "")
    if folder is None:
        stated = {image.file.partition("/")[0] for image in named if "/" in image.file} & set(files.folders(""))
        listing = _Listing([f"{top}/{name}" for top in {FOLDER, *stated} for name in files.names(top)], home)
        fits = listing.fit(named)
    if folder is not None or not any(fits):
        listing = _Listing(all_names(files), home)
        fits = listing.fit(named)
    if folder is not None and not listing.names:
        raise InputError(f"{folder.address()} is missing or empty. Give the folder that holds the images.")

    found = {image.id: fit[0] for image, fit in zip(named, fits, strict=True) if len(fit) == 1}
    _refuse_shared_files(dataset, found)
    unfound: dict[str, str] = {}
    unused = sorted(listing.names - set(found.values()))
    for image, fit in zip(named, fits, strict=True):
        if len(fit) != 1:
            name = found[image.id] = home + _within(image.file).removeprefix(home)
            hint = suggestion(name, unused[:20_000]) if len(unfound) < _MOST_SUGGESTIONS else ""
            hint = " A file outside the dataset is never read." if _ELSEWHERE.match(image.file) else hint
            hint = f" Several files fit it: {some(fit, 3)}. Name one of them." if fit else hint
            unfound[name] = f"is missing ({posixpath.basename(dataset.address)}, {image.place}).{hint}"
    changed = [i for i in named if found[i.id] not in unfound and not f"/{found[i.id]}".endswith(f"/{i.file}")]
    notes = [
        f"{count(len(changed), 'image')} had no file of the stated name, and one other that fits: "
        f'"{image.file}" is read from {found[image.id]}{", and so on" * (len(changed) > 1)}.'
        for image in changed[:1]
    ]
    if not unfound and (uncaptioned := list(filter(is_image, unused))):
        notes.append(f"left out {count(len(uncaptioned), 'image file')} with no caption: {some(uncaptioned, 3)}.")
    images = tuple(replace(image, file=found.get(image.id, "")) for image in dataset.images)
    return replace(dataset, files=files, images=images, notes=(*dataset.notes, *notes), unfound=unfound)


def all_names(files: Store) -> list[str]:
    """A listing does not enter a linked folder, and people do link their images into place."""
    names = files.names("")
    entered = {name.partition("/")[0] for name in names}
    return names + [f"{top}/{name}" for top in files.folders("") if top not in entered for name in files.names(top)]


class _Listing:
    def __init__(self, names: Sequence[str], home: str) -> None:
        self.names, self._home = {name for name in names if not is_hidden(name)}, home

    def fit(self, images: Sequence[CaptionedImage]) -> list[list[str]]:
        """A file that one image names exactly fits no other."""
        exact = [next(([n] for n in (self._home + i.file, i.file) if n in self.names), []) for i in images]
        taken = {name for fit in exact for name in fit}
        return [fit or self._alike(image, taken) for image, fit in zip(images, exact, strict=True)]

    def _alike(self, image: CaptionedImage, taken: set[str]) -> list[str]:
        """One path ends in the other. Failing that, letter case is ignored, and then the suffix."""
        by_ending, by_path = self._index
        for level, spelling in enumerate(_spellings(_within(image.file))):
            fit = by_ending.get((level, spelling)) or next(
                filter(None, (by_path.get((level, ending)) for ending in endings(spelling.split("/")))), []
            )
            if fit := [name for name in fit[:100] if name not in taken]:
                in_its_split = [name for name in fit if split_in(posixpath.dirname(name)) == image.split]
                return in_its_split or fit
        return []

    @cached_property
    def _index(self) -> tuple[dict[tuple[int, str], list[str]], dict[tuple[int, str], list[str]]]:
        """By each ending of a file's path, and by its whole path below the folder that all the images share."""
        names = sorted(filter(is_image, self.names))
        shared = posixpath.commonprefix(names).rfind("/") + 1
        by_ending, by_path = defaultdict(list), defaultdict(list)
        for name in names:
            for level, (whole, below) in enumerate(zip(_spellings(name), _spellings(name[shared:]), strict=True)):
                by_path[level, below].append(name)
                for ending in endings(whole.split("/")):
                    by_ending[level, ending].append(name)
        return by_ending, by_path


def _spellings(path: str) -> tuple[str, str, str]:
    folded = unicodedata.normalize("NFKC", path).casefold()
    return path, folded, without_image_suffix(folded)


def _within(path: str) -> str:
    """Exports often hold the absolute paths of another machine. Their ending may name a file here."""
    return path.replace(":", "").lstrip("/~") if _ELSEWHERE.match(path) else path


def _refuse_ways_out(dataset: Dataset) -> None:
    problems = Problems()
    for image in dataset.images:
        if ".." in image.file.split("/") or "\0" in image.file:
            problems.add(f"{image.place} ({image.file})", "the path leaves the dataset. Give one within its folder.")
    problems.refuse(dataset.address)


def _refuse_shared_files(dataset: Dataset, found: dict[int | str, str]) -> None:
    times, problems = Counter(found.values()), Problems()
    for image in dataset.images:
        if times[name := found.get(image.id, "")] > 1:
            problems.add(f"{image.place} ({image.file})", f"each is the file {name}. Name it once, in one split.")
    problems.refuse(dataset.address)
