"""Which files of a folder a dataset uses. A name proves nothing, so each file is judged by what it holds."""

import os
import posixpath
import re
import statistics
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import Image

from rsic.data.dataset import SPLIT_NAMES, Dataset
from rsic.data.file_names import IMAGE_SUFFIXES, NameIndex, image_stem, is_hidden, is_image
from rsic.data.formats.parquet import ParquetImages
from rsic.data.layout import caption_files, find_images, is_caption_file, listed_names
from rsic.data.loading import TEXTS, read_dataset, table_columns
from rsic.errors import InputError, count, some
from rsic.store import Folder
from rsic.vision.images import TIFF_MARKS

FEWEST_IMAGES = 6
"""Two for each split. A text that names fewer is a note about them."""
FEWEST_WORDS = 3
"""In the mean, for a column of an unusual name to count as captions."""
MOST_TEXTS = 200
"""A folder with more has one beside each image, and these are no caption files."""
MAX_COLUMNS = 20
"""How many of a table's columns are tried as the images and as the captions. Each try reads the table."""

_SAYS_CAPTIONS = re.compile(r"caption|annotation|^dataset", re.IGNORECASE)


def used_files(
    folder: Path, files: Mapping[str, Path], include: Sequence[str], note: Callable[[str], None]
) -> tuple[set[str], set[str]]:
    """Of `files`, by their names within `folder`: the caption files, and what else is to be sent."""
    survey, asked = _Survey(folder, files), _asked_for(folder, files, include)
    survey.read_all(asked)
    captions, named = survey.captions | {name for name in asked if name in files}, survey.named
    # With no captions here, it is the folder that a spec gives as `images` or `bottom_up`.
    # Nothing then shows that a dataset uses what lies behind a link out of it.
    subfolders, real = tuple(f"{name}/".removeprefix("./") for name in asked), folder.resolve()
    for name in (name for name in files if is_image(name) or _is_npz(name)):
        if name.startswith(subfolders) or (not survey.captions and files[name].resolve().is_relative_to(real)):
            named.add(name)
    others = {name for name in named if (_holds_arrays if _is_npz(name) else _holds_an_image)(files[name])}
    if false := sorted(named - others - captions):
        note(f"left out, being no image and no file of regions: {some(false, 5)}.")
    others |= survey.split_lists
    if unused := files.keys() - captions - others - named:
        shown = some(sorted(unused, key=lambda name: (is_image(name) or _is_npz(name), name)), 10)
        note(f"left out {count(len(unused), 'file')} that no dataset here uses: {shown}. --include PATH sends one.")
    if not captions and not others:
        raise InputError(
            f"{folder} holds no captions, images or regions that rsic can read. "
            "Give the folder that holds them, or name its caption file with --include FILE. "
            "To send images that links lead to, pass --include with their subfolder, or with . for all."
        )
    if not captions and not any(map(_is_npz, others)):
        note(f"{folder} has no caption file. A dataset is the folder that holds the captions and the images.")
    return captions, others


def _asked_for(folder: Path, files: Mapping[str, Path], include: Sequence[str]) -> list[str]:
    """A path may be typed from within the folder, or from the working directory."""
    known, asked = {*files, *(above.as_posix() for name in files for above in PurePosixPath(name).parents)}, []
    for path in include:
        names = (posixpath.normpath(path), os.path.relpath(Path(path).expanduser(), folder))
        if not (found := [name for name in names if name in known]):
            raise InputError(f"--include {path}: {folder} has no such file, or it is hidden. Give a path within it.")
        asked.append(found[0])
    return asked


