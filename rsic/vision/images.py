"""Checking, decoding and resizing image files."""

import hashlib
import io
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from rsic.data.file_names import all_names, is_image
from rsic.errors import InputError, Note, count, listing, some
from rsic.store import Store
from rsic.vision.metadata import turn_of_file, turn_of_image, turned, without_metadata
from rsic.vision.overlap import NOWHERE, Corners, corners_of
from rsic.vision.readers import USE_TILES, inspect_files, reserve_pixels
from rsic.vision.rendering import PREPROCESSING, BadImage, Rendering, is_transparency

if TYPE_CHECKING:
    from rsic.vision.rasters import Raster

MOST_PIXELS = 64_000_000
PLAIN = Rendering()
TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF")
_UNKNOWN_FORMAT = "is truncated, or is not JPEG, PNG, TIFF, BMP, WEBP or GIF; convert other formats with gdal_translate"
_TOO_LARGE = f"has more than {MOST_PIXELS:,} pixels, the limit for one image; {USE_TILES}"
_PNG_DEPTH = 24
_GDAL_TAGS = {33550, 34264, 34735, 42112, 42113}  # the map's scale, transform and keys; band names; nodata
_END_MARKS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_BYTES_OF_A_PIXEL = 16  # an RGB image, and the copies that its user makes

# Pillow then reuses an image's memory for the next one, which saves a fifth of the time for small images.
Image.core.set_blocks_max(4)


class Picture(NamedTuple):
    image: Image.Image
    """In RGB."""
    is_corrected: bool = False
    """It differs from what rsic 0.1.0 made of the same file."""
    values: NDArray[Any] | None = None
    """The values before the stretch, if there was one and they were asked for."""
    corners: Corners = NOWHERE


class Sample(NamedTuple):
    number_type: str
    step: float | None
    """The quantity that 1 stands for, if the file has a scale tag."""
    values: NDArray[Any]


def decode(data: bytes, rendering: Rendering = PLAIN, note: Note = lambda _: None) -> Image.Image:
    """The image in RGB. `note` is called if the stretch may not suit the image."""
    return read_picture(data, rendering, note).image


def read_picture(
    data: bytes, rendering: Rendering = PLAIN, note: Note = lambda _: None, with_values: bool = False
) -> Picture:
    """With `with_values`, it has its `values` and `corners`, by which copies and overlaps are found."""
    if (image := _loaded(data, rendering)) is not None:
        with _decoding_errors():
            return Picture(_rgb(image, PLAIN if rendering.spares_rgb and _is_ordinary(image) else rendering))
    with _raster(data, rendering) as raster:
        image = raster.read().image
        raster.check(note)
        if not with_values:
            return Picture(image, raster.is_corrected)
        return Picture(
            image, raster.is_corrected, raster.values() if raster.is_deep else None, corners_of(raster.source)
        )


def digest_of(data: bytes, is_corrected: bool) -> str:
    """What identifies an image in the store. So a fix to pixels changes the keys of the affected images alone."""
    return _digests(data)[is_corrected]


def has_digest(data: bytes, digest: str) -> bool:
    return digest in _digests(data)


def _digests(data: bytes) -> tuple[str, str]:
    plain = hashlib.sha256(data).hexdigest()
    return plain, hashlib.sha256(f"{plain} {PREPROCESSING}".encode()).hexdigest()


def is_rgb(data: bytes) -> bool:
    """Whether a file is an ordinary RGB image, with no bands to choose from."""
    if (image := _open(data, PLAIN)) is not None and image.mode != "RGBA":
        return True
    if (image := _loaded(data, PLAIN)) is not None:
        return _is_ordinary(image)
    from rsic.vision import gdal_files, rasters

    with gdal_files.opened_source(data) as source:
        return rasters.is_rgb(source)


def for_files(rendering: Rendering, are_rgb: Collection[bool], is_given: bool = True) -> Rendering:
    """The rendering for a dataset. If all its files are RGB, `bands` reorders them, as BGR files from OpenCV need."""
    reorders = all(are_rgb) if is_given else rendering.reorders_rgb
    return replace(rendering, reorders_rgb=reorders, has_rgb=any(are_rgb))


def which_are_rgb(files: Store, names: Sequence[str]) -> list[bool]:
    return [found for found in inspect_files(files, names, is_rgb) if isinstance(found, bool)]


def deep_values(data: bytes, rendering: Rendering, side: int) -> Sample | None:
    """A sample of an image's values, if they need a stretch."""
    if _open(data, rendering) is not None:
        return None
    with _raster(data, rendering) as raster:
        return Sample(raster.number_type, raster.step, raster.sample(side)) if raster.is_deep else None


