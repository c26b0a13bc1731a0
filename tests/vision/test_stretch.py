"""A dataset that grows keeps its stretch, so only its new images are extracted."""

import numpy as np
import pytest

import rsic
from tests.helpers import finished_run, tiny_spec, without_ray
from tests.places import ground, write_table
from tests.rasters import geotiff


def grow(folder, images, gain):
    """The new images have this gain."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number in range(images):
        if not (path := folder / f"images/{number}.tif").exists():
            path.write_bytes(geotiff(ground(number, 32).astype(np.uint16) * gain + 100, crs=None))
    return write_table(folder, [{"image": f"{n}.tif", "caption": f"a field of kind{n % 3}"} for n in range(images)])


def extracted(results):
    return results["work"]["extracted_images"], results["inputs"]["rendering"]["stretches"]["uint16"]


@pytest.fixture
def first(tmp_path):
    spec = tiny_spec(grow(tmp_path / "data", 60, 10), epochs=1)
    return spec, extracted(finished_run(spec, tmp_path / "store"))[1]


def test_fifty_new_images_are_the_only_ones_extracted_month_after_month(first, tmp_path):
    spec, stretch = first
    for month, images in enumerate((110, 160)):
        grow(tmp_path / "data", images, 12)
        assert extracted(finished_run(spec | {"name": f"month{month}"}, tmp_path / "store")) == (50, stretch)

    count, own = extracted(finished_run(spec, tmp_path / "another store"))
    assert count == 160 and own != stretch
    with without_ray():
        assert extracted(rsic.run(spec, tmp_path / "store", fresh=True)) == (160, own)
    assert extracted(finished_run(spec, tmp_path / "store")) == (160, own)  # it resumes the fresh run


def test_a_stretch_that_no_longer_suits_the_images_is_fitted_again(first, tmp_path):
    spec, stretch = first
    grow(tmp_path / "data", 110, 40)
    count, new = extracted(finished_run(spec, tmp_path / "store"))
    assert count == 110 and new[1] > 3 * stretch[1]


def test_other_splits_of_the_same_images_get_their_own_stretch(first, tmp_path):
    other = first[0] | {"split_seed": 1}
    assert extracted(finished_run(other, tmp_path / "store")) == extracted(finished_run(other, tmp_path / "empty"))
