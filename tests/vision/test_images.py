import io

import numpy as np
import pytest
from PIL import Image

from rsic.errors import InputError
from rsic.store import open_store
from rsic.vision import features, images
from tests.rasters import geotiff

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def test_every_unusable_image_is_named_in_one_message(tmp_path):
    store = open_store(tmp_path)
    whole = {kind: saved(Image.fromarray(PIXELS), kind) for kind in ("JPEG", "PNG", "TIFF", "BMP", "WEBP")}
    files = {f"cut.{kind}": data[: len(data) * 3 // 4] for kind, data in whole.items()}
    files |= {f"good.{kind}": data for kind, data in whole.items()} | {"good.padded": whole["JPEG"] + b"\0\0"}
    files |= {"empty.png": b"", "text.png": b"hello", "bands.tif": geotiff(PIXELS[..., :2])}
    files |= {"huge.png": saved(Image.new("1", (9000, 9000)), "PNG")}
    for name, data in files.items():
        store.write(f"images/{name}", data)
    with pytest.raises(InputError) as caught:
        images.checked_digests(store, [f"images/{name}" for name in [*files, "gone.png"]])
    message = str(caught.value)
    expected = [f"cut.{kind} is truncated" for kind in whole] + [
        "empty.png is empty",
        "text.png is truncated, or is not",
    ]
    expected += ["bands.tif has 2 bands", "huge.png has more than 64,000,000", "gone.png is missing"]
    expected += ["10 images"]
    assert [line for line in expected if line not in message] == []
    assert "good" not in message


def test_an_image_is_decoded_once_for_all_sizes(tmp_path, monkeypatch):
    store, decoded = open_store(tmp_path), []
    store.write("grey.png", saved(Image.new("L", (30, 50), 77), "PNG"))
    monkeypatch.setattr(features, "decode", lambda *given: decoded.append(given) or images.decode(*given))
    pixels = features.read_pixels(store, ["grey.png"], [8, 16])
    assert len(decoded) == 1
    np.testing.assert_array_equal(pixels[16], np.full((1, 16, 16, 3), 77))
    np.testing.assert_array_equal(pixels[8], np.full((1, 8, 8, 3), 77))
