"""Stages overlap on a cluster, and a fused group survives the loss of its node."""

import pytest

import rsic
from tests.cluster.sites import WITNESS, captions_in, local_site, undisturbed, witnessed_spec

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def site(tmp_path_factory, twenty_scenes):
    with local_site(tmp_path_factory.mktemp("site"), "--workers=2", "--cpus=1") as site:
        site.upload(twenty_scenes)
        yield site


def test_a_backbones_trials_start_while_another_backbone_is_extracting(site, twenty_scenes):
    (site.work / "flat.py").write_text("import torch\ndef net(pretrained): return torch.nn.AdaptiveAvgPool2d(2)\n")
    spec = witnessed_spec("overlap", [0.0], epochs=2, backbone=["flat.py:net", "witness.py:backbone"])
    here = {"dataset": str(twenty_scenes), "backbone": f"{site.work}/flat.py:net", "loss": f"{WITNESS}:loss"}
    rsic.train(spec | here | {"epochs": 1}, site.store.address())
    site.witness.trap("shard", 1)
    site.witness.trap("epoch", 2)
    job = site.submit("run", spec)
    (extracting,), (training,) = site.witness.caught("shard", 1, job.log), site.witness.caught("epoch", 2, job.log)
    assert extracting["node"] != training["node"]
    site.witness.release("epoch", 2)
    site.witness.release("shard", 1)
    assert job.wait() == 0, job.log()
    assert len(site.witness.steps("epoch")) == 4


def test_a_fused_group_resumes_on_another_node(site, twenty_scenes, tmp_path):
    site.witness.clear()
    site.witness.trap("epoch", 7)
    job = site.submit("run", spec := witnessed_spec("fused", [0.0, 0.1, 0.2], epochs=4, trials_per_group=3))
    (step,) = site.witness.caught("epoch", 7, job.log)
    site.kill_worker(step["node"])
    site.witness.release("epoch", 7)
    assert job.wait() == 0 and "Training 3 trials in 1 group" in job.log(), job.log()
    assert len(site.witness.steps("epoch")) == 3 * 4 + 1
    assert captions_in(site.store, "fused") == undisturbed(spec, twenty_scenes, tmp_path)
