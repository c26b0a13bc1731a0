"""However a picture is stored, the model sees what a GIS or a viewer shows."""

import hashlib
import io
import json
import struct
import threading
import time
import tracemalloc
import zlib

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import rsic
from rsic.store import open_store
from rsic.vision import rasters, readers
from rsic.vision.images import checked_digests, decode, read_picture
from rsic.vision.rendering import FIRST_PREPROCESSING, BadImage, Rendering
from tests.helpers import call_rsic, draw_dataset, finished_run, tiny_spec
from tests.rasters import UTM, geotiff
from tests.vision.test_images import saved
from tests.vision.test_rendering import GREY, HAS_DATA, PIXELS, pixels_of

DEEP = PIXELS.astype("uint16") * 10
NOWHERE = {"crs": None, "transform": None}


def as_pages(values, **options):
    first, *others = (Image.fromarray(band) for band in values.transpose(2, 0, 1))
    return saved(first, "TIFF", save_all=True, append_images=others, **options)


def filled(value, number_type):
    return np.where(HAS_DATA, DEEP.astype(number_type), value)


def turned_on_the_map(values, turns, is_mirrored):
    """The same ground, stored after some quarter turns and a flip."""
    place = UTM["transform"]
    for _ in range(turns):
        place, values = place @ rasterio.Affine(0, -1, values.shape[1], 1, 0, 0), np.rot90(values)
    if is_mirrored:
        place, values = place @ rasterio.Affine(1, 0, 0, 0, -1, len(values)), values[::-1]
    return geotiff(values, transform=place)


# Each file, and an ordinary one that shows the same picture.
TWINS = {
    "4 bits": lambda: (geotiff(PIXELS >> 4, nbits=4), geotiff((PIXELS >> 4) * 17)),
    "2 bits": lambda: (geotiff(GREY[..., 0] >> 6, nbits=2, **NOWHERE), geotiff((GREY[..., 0] >> 6) * 85)),
    "white is zero": lambda: (geotiff(255 - GREY[..., 0], photometric="MINISWHITE"), geotiff(GREY)),
    "4 bits, white is zero": lambda: (
        geotiff(15 - (GREY[..., 0] >> 4), photometric="MINISWHITE", nbits=4),
        geotiff((GREY >> 4) * 17),
    ),
    "16 bits, white is zero": lambda: (geotiff(~DEEP[..., 0], photometric="MINISWHITE"), geotiff(DEEP[..., 0])),
    "pages": lambda: (as_pages(PIXELS), geotiff(PIXELS)),
    "deep pages": lambda: (as_pages(DEEP), geotiff(DEEP)),
    "offset": lambda: (geotiff(DEEP + 1000, units=[(1e-4, -0.1)] * 3), geotiff(DEEP)),
    "a scale for each band": lambda: (
        geotiff(DEEP * np.uint16([1, 2, 4]), units=[(1, 0), (0.5, 0), (0.25, 0)]),
        geotiff(DEEP),
    ),
    "south up": lambda: (turned_on_the_map(PIXELS, 0, True), geotiff(PIXELS)),
    **{
        f"fill {value} in {kind}": lambda value=value, kind=kind: (
            geotiff(filled(value, kind)),
            geotiff(filled(value, kind), nodata=value),
        )
        for value, kind in [
            (-32768, "int16"),
            (-9999, "float32"),
            (-(2.0**127), "float32"),
            (65535, "uint16"),
            (0, "uint16"),
        ]
    },
}


@pytest.mark.parametrize("stretch", [None, (0, 3000)])
@pytest.mark.parametrize("kind", TWINS)
def test_a_file_is_shown_as_its_ordinary_twin(kind, stretch):
    unusual, ordinary = TWINS[kind]()
    np.testing.assert_array_equal(pixels_of(unusual, stretch=stretch), pixels_of(ordinary, stretch=stretch))


@pytest.mark.parametrize("kind", TWINS)
def test_only_an_affected_file_gets_a_new_digest_and_a_released_model_reads_it_as_before(tmp_path, kind):
    store, files = open_store(tmp_path), dict(zip(("unusual", "ordinary"), TWINS[kind](), strict=True))
    for name, data in files.items():
        store.write(name, data)
    plain = [hashlib.sha256(data).hexdigest() for data in files.values()]
    released = Rendering.of(None, (0, 3000)).as_trained(FIRST_PREPROCESSING)
    assert checked_digests(store, list(files), released) == plain
    new, same = checked_digests(store, list(files))
    assert same == plain[1] and (new != plain[0]) == (kind != "2 bits")  # Pillow reads that one, as it did


def test_a_stretch_may_be_given_in_the_physical_unit():
    data = geotiff(DEEP + 1000, units=[(1e-4, -0.1)] * 3)
    np.testing.assert_allclose(pixels_of(data, stretch=(0, 0.255)).astype(int), PIXELS, atol=1)


