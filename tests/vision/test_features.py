"""Features are stored by image: what is extracted again, and what happens to a damaged or an interrupted store."""

import hashlib
import re
import resource
import shutil
import tracemalloc
from collections import Counter
from dataclasses import replace

import numpy as np
import psutil
import pytest

import rsic
from rsic.jobs import Executor, Work
from rsic.pipeline.local_ray import OBJECT_STORE_BYTES_PER_CPU
from rsic.progress import Progress
from rsic.spec.registry import Component
from rsic.store import StoreError, open_store
from rsic.training.batching import Inputs
from rsic.vision import shards
from rsic.vision.backbones import Backbone, BackboneRequest
from rsic.vision.extraction import Extraction, FeatureSet
from rsic.vision.features import Features, ImageRows, is_complete, open_arrays, open_features, stored_digests
from rsic.vision.rendering import Rendering
from tests.helpers import CPU, OWN, draw_dataset, finished_run, tiny_model_spec, tiny_spec
from tests.s3_providers import provider


@pytest.fixture
def store(tmp_path):
    return open_store(tmp_path / "store")


def feature_set(store, scenes, numbers, kinds=("pooled", "grid2"), salt="", rendering=None):
    names = [f"images/{number}.png" for number in numbers]
    digests = [hashlib.sha256((scenes / name).read_bytes()).hexdigest() for name in names]
    backbone = BackboneRequest.named(f"{OWN}:tiny_backbone", "random").fetch(store)
    images = ImageRows.of(open_store(scenes), names, digests, rendering or Rendering())
    return FeatureSet.of(store, backbone, images, kinds, salt)


def extract(wanted):
    """Returns the number of images that were extracted."""
    Executor(Progress(), CPU).run(Extraction([wanted]), work := Work())
    return work.extracted_images


def extract_first_shard(job):
    shard = job.shards()[0]
    job.worker(CPU)(shard, job.read(shard))


def assert_as_if_fresh(wanted, tmp_path):
    fresh = open_store(tmp_path / "fresh")
    fresh.write(wanted.backbone.weights_file, wanted.store.read(wanted.backbone.weights_file))
    assert extract(FeatureSet.of(fresh, wanted.backbone, wanted.images, wanted.kinds, "")) == len(wanted.images.names)
    for kind, expected in open_arrays(fresh, wanted.keys).items():
        np.testing.assert_allclose(open_features(wanted.store, wanted.keys[kind])[:], expected[:], atol=1e-5)


def numbered(store, images, shape=(3,), shard_images=4):
    """Stored features in which every value is the number of its row."""
    rows = ImageRows(store, [], [f"{row:064}" for row in range(images)])
    features = Features.of(store, Backbone(Component("b"), "", 0, [], [], shape[-1]), "regions", rows, "")
    for part in np.arange(images).reshape(-1, shard_images):
        features.write_shard(part, np.multiply.outer(part, np.ones(shape)))
    features.write_manifest()
    return features


def test_only_new_images_are_extracted(store, scenes, tmp_path):
    first, grown, shrunk = (feature_set(store, scenes, range(*ends)) for ends in ([100], [150], [30, 120]))
    assert [extract(first), extract(grown), extract(shrunk)] == [100, 50, 0]
    assert stored_digests(store, shrunk.keys["pooled"]) == shrunk.images.digests
    assert_as_if_fresh(grown, tmp_path / "grown")
    assert_as_if_fresh(shrunk, tmp_path / "shrunk")


def test_large_images_make_smaller_shards_so_that_every_core_gets_one(store, scenes):
    usual = feature_set(store, scenes, range(150), ["pooled"])
    sizes = {}
    for side in (224, 512, 4096):
        wanted = FeatureSet.of(store, replace(usual.backbone, side=side), usual.images, ["pooled"], "")
        found = Extraction([wanted]).shards()
        assert sorted(row for shard in found for row in shard.rows) == list(range(150))
        sizes[side] = max(map(len, found))
    assert sizes[224] == 64 and sizes[4096] == 1
    assert 2 * sizes[512] * 3 * 512**2 < OBJECT_STORE_BYTES_PER_CPU / 3


