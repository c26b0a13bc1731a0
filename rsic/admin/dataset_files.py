"""Which files of a folder `rsic upload` sends. Each is judged by its contents, so unrelated files stay private."""

import os
import posixpath
import re
import statistics
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import Image

from rsic.data.dataset import SPLIT_NAMES, Dataset
from rsic.data.file_names import IMAGE_SUFFIXES, NameIndex, image_stem, is_hidden, is_image
from rsic.data.formats.embedded import EmbeddedImages
from rsic.data.layout import caption_files, find_images, is_caption_file, listed_names
from rsic.data.loading import read_dataset, table_columns
from rsic.errors import InputError, Note, count, some
from rsic.store import Folder
from rsic.vision.images import TIFF_MARKS

MIN_IMAGES = 6
"""Two for each split. A text file that names fewer images is probably a note, and not a caption file."""
MIN_WORDS = 3
"""The mean number of words that a column with an unusual name needs to count as captions."""
MAX_TEXT_FILES = 200
"""A folder with more text files probably has one for each image. Those are read together, and not one by one."""
MAX_COLUMNS = 20
"""How many of a table's columns are tried as the images and as the captions. Each try reads the table."""

_CAPTION_NAME = re.compile(r"caption|annotation|^dataset.*(?<!\.txt)$", re.IGNORECASE)


def used_files(
    folder: Path, files: Mapping[str, Path], include: Sequence[str], note: Note
) -> tuple[set[str], set[str]]:
    """The caption files, and the other files to upload, by their names within `folder`."""
    scan, included = _FolderScan(folder, files), _included_paths(folder, files, include)
    scan.read_all(included)
    captions, named = scan.captions | {name for name in included if name in files}, scan.named
    # A folder with no captions is one that a spec names as `images` or `bottom_up`.
    # Links out of it are not followed, because no caption file shows that the dataset uses their files.
    subfolders, real = tuple(f"{name}/".removeprefix("./") for name in included), folder.resolve()
    for name in (name for name in files if is_image(name) or _is_npz(name)):
        if name.startswith(subfolders) or (not scan.captions and files[name].resolve().is_relative_to(real)):
            named.add(name)
    others = {name for name in named if (_holds_arrays if _is_npz(name) else _holds_an_image)(files[name])}
    if invalid := sorted(named - others - captions):
        note(f"left out files that hold neither an image nor region features: {some(invalid, 5)}.")
    others |= scan.split_lists
    if unused := files.keys() - captions - others - named:
        shown = some(sorted(unused, key=lambda name: (is_image(name) or _is_npz(name), name)), 10)
        note(f"left out {count(len(unused), 'file')} that no dataset here uses: {shown}. --include PATH uploads one.")
    if not captions and not others:
        raise InputError(
            f"{folder} holds no captions, images or region features that rsic can read. "
            "Pass the folder that holds them, or name its caption file with --include FILE. "
            "To upload images behind symbolic links, pass --include with their subfolder, or with . for all."
        )
    if not captions and not any(map(_is_npz, others)):
        note(f"{folder} has no caption file. A dataset is the folder that holds the captions and the images.")
    return captions, others


def _included_paths(folder: Path, files: Mapping[str, Path], include: Sequence[str]) -> list[str]:
    """The `--include` paths within the folder. Each may be relative to the folder or to the working directory."""
    known, included = {*files, *(above.as_posix() for name in files for above in PurePosixPath(name).parents)}, []
    for path in include:
        names = (posixpath.normpath(path), os.path.relpath(Path(path).expanduser(), folder))
        if not (found := [name for name in names if name in known]):
            raise InputError(f"--include {path}: {folder} has no such file, or it is hidden. Name a path inside it.")
        included.append(found[0])
    return included