def test_images_with_other_scale_tags_share_one_stretch(tmp_path):
    draw_dataset(folder := tmp_path / "scenes", 20)

    def deep(file, scale, offset):
        values = np.asarray(Image.open(file)) * 1e-3 + 0.01
        return geotiff(((values - offset) / scale).round().astype("uint16"), units=[(scale, offset)] * 3, **NOWHERE)

    tags = [(1e-4, 0), (1e-4, -0.1), (2.5e-5, -0.2)]
    for number, each in enumerate(tags):
        (tmp_path / f"{number}.tif").write_bytes(deep(folder / "images/0.png", *each))
    for number in range(20):
        (file := folder / f"images/{number}.png").write_bytes(deep(file, *tags[number % 3]))
    finished_run(tiny_spec(folder, epochs=1), tmp_path / "store")
    records = rsic.load(tmp_path / "store/runs/tiny", True).describe(sorted(tmp_path.glob("?.tif")), confidence=True)
    assert [record["similarity"] for record in records] == [1, 1, 1]


def test_bright_ground_and_a_mask_of_classes_are_no_fill():
    photograph = np.minimum(np.where(HAS_DATA, PIXELS * 300.0, 65535), 65535).astype("uint16")
    assert not any(read_picture(geotiff(v)).is_corrected for v in (photograph, (HAS_DATA * 3).astype("uint16")))


