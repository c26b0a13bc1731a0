"""A joined backbone or more views start from the stored features, and give those of a plain extraction."""

import hashlib
import pickle
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from torch import nn

import rsic
from rsic.evaluation.repair import repairing
from rsic.jobs import Executor
from rsic.progress import Progress
from rsic.store import Damaged, open_store
from rsic.vision import features, networks
from rsic.vision.backbones import BackboneRequest, as_bytes
from rsic.vision.extraction import Extraction, FeatureSet, extractions
from rsic.vision.extractor import Extractor
from rsic.vision.features import ImageRows, open_features, read_pixels
from rsic.vision.rendering import Rendering
from tests.helpers import CPU, tiny_model_spec
from tests.vision.test_features import flip_last_byte
from tests.vision.test_stronger_backbones import saved

# The side, the mean and the feature size of each test network.
NETWORKS = {"net_a": (32, 0.5, 6), "net_b": (32, 0.2, 4), "net_small": (16, 0.4, 5)}
A, B, SMALL = NETWORKS
AB = f"{A}+{B}"


class Desk:
    """A store, and a count of the images that are decoded and that each network runs on."""

    def __init__(self, store, scenes):
        self.store, self.scenes, self.counts, self.loads, self.is_running = store, scenes, Counter(), 0, False

    def wanted(self, name, views=None, numbers=range(5), kinds=("pooled",), weights="random", salt="", **rendering):
        request = BackboneRequest.named(name, weights, "classes" in kinds)
        backbone = replace(request.stored(self.store) or request.fetch(self.store), views=views)
        names = [f"images/{number}.png" for number in numbers]
        digests = [hashlib.sha256((self.scenes / name).read_bytes()).hexdigest() for name in names]
        images = ImageRows.of(open_store(self.scenes), names, digests, Rendering.of(**rendering))
        return FeatureSet.of(self.store, backbone, images, kinds, salt)

    def extract(self, *sets):
        """Returns the counts, after comparing the features with those of the whole network on all its views."""
        self.counts, self.loads = Counter(), 0
        for job in extractions(sets):
            Executor(Progress(), CPU).run(job)
        counts, loads = dict(self.counts), self.loads
        for each in sets:
            backbone, images = each.backbone, each.images
            weights = {part: backbone.read(self.store, part) for part in backbone.files}
            pixels = read_pixels(images.files, images.names, [backbone.side], images.rendering)[backbone.side]
            for kind, expected in Extractor(backbone, weights, each.kinds, torch.device("cpu"))(pixels).items():
                np.testing.assert_allclose(open_features(self.store, each.keys[kind])[:], expected, atol=1e-5)
        self.loads = loads
        return counts


@pytest.fixture
def desk(tmp_path, scenes, monkeypatch):
    desk = Desk(open_store(tmp_path / "store"), scenes)
    create, is_model, decode, call = timm.create_model, timm.is_model, features.decode, Extractor.__call__

    def build(name, **options):
        desk.loads += 1
        if name not in NETWORKS:
            return create(name, **options)
        side, mean, size = NETWORKS[name]
        network = nn.Sequential(nn.Conv2d(3, size, 5, stride=3), nn.BatchNorm2d(size), nn.ReLU())
        network.pretrained_cfg = {"input_size": (3, side, side), "mean": (mean,) * 3, "std": (mean / 4,) * 3}
        network.register_forward_hook(lambda _, __, maps: desk.counts.update([name] * len(maps) * desk.is_running))
        return network

    def run(*arguments):  # the test image that loading a network uses is not counted
        desk.is_running = True
        found, desk.is_running = call(*arguments), False
        return found

    monkeypatch.setattr(timm, "create_model", build)
    monkeypatch.setattr(timm, "is_model", lambda name: name in NETWORKS or is_model(name))
    monkeypatch.setattr(features, "decode", lambda *arguments: desk.counts.update(["read"]) or decode(*arguments))
    monkeypatch.setattr(Extractor, "__call__", run)
    return desk


def test_stored_parts_are_joined_without_an_image_or_a_network(desk):
    kinds = "pooled", "sketches"
    assert desk.extract(desk.wanted(A, kinds=kinds), desk.wanted(B)) == {"read": 5, A: 5, B: 5}
    for name in (AB, f"{B}+{A}"):
        assert desk.extract(desk.wanted(name, kinds=kinds)) == {} and desk.loads == 0


def test_only_the_missing_part_is_loaded_and_it_is_stored_too(desk):
    desk.extract(desk.wanted(A))
    assert desk.extract(desk.wanted(AB)) == {"read": 5, B: 5} and desk.loads == 1
    assert desk.extract(desk.wanted(B)) == {}


@pytest.mark.parametrize("name", [A, AB])
@pytest.mark.parametrize(("stored", "views"), [(1, 2), (1, 8), (2, 4), (4, 8)])
def test_more_views_continue_from_fewer(desk, name, stored, views):
    desk.extract(desk.wanted(name), desk.wanted(name, stored if stored > 1 else None))
    assert desk.extract(desk.wanted(name, views)) == {"read": 5} | dict.fromkeys(name.split("+"), 5 * (views - stored))


def test_a_sweep_runs_each_network_once_on_each_orientation(desk):
    sets = [desk.wanted(name, views) for name in (AB, A, B) for views in (8, None, 2)]
    assert desk.extract(*sets, desk.wanted(A, kinds=["grid", "sketches"])) == {"read": 5, A: 40, B: 40}
    assert desk.loads == 2


