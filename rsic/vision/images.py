"""Checking, decoding and resizing image files."""

import hashlib
import io
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from rsic.data.file_names import all_names, is_image
from rsic.errors import InputError, Note, count, listing, some
from rsic.store import Bucket, Store, StoreAway, StoreError
from rsic.store.base import read_ahead
from rsic.vision.overlap import NOWHERE, Corners, corners_of
from rsic.vision.rendering import BadImage, Rendering, is_transparency

if TYPE_CHECKING:
    from rsic.vision.rasters import Raster

MOST_PIXELS = 64_000_000
MOST_BYTES = 512 * 1024**2
READERS = 8
MISSING = "is missing"
PLAIN = Rendering()
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

T = TypeVar("T")

# This text is part of the features' key. Change it whenever this file produces different pixels.
PREPROCESSING = "upright by EXIF, RGB, black where there is no data, bilinear resize with no crop"

_USE_TILES = "cut it into tiles, as `rsic caption --tile` does"
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF")
_UNKNOWN_FORMAT = "is truncated, or is not JPEG, PNG, TIFF, BMP, WEBP or GIF; convert other formats with gdal_translate"
_TOO_LARGE = f"has more than {MOST_PIXELS:,} pixels, the limit for one image; {_USE_TILES}"
_PNG_DEPTH = 24
_GDAL_TAGS = {33550, 34264, 34735, 42112, 42113}  # the map's scale, transform and keys; band names; nodata
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


def decode(data: bytes, rendering: Rendering = PLAIN, note: Note = lambda _: None) -> Image.Image:
    """The image in RGB. `note` is called if the stretch may not suit the image."""
    image = _open(data)
    if image is None:
        with _raster(data, rendering) as raster:
            image = raster.read().image
            raster.check_stretch(note)
            return image
    with _decoding_errors():
        ImageOps.exif_transpose(image, in_place=True)
        return _rgb(image, PLAIN if rendering.spares_rgb and _is_ordinary(image) else rendering)


def decode_with_values(data: bytes, rendering: Rendering) -> tuple[Image.Image, NDArray[Any], Corners]:
    """The image as RGB, its values before any stretch, and its footprint."""
    if _open(data) is not None:
        return (image := decode(data, rendering)), np.asarray(image), NOWHERE
    with _raster(data, rendering) as raster:
        image = raster.read().image
        return image, raster.values() if raster.is_deep else np.asarray(image), corners_of(raster.source)


def is_rgb(data: bytes) -> bool:
    """Whether a file is an ordinary RGB image, with no bands to choose from."""
    if (image := _open(data)) is not None:
        with _decoding_errors():
            return _is_ordinary(image)
    from rsic.vision import rasters

    with rasters.opened_source(data) as source:
        return rasters.is_rgb(source)


def for_files(rendering: Rendering, are_rgb: Collection[bool], is_given: bool = True) -> Rendering:
    """The rendering for a dataset. If all its files are RGB, `bands` reorders them, as BGR files from OpenCV need."""
    reorders = all(are_rgb) if is_given else rendering.reorders_rgb
    return replace(rendering, reorders_rgb=reorders, has_rgb=any(are_rgb))


def which_are_rgb(files: Store, names: Sequence[str]) -> list[bool]:
    return [found for found in inspect_files(files, names, is_rgb) if isinstance(found, bool)]


def deep_values(data: bytes, rendering: Rendering, side: int) -> NDArray[Any] | None:
    """A sample of an image's values, if they need a stretch."""
    if _open(data) is not None:
        return None
    with _raster(data, rendering) as raster:
        return raster.sample(side) if raster.is_deep else None


def resize(image: Image.Image, side: int) -> NDArray[np.uint8]:
    """Pixels, [side, side, 3]."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def computing_readers(stores: Iterable[Store]) -> int:
    """The number of decoding threads. With a bucket they mostly wait. With a disk, more than the cores is slower."""
    return READERS if any(isinstance(files, Bucket) for files in stores) else min(os.cpu_count() or 1, READERS)


def inspect_files(
    files: Store, names: Sequence[str], inspect: Callable[[bytes], T], readers: int = READERS
) -> list[T | BadImage]:
    """The result of `inspect` on each file's bytes, or what is wrong with the file."""
    # Pillow's warnings would repeat what BadImage reports.
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(readers) as pool:
        return list(read_ahead(pool, partial(inspect_file, files, inspect), names, 4 * readers))


