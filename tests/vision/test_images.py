import io

import numpy as np
import pytest
from PIL import Image

from rsic.errors import InputError
from rsic.store import open_store
from rsic.vision import features, images
from tests.helpers import real_data

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def test_every_unusable_image_is_named_in_one_message(tmp_path):
    store = open_store(tmp_path)
    whole = {kind: saved(Image.fromarray(PIXELS), kind) for kind in ("JPEG", "PNG", "TIFF", "BMP", "WEBP")}
    files = {f"cut.{kind}": data[: len(data) * 3 // 4] for kind, data in whole.items()}
    files |= {f"good.{kind}": data for kind, data in whole.items()} | {"good.padded": whole["JPEG"] + b"\0\0"}
    files |= {"empty.png": b"", "text.png": b"hello", "deep.tif": saved(Image.new("I;16", (4, 4)), "TIFF")}
    files |= {"huge.png": saved(Image.new("1", (9000, 9000)), "PNG")}
    for name, data in files.items():
        store.write(f"images/{name}", data)
    store.write("images/other.JPG", whole["JPEG"])
    with pytest.raises(InputError) as caught:
        images.checked_digests(store, [f"images/{name}" for name in [*files, "gone.png", "other.tif"]])
    message = str(caught.value)
    expected = [f"cut.{kind} is cut off" for kind in whole] + ["empty.png is empty", "text.png is cut off, or is not"]
    expected += ["deep.tif has more than 8 bits", "huge.png has more than 64,000,000", "gone.png is missing"]
    expected += ["other.tif is missing. Did you mean images/other.JPG?", "11 images"]
    assert [line for line in expected if line not in message] == []
    assert "good" not in message


def test_real_tiffs_are_read_or_refused_but_never_clipped():
    folder = real_data("geotiff")
    assert images.decode((folder / "ucm_1468.tif").read_bytes()).size == (247, 247)
    for name in ("RGBA.uint16.tif", "float_raster_with_nodata.tif"):
        with pytest.raises(images.BadImage, match=r"8.bit"):
            images.decode((folder / name).read_bytes())


def test_an_image_is_decoded_once_for_all_sizes(tmp_path, monkeypatch):
    store, decoded = open_store(tmp_path), []
    store.write("grey.png", saved(Image.new("L", (30, 50), 77), "PNG"))
    monkeypatch.setattr(features, "decode", lambda data: decoded.append(data) or images.decode(data))
    pixels = features.read_pixels(store, ["grey.png"], [8, 16])
    assert len(decoded) == 1
    np.testing.assert_array_equal(pixels[16], np.full((1, 16, 16, 3), 77))
    np.testing.assert_array_equal(pixels[8], np.full((1, 8, 8, 3), 77))