def test_many_pages_must_be_chosen_and_a_thumbnail_is_no_band():
    five = as_pages(np.dstack([GREY[..., :2] // 2, PIXELS[..., ::-1]]))
    with pytest.raises(BadImage, match="has 5 pages"):
        decode(five)
    np.testing.assert_array_equal(pixels_of(five, bands=[5, 4, 3]), PIXELS)
    grey = Image.fromarray(GREY[..., 0])
    np.testing.assert_array_equal(pixels_of(saved(grey, "TIFF", save_all=True, append_images=[grey.reduce(4)])), GREY)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "values"), [("JPEG", PIXELS), ("TIFF", PIXELS), ("TIFF", DEEP[..., 0]), ("PNG", DEEP[..., 0])]
)
def test_each_orientation_is_that_of_a_viewer(kind, values, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    plain, tagged = (saved(Image.fromarray(values), kind, **options) for options in ({}, {"exif": exif}))
    (expected := decode(plain)).getexif()[0x0112] = orientation
    np.testing.assert_array_equal(decode(tagged), ImageOps.exif_transpose(expected))


def test_the_same_ground_gives_the_same_tiles_however_its_rows_run(model, scenes, tmp_path):
    ground = np.hstack([np.asarray(Image.open(scenes / f"images/{number}.png")) for number in range(3)])[:, :150]
    found = []
    for turns, is_mirrored in ((turns, is_mirrored) for turns in range(4) for is_mirrored in (False, True)):
        (file := tmp_path / "scene.tif").write_bytes(turned_on_the_map(ground, turns, is_mirrored))
        tiles = json.loads(call_rsic("caption", model, file, "--tile", 48).stdout)["features"]
        corners = (frozenset(map(tuple, tile["geometry"]["coordinates"][0])) for tile in tiles)
        found.append(
            {
                c: (t["properties"]["caption"], t["properties"]["similarity"])
                for c, t in zip(corners, tiles, strict=True)
            }
        )
    assert len(found[0]) == 12 and all(each == found[0] for each in found)


def test_whatever_caption_writes_about_tiles_is_scored(model, scenes, tmp_path):
    ground = np.hstack([np.asarray(Image.open(scenes / f"images/{number}.png")) for number in range(3)])
    (scene := tmp_path / "scene.tif").write_bytes(geotiff(ground[:64, :192]))
    truth = {f"scene.tif#xywh={64 * n},0,64,64": [f"a road and {n} trees"] for n in range(3)}
    scores = []
    for name in ("tiles.geojson", "tiles.csv", "tiles.txt"):
        assert call_rsic("caption", model, scene, "--tile", 64, "-o", tmp_path / name).exit_code == 0
        scores.append(rsic.score(tmp_path / name, truth, meteor=False, spice=False))
    assert scores[0]["images"] == 3 and scores[0] == scores[1] == scores[2]


def exif_with(resolution, tail=b""):
    tags = struct.pack("<HHIIHHII", 274, 3, 1, 6, 296, 3, 1, 2) + resolution
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 3) + tags + bytes(4) + tail


@pytest.mark.parametrize(
    "exif",
    [
        exif_with(struct.pack("<HHII", 282, 10, 1, 50), struct.pack("<ii", -1, 0)),
        exif_with(struct.pack("<HHI4s", 282, 2, 3, b"72")),
        exif_with(struct.pack("<HHI4s", 282, 2, 2, b"7")),
    ],
)
def test_a_faulty_tag_beside_the_orientation_does_not_matter(exif):
    lying = Image.fromarray(np.rot90(PIXELS))
    np.testing.assert_array_equal(decode(saved(lying, "JPEG", exif=exif)), np.rot90(decode(saved(lying, "JPEG")), -1))


@given(
    st.sampled_from(
        [
            b"\xe1Exif\0\0",
            b"\xe1Exif\0\0II*\0\x08\0\0\0",
            b"\xe2ICC_PROFILE\0",
            b"\xe2MPF\0",
            b"\xedPhotoshop 3.0\08BIM",
        ]
    ),
    st.binary(max_size=60),
)
def test_no_metadata_makes_a_jpeg_unreadable(start, junk):
    plain, body = saved(Image.fromarray(PIXELS), "JPEG"), start[1:] + junk
    data = plain[:2] + b"\xff" + start[:1] + struct.pack(">H", len(body) + 2) + body + plain[2:]
    np.testing.assert_array_equal(decode(data), decode(plain))


@given(
    st.sampled_from([b"eXIf", b"iCCP", b"zTXt", b"iTXt", b"pHYs", b"gAMA", b"sRGB"]),
    st.binary(max_size=20),
    st.booleans(),
    st.sampled_from([33, -12]),
)
def test_no_metadata_makes_a_png_unreadable(kind, junk, has_its_checksum, place):
    plain = saved(Image.fromarray(PIXELS), "PNG")
    chunk = struct.pack(">I", len(junk)) + kind + junk + struct.pack(">I", zlib.crc32(kind + junk) * has_its_checksum)
    np.testing.assert_array_equal(decode(plain[:place] + chunk + plain[place:]), PIXELS)


@pytest.mark.parametrize(
    ("tag", "kind", "value"),
    [
        (274, 2, b"6\0"),
        (274, 3, b"\x63\0"),
        (282, 2, b"72\0"),
        (296, 2, b"in\0"),
        (700, 3, b"\1\0"),
        (34665, 4, b"\xff\xff\0\0"),
        (34675, 3, b"\1\0"),
        (42112, 2, b"<a\xff\0"),
        (42113, 2, b"no\0"),
        (34735, 3, b"\1\0"),
        (33550, 2, b"x\0"),
    ],
)
def test_no_odd_tag_makes_a_tiff_unreadable(tag, kind, value):
    plain = saved(Image.fromarray(PIXELS), "TIFF")
    start = struct.unpack_from("<I", plain, 4)[0]
    entries = [plain[start + 2 + 12 * n :][:12] for n in range(struct.unpack_from("<H", plain, start)[0])]
    entries.append(struct.pack("<HHI4s", tag, kind, len(value) if kind == 2 else 1, value))
    entries.sort(key=lambda entry: struct.unpack_from("<H", entry))
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    np.testing.assert_array_equal(decode(plain[:4] + struct.pack("<I", len(plain)) + plain[8:] + directory), PIXELS)


def test_a_coordinate_system_with_a_name_in_latin_1_costs_no_pixels():
    data = geotiff(PIXELS, crs='LOCAL_CS["Reseau local",UNIT["metre",1]]').replace(b"Reseau", b"R\xe9seau")
    np.testing.assert_array_equal(read_picture(data, with_values=True).image, PIXELS)


def test_reading_in_strips_changes_no_pixel_and_holds_few_copies(monkeypatch):
    values = np.random.default_rng(0).random((1024, 512, 3), np.float32)
    values[:99] = np.nan
    whole = pixels_of(data := geotiff(values), stretch=(0, 1))
    monkeypatch.setattr(rasters, "_PIXELS_AT_ONCE", 2**14)
    tracemalloc.start()
    image = decode(data, Rendering.of(None, (0, 1)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(image, whole) and peak < values.nbytes


@pytest.mark.parametrize(("room", "most"), [(1, 1), (2.5, 2)])
def test_readers_together_decode_no_more_than_their_memory_holds(tmp_path, monkeypatch, room, most):
    (store := open_store(tmp_path)).write("a.png", saved(Image.fromarray(PIXELS), "PNG"))
    monkeypatch.setattr(readers.PIXELS, "size", room * 16 * GREY[..., 0].size - 1)
    active, seen = set(), []

    def inspect(data):
        decode(data)
        active.add(threading.get_ident())
        seen.append(len(active))
        time.sleep(0.02)
        active.remove(threading.get_ident())

    assert readers.inspect_files(store, ["a.png"] * 12, inspect, 8) == [None] * 12 and max(seen) <= most


def test_an_image_in_memory_may_have_faulty_exif_too(model):
    lying = Image.fromarray(np.rot90(PIXELS))
    faulty = Image.open(io.BytesIO(saved(lying, "JPEG", exif=exif_with(struct.pack("<HHI4s", 282, 2, 3, b"72")))))
    first, second = rsic.load(model).describe([faulty, np.rot90(decode(saved(lying, "JPEG")), -1)], confidence=True)
    assert first | {"image": ""} == second | {"image": ""}