class _FolderScan:
    def __init__(self, folder: Path, files: Mapping[str, Path]) -> None:
        self._folder, self._files = folder, files
        self._index = NameIndex((_without_npz(name), name) for name in files if is_image(name) or _is_npz(name))
        self.captions: set[str] = set()
        self.split_lists: set[str] = set()
        self.named: set[str] = set()
        """The files that the captions refer to as images or region features."""

    def read_all(self, included: Sequence[str]) -> None:
        """Read the folder as a spec's `dataset`, and then each other file that a spec could name as its `dataset`."""
        chosen: list[str] = []
        with suppress(InputError):  # it has none, or several
            chosen = list(caption_files(str(self._folder), "")[1])
        if chosen:
            try:
                self._read("", chosen, is_included=set(chosen) <= set(included))
            except InputError as error:
                if any(map(_has_caption_name, chosen)) and not set(chosen) <= set(included):
                    raise InputError(f"{error}\nTo upload it anyway, pass --include {chosen[0]}.") from error
        texts = [name for name in self._files if is_caption_file(name) and not is_hidden(name)]
        neighbours = Counter(map(posixpath.dirname, texts))
        for name in texts:
            is_likely = neighbours[posixpath.dirname(name)] <= MAX_TEXT_FILES or _has_caption_name(name)
            if (is_likely or name in included) and name not in self.captions and name not in self.split_lists:
                with suppress(InputError):
                    self._read(name, [name], is_included=name in included)
        # A small split's file names too few images, so it is recognised by the other splits' file names.
        patterns = set(map(_without_split, self.captions))
        for name in texts:
            if name not in self.captions and _without_split(name) in patterns:
                with suppress(InputError):
                    self._read(name, [name], is_included=True)

    def _read(self, within: str, names: Sequence[str], is_included: bool) -> None:
        dataset = self._parse(str(self._folder / within))
        has_caption_name = any(map(_has_caption_name, names))
        is_named = has_caption_name or dataset.has_shapes
        is_alone = is_named and not within and not self._index.by_stem  # its images are in another folder
        if not (is_included or is_alone or self._is_about_images(dataset, has_caption_name)):
            return
        self.named.update(self._images(dataset, posixpath.dirname(within)))
        self.captions.update(posixpath.join(posixpath.dirname(within), name) for name in dataset.sources)
        self.split_lists.update(self._lists_beside(names[0], dataset) if len(names) == 1 else ())
        for image in dataset.images:
            for naming in (image.file, PurePosixPath(image.file).stem, str(image.id)):
                self.named.update(filter(_is_npz, self._index.with_stem(naming)))

    def _is_about_images(self, dataset: Dataset, has_caption_name: bool = False) -> bool:
        """Any text file parses as names and captions, and any numbered list matches some stems, so most must match."""
        if dataset.is_karpathy or isinstance(dataset.files, EmbeddedImages):
            return True
        if dataset.has_shapes:
            return 2 * len(_scenes_of(dataset)) > len(dataset.images)
        names, fewest = [image.file for image in dataset.images], 1 if has_caption_name else MIN_IMAGES
        if (with_suffix := sum(map(is_image, names))) >= fewest and 2 * with_suffix > len(names):
            return True
        matched = len({*map(image_stem, map(_without_npz, names))} & self._index.by_stem.keys())
        return matched >= fewest and 2 * matched > max(len(names), 0 if has_caption_name else len(self._index.by_stem))

    def _parse(self, address: str) -> Dataset:
        """Try each way that a spec could read the file. If all fail, raise the error of the default way."""
        try:
            return read_dataset(address, "tokens")
        except InputError:
            with suppress(InputError):
                return read_dataset(address, "raw")
            # A table may need the spec's `columns`: one of them names images, and another holds sentences.
            columns = table_columns(address)[:MAX_COLUMNS]
            for image in columns:
                if (names := _with_columns(address, image, image)) and self._is_about_images(names):
                    tables = (_with_columns(address, image, caption) for caption in columns if caption != image)
                    if found := next((table for table in tables if table and _has_sentences(table)), None):
                        return found
            raise

    def _images(self, dataset: Dataset, within: str) -> Iterable[str]:
        """The dataset's image files. If a name is ambiguous, all are kept, since the spec's `images` may choose."""
        if isinstance(dataset.files, EmbeddedImages):
            return
        if dataset.has_shapes:
            yield from (posixpath.join(within, scene) for each in _scenes_of(dataset) for scene in each)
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


def _scenes_of(dataset: Dataset) -> list[list[str]]:
    """The scenes of each shape that lies in some."""
    from rsic.vision.chips import Chips, with_chips

    chips = with_chips(dataset, None, None, None).files
    assert isinstance(chips, Chips)
    return [[cut.scene for cut in cuts] for cuts in chips.cuts.values() if not isinstance(cuts, str)]


def _with_columns(address: str, image: str, caption: str) -> Dataset | None:
    try:
        return read_dataset(address, columns={"image": [image], "caption": [caption]})
    except InputError:
        return None


def _has_sentences(dataset: Dataset) -> bool:
    worded = (sum(map(str.isalpha, words)) for image in dataset.images for words in image.captions)
    return statistics.fmean(worded) >= MIN_WORDS


def _has_caption_name(name: str) -> bool:
    return bool(_CAPTION_NAME.search(posixpath.basename(name)))


def _without_split(name: str) -> str:
    return re.sub(r"[a-z]+", lambda word: "*" if word[0] in SPLIT_NAMES else word[0], name.lower())


def _without_npz(name: str) -> str:
    return name.rpartition(".")[0] if _is_npz(name) else name


def _is_npz(name: str) -> bool:
    return name.lower().endswith(".npz")


def _holds_an_image(path: Path) -> bool:
    """Judged by the file's header. Pillow cannot open every TIFF that GDAL can."""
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
