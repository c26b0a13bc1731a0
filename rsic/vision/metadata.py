"""An image's orientation, and its file without metadata. Cameras and converters write many faulty tags."""

import io
import struct
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_ORIENTATION = 0x0112
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_JPEG_SCAN = 0xDA
# APP0 and APP14 say how the colours are encoded. The other APP segments and comments are metadata.
_JPEG_METADATA = {*range(0xE1, 0xEE), 0xEF, 0xFE}


class Turn(NamedTuple):
    """What makes stored pixels upright: the flips, and then the transposition."""

    flips_rows: bool = False
    flips_columns: bool = False
    transposes: bool = False

    def __call__(self, pixels: NDArray[Any]) -> NDArray[Any]:
        flipped = pixels[:: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]
        return flipped.swapaxes(0, 1) if self.transposes else flipped

    @classmethod
    def of_map(cls, transform: Any) -> "Turn":
        """To north-up or, if the grid is at an angle, as near to it as a quarter turn comes."""
        if abs(transform.a) + abs(transform.e) >= abs(transform.b) + abs(transform.d):
            return cls(transform.e > 0, transform.a < 0)
        return cls(transform.b < 0, transform.d > 0, True)

    @classmethod
    def of_exif(cls, orientation: object) -> "Turn":
        return cls(orientation in (3, 4, 6, 7), orientation in (2, 3, 7, 8), orientation in (5, 6, 7, 8))


UPRIGHT = Turn()


def turn_of_image(image: Image.Image) -> Turn:
    with suppress(Exception):  # Pillow raises almost anything on faulty EXIF
        return Turn.of_exif(image.getexif().get(_ORIENTATION))
    return UPRIGHT


def turn_of_file(file: IO[bytes]) -> Turn:
    """From the bytes of a TIFF, or from the EXIF in a JPEG or PNG, without opening the image."""
    start, exif = file.read(64 * 1024), Image.Exif()
    mark = b"eXIf" if start.startswith(b"\x89PNG") else b"Exif\0\0"
    with suppress(Exception):
        if start.startswith((b"II", b"MM")):
            file.seek(0)
            exif.load_from_fp(file)
        elif mark in start:
            exif.load_from_fp(io.BytesIO(start.partition(mark)[2]))
        return Turn.of_exif(exif.get(_ORIENTATION))
    return UPRIGHT


def turned(image: Image.Image, turn: Turn) -> Image.Image:
    steps = Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.TRANSPOSE
    for step in np.compress(turn, steps).tolist() if any(turn) else ():
        image = image.transpose(step)
    return image


def without_metadata(data: bytes) -> bytes:
    """A JPEG or PNG with only what its pixels need. Any other file is returned as it is."""
    if data.startswith(b"\x89PNG"):
        kept, at = [data[:8]], 8
        while at + 8 <= len(data):
            size, kind = struct.unpack_from(">I4s", data, at)
            kept += [data[at : at + size + 12]] * (kind in _PNG_PIXELS)
            at += size + 12
        return b"".join(kept)
    kept, at = [data[:2]], 2
    while data.startswith(b"\xff\xd8") and data[at : at + 1] == b"\xff" and at + 4 <= len(data):
        kind, size = struct.unpack_from(">xBH", data, at)
        if kind == _JPEG_SCAN:
            break
        kept += [data[at : at + size + 2]] * (kind not in _JPEG_METADATA)
        at += size + 2
    return b"".join([*kept, data[at:]])