class _Survey:
    def __init__(self, folder: Path, files: Mapping[str, Path]) -> None:
        self._folder, self._files = folder, files
        self._index = NameIndex((_without_npz(name), name) for name in files if is_image(name) or _is_npz(name))
        self.captions: set[str] = set()
        self.split_lists: set[str] = set()
        self.named: set[str] = set()
        """What the captions take for images and regions."""

    def read_all(self, asked: Sequence[str]) -> None:
        """The folder as a spec's `dataset`, and then each other file that a spec could name."""
        chosen: list[str] = []
        with suppress(InputError):  # it has none, or several
            chosen = list(caption_files(str(self._folder), "")[1])
        if chosen:
            try:
                self._read("", chosen, is_asked=set(chosen) <= set(asked))
            except InputError as error:
                if any(map(_says_captions, chosen)) and not set(chosen) <= set(asked):
                    raise InputError(f"{error}\nTo send it as it is, pass --include {chosen[0]}.") from error
        texts = [name for name in self._files if is_caption_file(name) and not is_hidden(name)]
        neighbours = Counter(map(posixpath.dirname, texts))
        for name in texts:
            is_likely = neighbours[posixpath.dirname(name)] <= MOST_TEXTS or _says_captions(name) or name in asked
            if is_likely and name not in self.captions and name not in self.split_lists:
                with suppress(InputError):
                    self._read(name, [name], is_asked=name in asked)
        # A small split's file names too few images to count alone.
        patterns = set(map(_without_split, self.captions))
        for name in texts:
            if name not in self.captions and _without_split(name) in patterns:
                with suppress(InputError):
                    self._read(name, [name], is_asked=True)

    def _read(self, within: str, names: Sequence[str], is_asked: bool) -> None:
        address = str(self._folder / within)
        try:
            dataset = _in_either_text(address)
        except InputError:
            if (found := self._with_other_columns(address)) is None:
                raise
            dataset = found
        is_named_so = any(map(_says_captions, names))
        is_alone = is_named_so and not within and not self._index.by_stem  # its images are in another folder
        if not (is_asked or is_alone or self._is_about_images(dataset, is_named_so)):
            return
        self.named.update(self._images(dataset, posixpath.dirname(within)))
        self.captions.update(names)
        self.split_lists.update(self._lists_beside(names[0], dataset) if len(names) == 1 else ())
        for image in dataset.images:
            for naming in (image.file, PurePosixPath(image.file).stem, str(image.id)):
                self.named.update(filter(_is_npz, self._index.with_stem(naming)))

    def _is_about_images(self, dataset: Dataset, is_named_so: bool = False) -> bool:
        """Any text reads as lines of a name and a caption, and any numbered list fits some images by their stems."""
        if dataset.is_karpathy or isinstance(dataset.files, ParquetImages):
            return True
        names, fewest = [image.file for image in dataset.images], 1 if is_named_so else FEWEST_IMAGES
        if (with_suffix := sum(map(is_image, names))) >= fewest and 2 * with_suffix > len(names):
            return True
        fitted = len({*map(image_stem, map(_without_npz, names))} & self._index.by_stem.keys())
        return fitted >= fewest and 2 * fitted > max(len(names), 0 if is_named_so else len(self._index.by_stem))

    def _with_other_columns(self, address: str) -> Dataset | None:
        """A table that needs the spec's `columns`: one of them names images, and another holds sentences."""
        columns = table_columns(address)[:MAX_COLUMNS]
        for image in columns:
            if (names := _with_columns(address, image, image)) and self._is_about_images(names):
                tables = (_with_columns(address, image, caption) for caption in columns if caption != image)
                if found := next((table for table in tables if table and _has_sentences(table)), None):
                    return found
        return None

    def _images(self, dataset: Dataset, within: str) -> Iterable[str]:
        """Where no one file fits, the spec's `images` will choose among those of that name."""
        if isinstance(dataset.files, ParquetImages):
            return
        located = find_images(dataset)
        for image in located.images:
            if image.file not in located.unfound and (name := posixpath.join(within, image.file)) in self._files:
                yield name
            else:
                yield from filter(is_image, self._index.with_stem(image.file))

    def _lists_beside(self, caption_file: str, dataset: Dataset) -> Iterable[str]:
        """The text files in the caption file's folder that hold only names of its images."""
        images = NameIndex((image.file, image.id) for image in dataset.images)
        for name in self._files:
            if name.lower().endswith(".txt") and posixpath.dirname(name) == posixpath.dirname(caption_file):
                with suppress(InputError):
                    listed = listed_names(Folder(self._folder), name)
                    if listed and all(map(images.with_stem, listed.values())):
                        yield name


def _in_either_text(address: str) -> Dataset:
    try:
        return read_dataset(address, TEXTS[0])
    except InputError as error:
        with suppress(InputError):
            return read_dataset(address, TEXTS[1])
        raise error


def _with_columns(address: str, image: str, caption: str) -> Dataset | None:
    try:
        return read_dataset(address, columns={"image": [image], "caption": [caption]})
    except InputError:
        return None


def _has_sentences(dataset: Dataset) -> bool:
    worded = (sum(map(str.isalpha, words)) for image in dataset.images for words in image.captions)
    return statistics.fmean(worded) >= FEWEST_WORDS


def _says_captions(name: str) -> bool:
    return bool(_SAYS_CAPTIONS.search(posixpath.basename(name)))


def _without_split(name: str) -> str:
    return re.sub(r"[a-z]+", lambda word: "*" if word[0] in SPLIT_NAMES else word[0], name.lower())


def _without_npz(name: str) -> str:
    return name.rpartition(".")[0] if _is_npz(name) else name


def _is_npz(name: str) -> bool:
    return name.lower().endswith(".npz")


def _holds_an_image(path: Path) -> bool:
    """By its header. Pillow cannot open every TIFF that GDAL can."""
    formats = sorted({Image.registered_extensions()[suffix] for suffix in IMAGE_SUFFIXES})
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        if file.read(4) in TIFF_MARKS:
            return True
        try:
            Image.open(file, formats=formats)
        except Image.DecompressionBombError:
            return True
        except (OSError, ValueError):
            return False
    return True


def _holds_arrays(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {PurePosixPath(name).suffix.lower() for name in archive.namelist()} == {".npy"}
    except (OSError, zipfile.BadZipFile):
        return False