def test_each_image_of_a_partly_stored_dataset_gets_what_it_lacks(desk):
    desk.extract(desk.wanted(A, 4, range(6)))
    desk.extract(desk.wanted(B, None, range(4, 9)))
    desk.extract(desk.wanted(AB, 4, range(5, 7)))
    assert desk.extract(desk.wanted(AB, 4, range(12))) == {"read": 10, A: 5 * 4, B: 3 * 3 + 7 * 4}
    for collection in (desk.store.root / "shards").iterdir():
        assert sum(len(np.load(file)) for file in collection.glob("*.npy")) in (5, 12)


def test_a_part_that_is_resized_twice_shares_nothing_with_itself_alone(desk):
    desk.extract(desk.wanted(A), desk.wanted(SMALL))
    assert desk.extract(desk.wanted(f"{SMALL}+{A}")) == {"read": 5, SMALL: 5}
    assert desk.extract(desk.wanted(f"{B}+{SMALL}")) == {"read": 5, B: 5}
    desk.extract(desk.wanted(f"{A}+{SMALL}", 2))
    assert desk.extract(desk.wanted(SMALL, 2)) == {"read": 5, SMALL: 5}


def test_other_weights_salt_or_rendering_are_not_reused(desk, tmp_path):
    desk.extract(desk.wanted(A), desk.wanted(B))
    for other in ({"salt": "fresh"}, {"stretch": (0, 99)}):
        assert desk.extract(desk.wanted(AB, 2, **other)) == {"read": 5, A: 10, B: 10}
    state = networks.rebuild_network(desk.wanted(AB).backbone).state_dict()
    (file := tmp_path / "b.safetensors").write_bytes(as_bytes(state | {"parts.1.0.bias": torch.ones(4)}))
    assert desk.extract(desk.wanted(AB, weights=str(file))) == {"read": 5, B: 5}


def test_a_grid_needs_the_upright_image_again_and_a_sketch_needs_no_network(desk):
    desk.extract(desk.wanted(A, 4))
    assert desk.extract(desk.wanted(A, 8), desk.wanted(A, kinds=["grid2"])) == {"read": 5, A: 5 * (4 + 1)}
    assert desk.extract(desk.wanted(A, 8, kinds=["pooled", "sketches"])) == {"read": 5} and desk.loads == 0


def test_real_networks_have_the_same_description_alone_and_as_a_part(desk, tmp_path):
    for kind in ("dinov2", "resnet"):
        saved(tmp_path / kind, kind)
    hub = [str(tmp_path / kind) for kind in ("dinov2", "resnet")]
    for names, weights in ((hub, "pretrained"), (["test_resnet", "test_vit"], "random")):
        desk.extract(*(desk.wanted(name, numbers=range(2), weights=weights) for name in names))
        assert desk.extract(desk.wanted("+".join(names), numbers=range(2), weights=weights)) == {}
    desk.extract(desk.wanted("test_resnet", 2, kinds=["pooled", "classes"]), desk.wanted("test_resnet+test_vit"))


def test_a_joined_backbone_of_an_earlier_store_continues_from_its_own_rows(desk):
    desk.extract(joined := desk.wanted(AB))
    for file in [*desk.store.root.glob("shards/*/*.npy"), *desk.store.root.glob("backbones/parts-*")]:
        if file.parent.name != joined.kinds["pooled"].collection.key:
            file.unlink()
    assert desk.extract(desk.wanted(AB, 2)) == {"read": 5, A: 5, B: 5}


@pytest.mark.parametrize("pattern", ["shards/*/*.npy", "shards/*/index/*", "backbones/parts-*"])
@pytest.mark.parametrize("damage", [flip_last_byte, lambda file: file.unlink()])
def test_a_damaged_or_deleted_source_is_computed_again(desk, pattern, damage):
    desk.extract(desk.wanted(A))
    joined = desk.wanted(AB)
    damage(*desk.store.root.glob(pattern))
    counts = repairing(desk.store, print, lambda _: desk.extract(joined))
    assert counts == {"read": 5, B: 5} | ({A: 5} if pattern.startswith("shards") else {})


def test_a_worker_needs_only_the_pickled_job_and_names_a_source_that_is_gone(desk):
    desk.extract(desk.wanted(A, numbers=range(2)))
    job = Extraction([desk.wanted(A, 2)])
    job, shards = pickle.loads(pickle.dumps((job, job.shards())))
    (reusing,), (plain,) = ([each for each in shards if len(each) == size] for size in (2, 3))
    next(desk.store.root.glob("shards/*/*.npy")).unlink()
    job.worker(CPU)(plain, job.read(plain))
    with pytest.raises(Damaged, match=r"\.npy is missing"):
        job.read(reusing)


def test_a_pruned_store_keeps_the_joined_features_and_frees_their_parts(desk, own_scenes):
    spec = tiny_model_spec(own_scenes, "consensus", backbone=AB, weights="random")
    rsic.train(spec, desk.store.root)
    assert rsic.verify(desk.store.root)["ok"]
    assert rsic.prune(desk.store.root)["shards"]["files"] == 2 * 2 and rsic.verify(desk.store.root)["ok"]
    desk.counts.clear()
    rsic.train(spec | {"views": 2}, desk.store.root)
    assert (desk.counts[A], desk.counts[B]) == (20, 20)


def test_a_fine_tuned_joined_backbone_reuses_only_its_own_views(desk, own_scenes):
    spec = tiny_model_spec(own_scenes, "consensus", backbone=AB, weights="random")
    for settings in ({}, {"adapt_epochs": 1}, {"adapt_epochs": 1, "views": 2}):
        desk.counts.clear()
        rsic.train(spec | settings, desk.store.root)
        assert (desk.counts[A], desk.counts[B]) == (20, 20)
