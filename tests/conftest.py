# ruff: noqa: E402
import gc
import os
import shutil
import uuid
from functools import cache

# Before the imports, which both speed up. Idle threads of BLAS and OpenMP spin on the core that another test needs.
gc.set_threshold(100_000)
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import pytest
import torch
from hypothesis import settings

from cluster.seaweed import Seaweed
from tests.helpers import draw_dataset, finished_run, need_seaweed, tiny_spec, without_ray

pytest_plugins = ["tests.reported_runs"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")
torch.set_num_threads(1)  # as in a trial on Ray

# No test may reach a developer's cluster, store or cloud account.
for variable in [name for name in os.environ if name.startswith(("RAY_", "RSIC_", "AWS_", "MLFLOW_"))]:
    del os.environ[variable]
os.environ.update(
    RAY_worker_niceness="0",  # or the other tests would starve Ray's workers
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_ACCESS_KEY_ID="tests",
    AWS_SECRET_ACCESS_KEY=f"planted-{uuid.uuid4().hex}",
)


def pytest_collection_modifyitems(items):
    """The cluster's tests go first, and are over when test_run.py's turn comes: two busy Rays starve each other."""
    items.sort(key=lambda item: item.path.name != "test_jobs.py")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """150 synthetic images, which make three shards. Read-only: tests that edit take `own_scenes`."""
    folder = tmp_path_factory.mktemp("scenes")
    draw_dataset(folder, 150)
    return folder


@pytest.fixture(scope="session")
def model(scenes, tmp_path_factory):
    """The folder of a saved model that has learnt `scenes`, and holds no code. Read-only."""
    store = tmp_path_factory.mktemp("model")
    finished_run(tiny_spec(scenes, backbone="test_resnet", weights="random", epochs=6), store)
    return store / "runs/tiny/best"


@pytest.fixture(scope="session")
def twenty_scenes(tmp_path_factory):
    draw_dataset(folder := tmp_path_factory.mktemp("twenty"), 20)
    return folder


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """`tiny(name)` is the folder of one of `tests.tiny_models`. Read-only."""

    @cache
    def folder(name):
        from tests.tiny_models import save_tiny

        return str(save_tiny(name, tmp_path_factory.mktemp(name)))

    return folder


@pytest.fixture
def no_ray():
    with without_ray():
        yield


@pytest.fixture
def own_scenes(twenty_scenes, tmp_path):
    return shutil.copytree(twenty_scenes, tmp_path / "scenes")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """SeaweedFS on loopback. It takes its keys from the environment."""
    need_seaweed()
    with Seaweed(tmp_path_factory.mktemp("seaweedfs"), "tests") as server:
        yield server.endpoint


@pytest.fixture(scope="session", autouse=True)
def s3_server_in_time(request):
    """In its first 15 seconds, SeaweedFS holds writes back. Other tests run meanwhile."""
    if shutil.which("weed") and any("s3_server" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("s3_server")


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """The address of an empty prefix."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"s3://tests/{uuid.uuid4().hex}"
