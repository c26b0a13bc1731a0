"""Precomputed region features: a `.npz` file for each image, as the bottom-up attention tools write them."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np

from rsic.data.dataset import CaptionedImage
from rsic.data.file_names import NameIndex
from rsic.errors import InputError, count, listing
from rsic.store import Store
from rsic.vision.features import CHANGED, MOST_REGIONS, Array, regions_and_their_mean
from rsic.vision.readers import inspect_files
from rsic.vision.rendering import BadImage

MOST_BYTES = 256 * 1024**2

_VALUES = ("feat", "features", "x")
_SCORES = ("scores", "conf", "objects_conf", "cls_prob")
_BOXES = ("bbox", "boxes")
_NAMINGS: tuple[Callable[[CaptionedImage], str], ...] = (
    lambda image: PurePosixPath(image.file).stem,
    lambda image: PurePosixPath(image.file).name,
    lambda image: str(image.id),
)
_UNLIKELY_REGIONS = 512


def locate(folder: Store, images: Sequence[CaptionedImage], among: Sequence[CaptionedImage]) -> list[str]:
    """The `.npz` file of each of `images`, in any subfolder. `among` is all the images of their dataset."""
    names = [name for name in folder.names("") if name.lower().endswith(".npz")]
    if not names:
        raise InputError(
            f"bottom_up: {folder.address()} is missing or holds no .npz file. Name a folder with one for each image."
        )
    # Ignoring the suffix would let the id 2 match 2.jpg.npz, which belongs to another image.
    index = NameIndex(((PurePosixPath(name).stem, name) for name in names), ignore_suffix=False)
    stems = list(map(_naming(folder, index, among), images))
    matches = list(map(index.find, stems))
    problems = [
        f"{stem}.npz, for {image.file}, " + (f"exists twice: {', '.join(match[:2])}." if match else "is missing.")
        for stem, image, match in zip(stems, images, matches, strict=True)
        if len(match) != 1
    ]
    if len(set(files := [match[0] for match in matches if match])) < len(files):
        problems.append("two images have the same name. Name the files after the images' ids.")
    _raise_if_any(folder, problems)
    return files


def checked_digests(folder: Store, names: Sequence[str]) -> tuple[list[str], int]:
    """The hash of each file, and the number of values in a region. One error lists all the unusable files."""
    found = inspect_files(folder, names, lambda data: (hashlib.sha256(data).hexdigest(), _regions(data).shape[1]))
    usable = {name: result for name, result in zip(names, found, strict=True) if not isinstance(result, BadImage)}
    size = int(np.bincount([size for _, size in usable.values()], minlength=1).argmax())
    problems = [f"{name} {result}." for name, result in zip(names, found, strict=True) if isinstance(result, BadImage)]
    problems += [
        f"{name} has {n:,} values per region, and most have {size:,}." for name, (_, n) in usable.items() if n != size
    ]
    _raise_if_any(folder, problems)
    return [usable[name][0] for name in names], size


def read_regions(folder: Store, names: Sequence[str], size: int, digests: Sequence[str]) -> dict[str, Array]:
    found = inspect_files(folder, names, lambda data: (hashlib.sha256(data).hexdigest(), regions_of_size(size, data)))
    images = []
    for name, digest, result in zip(names, digests, found, strict=True):
        if isinstance(result, BadImage):
            raise InputError(f"{folder.address(name)} {result}.")
        if result[0] != digest:
            raise InputError(f"{folder.address(name)} {CHANGED}.")
        images.append(result[1])
    return regions_and_their_mean(images)


def regions_of_size(size: int, data: bytes) -> Array:
    try:
        if (values := _regions(data)).shape[1] != size:
            raise BadImage(f"has {values.shape[1]:,} values per region")
    except BadImage as error:
        raise BadImage(f"{error}. This model reads .npz files of {size:,} values per region") from None
    return values


def _naming(folder: Store, index: NameIndex[str], images: Sequence[CaptionedImage]) -> Callable[[CaptionedImage], str]:
    """How all the files are named. UCM's 2.tif has the id 1, so a wrong guess would give each image another's file."""
    matches = {naming: tuple(tuple(index.find(naming(image))) for image in images) for naming in _NAMINGS}
    if len({files for files in matches.values() if all(files)}) > 1:
        raise InputError(
            f"bottom_up: the files in {folder.address()} match the images in more than one way, by name or by id. "
            "Keep only the files of this dataset in that folder."
        )
    return max(matches, key=lambda naming: len(set(matches[naming]) - {()}))


def _regions(data: bytes) -> Array:
    """The regions with the highest scores, or the first ones if there are no scores. Pickled entries are never read."""
    values, scores, boxes = _arrays(data)
    if values is None:
        raise BadImage(f"has no array named {', '.join(_VALUES[:-1])} or {_VALUES[-1]}")
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiu":
        raise BadImage(f"holds {values.dtype} of shape {list(values.shape)}, and not numbers as [regions, values]")
    if boxes is None and scores is None and values.shape[1] < _UNLIKELY_REGIONS <= len(values):
        raise BadImage(f"has the shape {list(values.shape)}, which looks transposed; save it as [regions, values]")
    regions = next((len(array) for array in (boxes, scores) if array is not None and array.ndim), len(values))
    if regions not in values.shape:
        raise BadImage(f"has {regions:,} boxes or scores, and features of shape {list(values.shape)}")
    values = values if len(values) == regions else values.T  # some tools write [values, regions]
    if scores is not None and scores.ndim and len(scores) == regions and scores.size and scores.dtype.kind == "f":
        # In a table of classes, the first is the background.
        confidence = scores.reshape(regions, -1)[:, int(scores.size > regions) :].max(axis=1)
        values = values[np.argsort(-confidence, kind="stable")]
    if not np.isfinite(values := values[:MOST_REGIONS].astype(np.float32)).all():
        raise BadImage("holds values that are not finite")
    return values


def _arrays(data: bytes) -> list[np.ndarray | None]:
    """The file's values, scores and boxes, each under the first of its usual names."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {member.filename.lower().removesuffix(".npy"): member for member in archive.infolist()}
            wanted = [next((members[k] for k in keys if k in members), None) for keys in (_VALUES, _SCORES, _BOXES)]
            if sum(member.file_size for member in wanted if member) > MOST_BYTES:
                raise BadImage("unpacks to more than 256 MiB, the limit for one image's regions")
            return [np.lib.format.read_array(archive.open(member)) if member else None for member in wanted]
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, RuntimeError) as error:
        raise BadImage(f"is truncated, or is not a .npz file of plain arrays ({error})") from error


def _raise_if_any(folder: Store, problems: list[str]) -> None:
    if problems:
        raise InputError(
            f"bottom_up: {folder.address()}: {count(len(problems), 'file')} cannot be used. "
            f"Restore each file, or remove its image from the caption file.{listing(problems)}"
        )