def test_another_salt_rendering_view_or_kind_shares_no_shard(store, scenes):
    extract(plain := feature_set(store, scenes, range(5), ["pooled"]))
    renderings = Rendering.of(stretch=(0, 99)), Rendering((3, 2, 1)), Rendering((3, 2, 1), reorders_rgb=True)
    others = [feature_set(store, scenes, range(6 + n), rendering=each) for n, each in enumerate(renderings)]
    others += [feature_set(store, scenes, range(5), salt="fresh"), feature_set(store, scenes, range(5))]
    others += [FeatureSet.of(store, replace(plain.backbone, views=2), plain.images, ["pooled"], "")]
    assert list(map(extract, others)) == [6, 7, 8, 5, 5, 5]
    assert len(plain.kinds["pooled"].collection.shards()) == 1


def test_a_grown_run_and_an_evaluation_extract_only_their_new_images(own_scenes, store, tmp_path):
    spec = tiny_spec(own_scenes, epochs=1)
    assert finished_run(spec, store.root)["work"]["extracted_images"] == 20
    draw_dataset(own_scenes, 30)
    assert finished_run(spec, store.root)["work"]["extracted_images"] == 10
    draw_dataset(tmp_path / "more", 40)
    rsic.evaluate("tiny", store.root, dataset=tmp_path / "more")
    assert sorted(len(np.load(file)) for file in store.root.glob("shards/*/*.npy")) == [2, 10, 20]


def test_only_new_or_changed_region_files_are_copied(own_scenes, store, tmp_path):
    (regions := tmp_path / "regions").mkdir()
    for image in range(30):
        np.savez(regions / f"{image}.npz", feat=np.random.default_rng(image).random((2, 8)))
    spec = tiny_model_spec(own_scenes, "lstm", backbone="bottom-up", bottom_up=str(regions), weights={}, epochs=1)
    rsic.train(spec, store.root)
    draw_dataset(own_scenes, 30)
    np.savez(regions / "0.npz", feat=np.ones((3, 8)))
    grown, fresh = (rsic.train(spec, folder) for folder in (store.root, tmp_path / "fresh"))
    assert sorted(len(np.load(file)) for file in store.root.glob("shards/*/*.npy")) == [11, 20]
    assert grown["history"][0]["loss"] == fresh["history"][0]["loss"]


def test_an_image_that_changes_before_extraction_is_not_stored_under_its_old_digest(store, own_scenes):
    wanted = feature_set(store, own_scenes, range(3))
    shutil.copy(own_scenes / "images/9.png", own_scenes / "images/1.png")
    with pytest.raises(rsic.InputError, match=r"1\.png has changed since the run began"):
        extract(wanted)
    assert not list(store.root.glob("shards/*/*.npy"))


def test_retried_and_overlapping_shards_are_harmless(store, scenes, tmp_path):
    first, second = (feature_set(store, scenes, numbers) for numbers in (range(30), range(20, 50)))
    jobs = [(job := Extraction([wanted]), job.shards()) for wanted in (first, second)]
    for job, (shard,) in jobs * 2:
        job.worker(CPU)(shard, job.read(shard))
        job.finish()
    assert len(first.kinds["pooled"].collection.shards()) == 2
    assert_as_if_fresh(first, tmp_path / "first")
    assert_as_if_fresh(second, tmp_path / "second")


def test_an_interrupted_extraction_survives_a_prune_and_resumes(store, scenes, tmp_path):
    def name(wanted):
        record = {"format": 1, "trials": [], "features": {"tiny": wanted.keys}}
        store.write_json("runs/tiny/evaluations/1/results.json", record)

    extract(feature_set(store, scenes, range(10)))  # no run names these, but the next extraction counts on them
    name(wanted := feature_set(store, scenes, range(100)))
    extract_first_shard(Extraction([wanted]))
    assert set(rsic.prune(store.root)) == {"features"} and wanted.missing()
    assert extract(wanted) == 100 - 10 - 64 and rsic.prune(store.root) == {}
    assert_as_if_fresh(wanted, tmp_path)

    extract(few := feature_set(store, scenes, range(5)))
    name(few)
    assert rsic.prune(store.root)["shards"]["files"] == 2 * 2 * 2 and not few.missing()


