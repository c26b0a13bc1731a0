"""Public and requester-pays buckets, beside a private one."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import rsic
from rsic.data.loading import load_dataset
from rsic.errors import InputError
from rsic.store import open_store
from tests.data.saving import entries_of, saved_as
from tests.helpers import call_rsic, run_rsic, tiny_spec, write_spec
from tests.rasters import geotiff
from tests.s3_providers import open_imagery, provider

VARIABLES = {"public": ("AWS_NO_SIGN_REQUEST", "YES"), "paid": ("AWS_REQUEST_PAYER", "requester")}


def copy(folder, address):
    for name in open_store(folder).names(""):
        open_store(address).write(name, (folder / name).read_bytes())


@pytest.fixture
def imagery(own_scenes, tmp_path):
    """A dataset in Parquet, which pyarrow reads, and a scene, which GDAL reads."""
    saved_as("parquet", entries_of(own_scenes), folder := tmp_path / "imagery", own_scenes / "images")
    (folder / "scene.tif").write_bytes(geotiff(np.asarray(Image.open(own_scenes / "images/0.png")), tiled=True))
    shutil.copy(own_scenes / "images/0.png", folder)
    return folder


@pytest.mark.parametrize("kind", VARIABLES)
def test_every_reader_reaches_open_imagery_beside_a_private_bucket(kind, imagery, model, s3, monkeypatch):
    copy(imagery, theirs := f"{s3}/{kind}")
    copy(model, ours := f"{s3}/model")
    (expected,) = rsic.load(model).caption(imagery / "0.png")
    with provider(open_imagery):
        with pytest.raises(InputError, match="=".join(VARIABLES[kind])):
            load_dataset(theirs)
        monkeypatch.setenv(*VARIABLES[kind])
        assert len(load_dataset(theirs).images) == 20
        assert rsic.load(ours).caption(f"{theirs}/0.png") == [expected]
        done = call_rsic("caption", ours, f"{theirs}/scene.tif", "--tile", "128", "-o", f"{s3}/map.geojson")
        assert done.exit_code == 0, done.output
        assert json.loads(open_store(s3).read("map.geojson"))["features"][0]["properties"]["caption"] == expected

        for_a_worker = pickle.dumps(open_store(theirs))
        monkeypatch.delenv(VARIABLES[kind][0])
        assert pickle.loads(for_a_worker).local("0.png").read_bytes() == (imagery / "0.png").read_bytes()


def test_a_public_bucket_needs_no_credentials_and_a_private_one_says_why_it_is_refused(s3, monkeypatch):
    open_store(s3).write("public/file", b"open")
    with provider(open_imagery):
        monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        assert open_store(f"{s3}/public").read("file") == b"open"
        with pytest.raises(InputError, match="not signed, because AWS_NO_SIGN_REQUEST is set"):
            open_store(f"{s3}/store").read("file")


def test_a_payer_that_s3_does_not_know_is_refused(monkeypatch):
    monkeypatch.setenv("AWS_REQUEST_PAYER", "yes")
    done = call_rsic("runs", "--store", "s3://bucket/store")
    assert done.exit_code == 2 and 'AWS_REQUEST_PAYER can only be "requester"' in done.stderr


@pytest.mark.soak
def test_ray_workers_read_open_imagery_and_write_a_private_store(own_scenes, imagery, s3, tmp_path):
    copy(own_scenes, f"{s3}/public")
    copy(own_scenes / "images", f"{s3}/paid/images")
    copy(imagery, f"{s3}/paid")
    copy(imagery, f"{s3}/public")
    spec = write_spec(tmp_path, tiny_spec(f"{s3}/public/dataset.json", images=f"{s3}/paid/images", cpus=1))
    scenes = [f"{s3}/{kind}/scene.tif" for kind in VARIABLES]
    with provider(open_imagery):
        env = os.environ | dict(VARIABLES.values())
        done = run_rsic("run", spec, "--store", f"{s3}/store", env=env)
        assert done.returncode == 0, done.stderr
        flags = ["--trust-code", "--tile", "128", "--distributed", "-o", f"{s3}/maps"]
        done = run_rsic("caption", f"{s3}/store/runs/tiny", *scenes, *flags, env=env)
        assert done.returncode == 0 and "Captioned 2 tiles of 2 scenes" in done.stderr, done.stderr
    assert open_store(f"{s3}/store").read_record("runs/tiny/results.json", 1)["work"]["extracted_images"] == 20
