"""Scenes can be opened from many threads, because opening one leaves GDAL's table of file systems alone."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import rasterio

from rsic.vision.scenes import opened_scene
from tests.places import ground
from tests.rasters import geotiff

ROOT = Path(__file__).parents[2]
FILES = [geotiff(ground(number)) for number in range(4)]


def opened(number):
    return opened_scene(lambda: io.BytesIO(FILES[number]))


def assert_shows(source, number):
    np.testing.assert_array_equal(source.read().transpose(1, 2, 0), ground(number))


def file_system_of(number):
    with opened(number % 4) as source:
        assert_shows(source, number % 4)
        return source.name.split("/")[1]


def test_the_scenes_of_all_threads_share_one_file_system():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(file_system_of, range(40))) == {file_system_of(0)}


def test_scenes_and_the_callers_own_python_files_may_be_open_together(tmp_path):
    (tmp_path / "own.tif").write_bytes(FILES[1])
    with ExitStack() as stack:
        first = stack.enter_context(opened(0))
        own = stack.enter_context(rasterio.open(tmp_path / "own.tif", opener=open))
        last = stack.enter_context(opened(2))
        for number, source in enumerate([first, own, last]):
            assert_shows(source, number)
    assert file_system_of(3)


def test_gdal_reaches_no_file_but_the_open_scenes():
    with opened(0) as source, pytest.raises(rasterio.RasterioIOError):
        rasterio.open(f"{source.name}.ovr")
    with pytest.raises(rasterio.RasterioIOError):
        rasterio.open(source.name)


STRESS = """
from concurrent.futures import ThreadPoolExecutor

def cut(number):
    from rsic.vision.rasters import Window, window_as_geotiff  # the threads race to import GDAL too
    from tests.vision.test_gdal_files import opened

    with opened(number % 4) as source:
        return hash(window_as_geotiff(source, Window(0, 0, 16, 16)))

with ThreadPoolExecutor(16) as pool:
    print(len(set(pool.map(cut, range({})))))
"""


@pytest.mark.parametrize("chips", [64, pytest.param(100_000, marks=pytest.mark.soak)])
def test_a_process_cuts_chips_in_many_threads_and_ends_quietly(chips):
    done = subprocess.run([sys.executable, "-c", STRESS.format(chips)], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "4\n", "")