def check_pixels(pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise BadImage(_TOO_LARGE)


def resize(image: Image.Image, side: int) -> NDArray[np.uint8]:
    """Pixels, [side, side, 3]."""
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))


def _digests_of(files: Store, names: Sequence[str], rendering: Rendering) -> list[str | BadImage]:
    return inspect_files(files, names, partial(checked_digest, rendering))


def checked_digests(
    files: Store,
    names: Sequence[str],
    rendering: Rendering = PLAIN,
    unfound: Mapping[str, str] = {},
    digests_of: Callable[[Store, Sequence[str], Rendering], list[str | BadImage]] = _digests_of,
) -> list[str]:
    """The hash of each file's bytes. One error lists all the missing, empty and truncated files."""
    present = [name for name in names if name not in unfound]
    found = dict(zip(present, digests_of(files, present, rendering), strict=True))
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
            f"{files.address()}: {count(len(problems), 'image')} cannot be used. Repair them, remove them "
            f"from the caption file, or pass --set skip_bad_images=true.{self.listing}"
        )


def checked_digest(rendering: Rendering, data: bytes) -> str:
    # A file that ends with its format's end marker is not truncated, so it need not be decoded.
    image = _open(data, rendering)
    is_whole = image is not None and not rendering.bands and data.endswith(_END_MARKS.get(image.format or "", ()))
    return digest_of(data, not is_whole and read_picture(data, rendering).is_corrected)


@contextmanager
def _decoding_errors() -> Iterator[None]:
    # Pillow's warnings would repeat what BadImage reports, or be about metadata that is not used.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        yield
    except Image.DecompressionBombError:
        raise BadImage(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise BadImage(_UNKNOWN_FORMAT) from None
    except (BadImage, MemoryError):
        raise
    except Exception as error:  # Pillow raises almost anything on a faulty file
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
    from rsic.vision.gdal_files import opened_source
    from rsic.vision.rasters import Raster

    with opened_source(data) as source:
        check_pixels(pixels := source.width * source.height)
        bands = min(source.count if not source.subdatasets else 3, 3)
        reserve_pixels(pixels * (_BYTES_OF_A_PIXEL + bands * (1 if source.dtypes[0] == "uint8" else 8)))
        with Raster(source, rendering, turn_of_file(io.BytesIO(data))) as raster:
            yield raster


def _loaded(data: bytes, rendering: Rendering) -> Image.Image | None:
    """Decoded and upright, or None if the file needs GDAL. GDAL reads fewer tags, so it gets the TIFFs that fail."""
    if (image := _open(data, rendering)) is None:
        return None
    reserve_pixels(image.width * image.height * _BYTES_OF_A_PIXEL)
    with suppress(BadImage), _decoding_errors():
        image.load()
        return turned(image, turn_of_image(image)) if "is_bare" not in image.info else _upright(image, data)
    if data.startswith(TIFF_MARKS):
        return None
    with _decoding_errors():
        (image := Image.open(io.BytesIO(without_metadata(data)), formats=_FORMATS)).load()
    return _upright(image, data)


def _upright(image: Image.Image, data: bytes) -> Image.Image:
    return turned(image, turn_of_file(io.BytesIO(data)))


def _open(data: bytes, rendering: Rendering) -> Image.Image | None:
    """Read only the header. None if the file needs GDAL, because Pillow clips 16-bit values and ignores nodata."""
    if not data:
        raise BadImage("is empty")
    try:
        with _decoding_errors():
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            is_plain = _is_plain_tiff(image, rendering) if isinstance(image, TiffImagePlugin.TiffImageFile) else True
    except BadImage:
        if data.startswith(TIFF_MARKS):
            return None
        with _decoding_errors():
            image, is_plain = Image.open(io.BytesIO(without_metadata(data)), formats=_FORMATS), True
        image.info["is_bare"] = True
    check_pixels(image.width * image.height)
    return image if is_plain and not (image.format == "PNG" and data[_PNG_DEPTH] > 8) else None


def _is_plain_tiff(image: TiffImagePlugin.TiffImageFile, rendering: Rendering) -> bool:
    tags = image.tag_v2
    is_plain = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (8,))) <= 8 and not _GDAL_TAGS & tags.keys()
    is_plain &= tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == len(image.getbands())
    may_have_bands_as_pages = image.mode == "L" and image.is_animated and not rendering.reads_as_stored("uint8")
    return is_plain and set(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))) == {1} and not may_have_bands_as_pages
