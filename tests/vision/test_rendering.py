"""From each kind of file to the right 8-bit pixels."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from rsic.vision.images import decode
from rsic.vision.rendering import BadImage, Rendering, stretch_of, stretched
from tests.helpers import real_data
from tests.rasters import geotiff
from tests.vision.test_images import saved

PIXELS = np.random.default_rng(0).integers(1, 256, (37, 51, 3), np.uint8)
GREY = np.dstack([PIXELS[..., 0]] * 3)
HAS_DATA = np.indices(PIXELS.shape[:2])[1, ..., None] > 9
WITH_ALPHA = np.dstack([PIXELS, HAS_DATA * np.uint8(255)])
WITH_INFRARED = np.dstack([PIXELS, HAS_DATA * (PIXELS[..., :1] // 2)])
PALETTE = {value: (value, 255 - value, 7, 255) for value in range(256)}
PAINTED = np.dstack([GREY[..., 0], 255 - GREY[..., 0], np.full(GREY.shape[:2], 7)])


def pixels_of(data, **rendering):
    return np.asarray(decode(data, Rendering.of(**rendering)))


def turned(kind):
    (exif := Image.Exif())[0x0112] = 6
    return saved(Image.fromarray(np.rot90(PIXELS)), kind, exif=exif)


def with_palette():
    (image := Image.fromarray(GREY[..., 0])).putpalette([part for colour in PALETTE.values() for part in colour[:3]])
    return image


def plain_stretch(values, low, high):
    return np.round(np.clip((values.astype(float) - low) / (high - low), 0, 1) * 255)


EIGHT_BITS = {
    "grey": (lambda: saved(Image.fromarray(GREY[..., 0]), "PNG"), GREY),
    "palette": (lambda: saved(with_palette(), "PNG"), PAINTED),
    "alpha": (lambda: saved(Image.fromarray(WITH_ALPHA), "PNG"), PIXELS * HAS_DATA),
    "CMYK": (lambda: saved(Image.fromarray(PIXELS).convert("CMYK"), "TIFF"), PIXELS),
    "turned PNG": (lambda: turned("PNG"), PIXELS),
    "turned TIFF": (lambda: turned("TIFF"), PIXELS),
    "GeoTIFF": (lambda: geotiff(PIXELS, compress="deflate", interleave="band"), PIXELS),
    "grey GeoTIFF": (lambda: geotiff(GREY[..., 0]), GREY),
    "palette GeoTIFF": (lambda: geotiff(GREY[..., 0], palette=PALETTE, photometric="palette"), PAINTED),
    "alpha GeoTIFF": (lambda: geotiff(WITH_ALPHA), PIXELS * HAS_DATA),
    "white nodata": (lambda: geotiff(np.where(HAS_DATA, PIXELS // 2, 255), nodata=255), PIXELS // 2 * HAS_DATA),
    "blue first": (lambda: geotiff(PIXELS[..., ::-1], ["blue", "green", "red"]), PIXELS),
    "one pixel": (lambda: geotiff(PIXELS[:1, :1]), PIXELS[:1, :1]),
}


@pytest.mark.parametrize("kind", EIGHT_BITS)
def test_eight_bits_are_kept(kind):
    save, expected = EIGHT_BITS[kind]
    np.testing.assert_array_equal(pixels_of(save()), expected)


def test_a_cmyk_jpeg_that_is_turned_comes_upright_in_its_colours():
    (exif := Image.Exif())[0x0112] = 6
    upright = np.kron(PIXELS[:2, :3], np.ones((16, 16, 1), np.uint8))
    data = saved(Image.fromarray(np.rot90(upright)).convert("CMYK"), "JPEG", exif=exif, quality=100)
    np.testing.assert_allclose(pixels_of(data).astype(int), upright, atol=2)


@pytest.mark.parametrize(
    ("number_type", "scale", "nodata", "driver"),
    [
        ("uint16", 40, 0, "GTiff"),
        ("int16", 9, -9999, "GTiff"),
        ("float32", 1e-3, np.nan, "GTiff"),
        ("uint16", 9, 0, "PNG"),
    ],
)
def test_more_bits_are_stretched_between_percentiles_of_the_data(number_type, scale, nodata, driver):
    values = np.where(HAS_DATA, PIXELS * float(scale), nodata).astype(number_type)
    data, ends = geotiff(values, nodata=nodata, driver=driver), np.percentile(values[:, 10:], [2, 98])
    for given_ends, (low, high) in ((None, ends), ((0, 100 * scale),) * 2):
        expected = np.where(HAS_DATA, plain_stretch(values, low, high), 0)
        np.testing.assert_allclose(pixels_of(data, stretch=given_ends), expected, atol=1)


@given(arrays(st.sampled_from(["uint16", "int32", "float32"]), 20, elements=st.integers(0, 60_000)))
def test_the_stretch_equals_its_formula_and_keeps_order(values):
    low, high = stretch_of(values)
    found = stretched(np.sort(values), (low, high)).astype(int)
    assert low < high and (np.diff(found) >= 0).all()
    np.testing.assert_allclose(found, plain_stretch(np.sort(values), low, high), atol=1)


def test_many_bands_must_be_chosen():
    data = geotiff(np.dstack([GREY[..., 0] // 2, PIXELS[..., ::-1], GREY[..., 0] // 3]))
    with pytest.raises(BadImage, match=r"has 5 bands, and does not say which.*bands: \[4, 3, 2\]"):
        pixels_of(data)
    with pytest.raises(BadImage, match="has no band 6, but only 5"):
        pixels_of(data, bands=[6, 1, 2])
    np.testing.assert_array_equal(pixels_of(data, bands=[4, 3, 2]), PIXELS)
    np.testing.assert_array_equal(pixels_of(data, bands=[4]), GREY)


def test_where_bands_are_named_a_fourth_is_infrared_and_hides_nothing():
    for data in (geotiff(WITH_INFRARED), saved(Image.fromarray(WITH_INFRARED), "PNG")):
        np.testing.assert_array_equal(pixels_of(data, bands=[4, 1, 2]), WITH_INFRARED[..., [3, 0, 1]])
        np.testing.assert_array_equal(pixels_of(data, bands=[1, 2, 3]), PIXELS)


@pytest.mark.parametrize("bands", [[3, 2, 1], [4, 3, 2]])
@pytest.mark.parametrize("kind", [kind for kind in EIGHT_BITS if kind != "grey GeoTIFF"])
def test_bands_leave_an_ordinary_picture_as_it_is(kind, bands):
    save, expected = EIGHT_BITS[kind]
    np.testing.assert_array_equal(pixels_of(save(), bands=bands), expected)


def test_too_many_pixels_are_refused_from_the_header_alone():
    header = b"IHDR" + struct.pack(">IIBBBBB", 9_000, 9_000, 16, 2, 0, 0, 0)
    png = saved(Image.new("L", (1, 1)), "PNG")
    png = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    sparse = geotiff(np.ones((1, 1, 3), "float32"), width=90_000, height=90_000, tiled=True, sparse_ok=True)
    for data in (png, sparse):
        with pytest.raises(BadImage, match="more than 64,000,000 pixels"):
            decode(data)


def test_real_rasters():
    def real(name, **rendering):
        return pixels_of(real_data(f"geotiff/{name}").read_bytes(), **rendering)

    assert np.unique(real("RGBA.uint16.tif")).tolist() == [0, 128], "10,000 wherever it is opaque"
    assert np.unique(real("RGBA.uint16.tif", stretch=[0, 50_000])).tolist() == [0, 51]
    assert np.unique(real("float_raster_with_nodata.tif", stretch=[-0.25, 1])).tolist() == [0, 51, 102]
    for name in ("RGB.byte.tif", "ucm_1468.tif"):
        np.testing.assert_array_equal(real(name), Image.open(real_data(f"geotiff/{name}")))