def checked_digests(
    files: Store, names: Sequence[str], rendering: Rendering = PLAIN, unfound: Mapping[str, str] = {}
) -> list[str]:
    """The hash of each file's bytes. One error lists all the missing, empty and truncated files."""
    present = [name for name in names if name not in unfound]
    found = dict(zip(present, inspect_files(files, present, partial(_checked_digest, rendering)), strict=True))
    if not present and not any(map(is_image, all_names(files))):
        raise InputError(
            f"{files.address('images')} is missing or empty. Put the dataset's images there, "
            "or name their folder in the spec: images: FOLDER."
        )
    problems = {name: unfound.get(name) or str(found[name]) for name in names if not isinstance(found.get(name), str)}
    if problems:
        raise UnusableImages(files, problems)
    return [str(found[name]) for name in names]


class UnusableImages(InputError):
    def __init__(self, files: Store, problems: Mapping[str, str]) -> None:
        """A problem that many images share takes one line."""
        by_problem: dict[str, list[str]] = {}
        for name, problem in problems.items():
            by_problem.setdefault(problem if problem.endswith((".", "?")) else f"{problem}.", []).append(name)
        lines = []
        for problem, names in by_problem.items():
            summary = f"each of {len(names):,} images {problem} They are {some(names)}."
            lines += [summary] if len(names) > 20 else [f"{name} {problem}" for name in names]
        self.problems, self.listing = problems, listing(lines)
        super().__init__(
            f"{files.address()}: {count(len(problems), 'image')} cannot be used. Repair these files, remove them "
            f"from the caption file, or pass --set skip_bad_images=true.{self.listing}"
        )


def inspect_file(files: Store, inspect: Callable[[bytes], T], name: str) -> T | BadImage:
    try:
        with store_errors():
            if (files.size(name) or 0) > MOST_BYTES:
                return BadImage(f"is larger than 512 MiB, the limit for an image; {_USE_TILES}")
            return inspect(files.read(name))
    except BadImage as error:
        return BadImage(str(error))  # without its traceback, which holds the file's bytes


@contextmanager
def store_errors() -> Iterator[None]:
    """A missing or unreadable file raises BadImage. An unreachable store is not the image's fault."""
    try:
        yield
    except FileNotFoundError:
        raise BadImage(MISSING) from None
    except StoreAway:
        raise
    except StoreError as error:
        raise BadImage(f"cannot be read ({error.__cause__})") from None


def _checked_digest(rendering: Rendering, data: bytes) -> str:
    # A file that ends with its format's end marker is not truncated, so it need not be decoded.
    image = _open(data)
    if image is None or rendering.bands or not data.endswith(_END_MARKS.get(image.format or "", ())):
        decode(data, rendering)
    return hashlib.sha256(data).hexdigest()


@contextmanager
def _decoding_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise BadImage(f"is truncated or damaged ({error})") from error


def _is_ordinary(image: Image.Image) -> bool:
    return image.mode != "RGBA" or is_transparency(np.asarray(image.getchannel("A")))


def _rgb(image: Image.Image, rendering: Rendering) -> Image.Image:
    if image.mode not in ("RGB", "L") or image.has_transparency_data:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    rendering.check_bands(len(image.getbands()))
    chosen = [image.getchannel(band - 1) for band in rendering.bands]
    colours = Image.merge("RGB", (chosen * 3)[:3]) if chosen else image if image.mode == "RGB" else image.convert("RGB")
    if image.mode == "RGBA" and not rendering.bands:
        colours.paste(0, mask=image.getchannel("A").point(lambda alpha: 255 * (alpha == 0)))
    colours.load()
    return colours


@contextmanager
def _raster(data: bytes, rendering: Rendering) -> Iterator["Raster"]:
    from rsic.vision.rasters import Raster, opened_source

    with opened_source(data) as source:
        if source.width * source.height > MOST_PIXELS:
            raise BadImage(_TOO_LARGE)
        yield Raster(source, rendering)


def _open(data: bytes) -> Image.Image | None:
    """Read only the header. None if the file needs GDAL, because Pillow clips 16-bit values and ignores nodata."""
    if not data:
        raise BadImage("is empty")
    is_tiff = data.startswith(TIFF_MARKS)
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
    except (OSError, ValueError) as error:
        if is_tiff:
            return None
        if isinstance(error, UnidentifiedImageError):
            raise BadImage(_UNKNOWN_FORMAT) from None
        raise BadImage(f"is truncated or damaged ({error})") from error
    if image.width * image.height > MOST_PIXELS:
        raise BadImage(_TOO_LARGE)
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None if image.format == "PNG" and data[_PNG_DEPTH] > 8 else image
    tags = image.tag_v2
    is_plain = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (8,))) <= 8 and not _GDAL_TAGS & tags.keys()
    is_plain &= tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == len(image.getbands())
    return image if is_plain and set(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))) == {1} else None
