import pytest

from rsic.data.loading import load_dataset
from rsic.errors import InputError
from rsic.vision.images import checked_digests


def dataset(folder, stated, files, **options):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "captions.csv").write_text("image,caption\n" + "".join(f"{name},a road\n" for name in stated))
    return load_dataset(str(folder / "captions.csv"), **options)


@pytest.mark.parametrize(
    ("stated", "files", "is_told"),
    [
        ("1.tif", ["images/1.tif", "images/1.jpg", "images/1.TIF"], False),
        ("1.tif", ["1.tif"], False),
        ("1.tif", ["Images/farmland/1.tif", "Images/farmland/11.tif"], False),
        ("tiles\\1.tif", ["tiles/1.tif", "other/1.tif"], False),
        ("1.tif", ["images/1.jpg", "images/._1.tif", "images/.1.png", "images/1.xml", "images/Thumbs.db"], True),
        ("1.tif", ["images/1.TIF", "images/1.jpg"], True),
        ("1", ["images/1.png"], True),
        ("caf\u00e9\u00a01.png", ["images/cafe\u0301 1.png"], True),
        ("C:\\data\\tiles\\1.tif", ["images/1.tif"], True),
    ],
)
def test_a_name_finds_the_one_file_that_fits(tmp_path, stated, files, is_told):
    found = dataset(tmp_path, [stated], files)
    assert [image.file for image in found.images] == files[:1] and not found.unfound
    assert any(f"is read from {files[0]}" in note for note in found.notes) == is_told


def test_images_that_no_caption_names_are_counted(tmp_path):
    found = dataset(tmp_path, ["1.png"], ["images/1.png", "images/2.png", "images/._2.png", "images/Thumbs.db"])
    assert found.notes == ("left out 1 image file with no caption: images/2.png.",)


def test_no_guess_where_several_fit_or_the_file_is_anothers(tmp_path):
    found = dataset(tmp_path, ["1.tif", "2.tif", "2.jpg"], ["images/1.jpg", "images/1.png", "images/2.jpg"])
    assert sorted(found.unfound) == ["images/1.tif", "images/2.tif"]
    with pytest.raises(
        InputError, match=r"1\.tif is missing \(captions.csv, row 2\). Several files match it: images/1.jpg"
    ):
        checked_digests(found.files, [image.file for image in found.images], unfound=found.unfound)
    with pytest.raises(InputError, match=r"these all match images/2\.jpg"):
        dataset(tmp_path, ["2.tif", "2.png"], [])


def test_a_path_cannot_reach_outside_the_dataset(tmp_path):
    (outside := tmp_path / "private.png").touch()
    for stated in ("../private.png", "images\\..\\..\\private.png"):
        with pytest.raises(InputError, match="the path leaves the dataset"):
            dataset(tmp_path / "data", [stated], ["images/1.png"])
    for stated in (outside, f"file://{outside}", "~/private.png", "s3://tests/private.png"):
        found = dataset(tmp_path / "data", [stated], ["images/1.png"])
        assert ["outside the dataset is never read" in why for why in found.unfound.values()] == [True]


def test_the_images_may_lie_elsewhere_or_be_linked_into_place(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "1.png").write_bytes(b"elsewhere")
    named = dataset(tmp_path / "a", ["1.png"], ["images/1.png"], images=str(elsewhere))
    (tmp_path / "b").mkdir()
    (tmp_path / "b/tiles").symlink_to(elsewhere)
    for found in (named, dataset(tmp_path / "b", ["1.png"], [])):
        assert found.files.read(found.images[0].file) == b"elsewhere"
