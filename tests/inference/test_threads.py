"""A `Captioner` gives the same records from any threads, and leaves no scene open."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import rasterio
import rasterio.shutil

import rsic
from tests.mosaics import write_scenes


@pytest.fixture(scope="module")
def scene(scenes, tmp_path_factory):
    """Compressed, so that two threads would share the state of one decoder."""
    folder = write_scenes(scenes, tmp_path_factory.mktemp("threads"), 10)
    rasterio.shutil.copy(folder / "s0.tif", path := folder / "tiled.tif", compress="deflate", tiled=True)
    return path


@pytest.fixture
def captioner(model):
    return rsic.load(model, any_scale=True)


def in_a_thread_that_ends(call, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call, *arguments).result()


def test_any_thread_may_continue_an_iteration(captioner, scene, capfd):
    expected = list(captioner.describe(scene, tile=32))
    one, other = (iter(captioner.describe(scene, tile=32)) for _ in range(2))
    assert len(expected) == 160  # three batches, so the scene stays open between the calls
    firsts = in_a_thread_that_ends(next, one), next(other)
    assert [firsts[0], *one] == expected == [firsts[1], *in_a_thread_that_ends(list, other)]
    assert capfd.readouterr().err == ""


def test_a_dropped_iteration_ends_its_threads(captioner, scene):
    before = set(threading.enumerate())
    next(records := iter(captioner.describe(scene, tile=32)))
    assert set(threading.enumerate()) - before
    del records
    assert not set(threading.enumerate()) - before


def test_threads_take_turns_on_one_dataset(captioner, scene):
    readers, overlaps = [], []

    class Watched(rasterio.DatasetReader):
        def read(self, *arguments, **options):
            overlaps.append(bool(readers))
            readers.append(1)
            try:
                return super().read(*arguments, **options)
            finally:
                readers.pop()

    def tiles(source):
        return captioner.tiles(source, tile=32).drop(columns="scene")

    expected = tiles(scene)
    with Watched(str(scene)) as shared, ThreadPoolExecutor(4) as pool:
        assert all(table.equals(expected) for table in pool.map(tiles, [shared] * 4))
    assert len(overlaps) >= 4 * 160 and not any(overlaps)


UNFINISHED = """
import sys
from rsic.inference.threads import in_own_thread
from rsic.vision.scenes import opened_scene

def rows():
    with opened_scene(lambda: open(sys.argv[1], "rb")) as source:
        yield from source.read(1)

here, apart = rows(), in_own_thread(rows())
print((next(here) == next(apart)).all())
"""


def test_a_process_may_end_with_scenes_still_open(scene):
    done = subprocess.run([sys.executable, "-c", UNFINISHED, scene], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "True\n", "")
