import pytest

from rsic.data.file_names import NameIndex

PATHS = ["a/1.tif", "b/a/1.tif", "a/2.tif", "a/2.TIF", "a/2.png", "b/3.jpg"]


@pytest.mark.parametrize(
    ("name", "skip", "found"),
    [
        ("a/1.tif", [], ["a/1.tif"]),
        ("1.tif", [], ["a/1.tif", "b/a/1.tif"]),
        ("/data/b/3.jpg", [], ["b/3.jpg"]),
        ("2.tif", [], ["a/2.tif"]),
        ("2.tif", ["a/2.tif"], ["a/2.TIF"]),
        ("2.tif", ["a/2.tif", "a/2.TIF"], ["a/2.png"]),
        ("3", [], ["b/3.jpg"]),
        ("c/3.jpg", [], []),
    ],
)
def test_only_the_best_matches_are_found(name, skip, found):
    assert NameIndex((path, path) for path in PATHS).find(name, skip) == found


def test_a_stem_finds_every_folder_letter_case_and_suffix():
    assert NameIndex((path, path) for path in PATHS).with_stem("c/2.JPG") == ["a/2.tif", "a/2.TIF", "a/2.png"]