def flip_last_byte(file):
    file.write_bytes((data := file.read_bytes())[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    "damage", [flip_last_byte, lambda file: file.write_bytes(file.read_bytes()[:-4]), lambda file: file.write_text("")]
)
@pytest.mark.parametrize("most_mapped", [0, 100])
def test_a_damaged_shard_is_named_and_is_extracted_again_once_deleted(store, scenes, monkeypatch, damage, most_mapped):
    monkeypatch.setattr(shards, "MOST_MAPPED", most_mapped)
    extract(feature_set(store, scenes, range(4), ["pooled"]))
    (file,) = store.root.glob("shards/*/*.npy")
    extract(wanted := feature_set(store, scenes, range(10), ["pooled"]))
    expected = open_features(store, key := wanted.keys["pooled"])[:]
    damage(file)
    with pytest.raises(StoreError, match=re.escape(f"{file} is damaged (it is cut off")):
        open_features(store, key)[:]
    file.unlink()
    assert stored_digests(store, key) is None and extract(wanted) == 4
    np.testing.assert_array_equal(open_features(store, key)[:], expected)


def test_an_altered_index_or_manifest_is_never_trusted(store):
    features = numbered(store, 8)
    (manifest,), index = store.root.glob("features/*/*"), next(store.root.glob("shards/*/index/*"))
    for file in (manifest, index):
        file.write_text(file.read_text().replace("128", "132"))
    assert len(features.collection.locate(features.images.digests)) == 4
    with pytest.raises(StoreError, match=r"features\.json is damaged"):
        open_features(store, features.key)


@pytest.mark.parametrize("rows", [5, [7, 0, 7], np.array([[1], [-1]]), slice(2, 11, 3), [], np.arange(12) > 8])
def test_rows_are_indexed_as_in_numpy(store, rows):
    array = open_features(store, numbered(store, 12, (2, 3)).key)
    expected = np.multiply.outer(np.arange(12), np.ones((2, 3))).astype(np.float32)
    assert (len(array), array.shape) == (12, expected.shape) and array[rows].flags.writeable
    np.testing.assert_array_equal(array[rows], expected[rows], strict=True)


def test_memory_does_not_grow_with_the_features(store):
    tracemalloc.start()
    array = open_features(store, numbered(store, images := 32 * 40, (17, 512), 32).key)
    batch = Inputs({"cells": array}, np.arange(images)[::-1], CPU.claim())[np.array([0, 700])]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert batch.values[:, -1, -1].tolist() == [images - 1, images - 701] and peak < images * array[0].nbytes / 3


def test_a_process_keeps_few_shards_open(store, monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (40, 40))
    key, before = numbered(store, 30, shard_images=1).key, psutil.Process().num_fds()
    arrays = [open_features(store, key) for _ in range(3)]
    assert [array[:][:, 0].tolist() for array in arrays] == [list(range(30))] * 3
    assert psutil.Process().num_fds() <= before + 10


def test_on_s3_a_node_downloads_each_shard_once_and_replaces_a_damaged_copy(s3, tmp_path):
    requests = []
    with provider(lambda request: requests.append((request.command, request.path))):
        features = numbered(store := open_store(s3), 12)
        for _ in range(2):
            assert open_features(store, features.key)[:][:, 0].tolist() == list(range(12))
        downloads = Counter(path for method, path in requests if method == "GET" and path.endswith(".npy"))
        assert list(downloads.values()) == [1, 1, 1]
        requests.clear()
        assert is_complete(store, features.key) and len(requests) == 2

        first, second, _ = tmp_path.glob("cache/**/*.npy")
        shutil.copy(first, second)
        assert open_features(store, features.key)[:][:, 0].tolist() == list(range(12))
