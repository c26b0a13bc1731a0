import os
import shutil
import socket
import subprocess
import time
import uuid

import boto3
import pytest
import torch
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from hypothesis import settings

from rsic.data.synthetic import draw_dataset

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")
torch.set_num_threads(1)  # as in a trial on Ray

# No test may reach a developer's cluster, store or cloud account.
for variable in [name for name in os.environ if name.startswith(("RAY_", "RSIC_", "AWS_"))]:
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
    """The tests on Ray take longest, so they start first."""
    items.sort(key=lambda item: item.path.name != "test_run.py")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """150 synthetic images, which make three shards. Read-only: tests that edit take `own_scenes`."""
    folder = tmp_path_factory.mktemp("scenes")
    draw_dataset(folder, 150)
    return folder


@pytest.fixture
def own_scenes(tmp_path):
    draw_dataset(tmp_path / "scenes", 20)
    return tmp_path / "scenes"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """SeaweedFS on loopback. It takes its keys from the environment."""
    if not shutil.which("weed"):
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse("SeaweedFS (weed) is not on PATH; make test installs it where there is micromamba or conda")
    folder = tmp_path_factory.mktemp("seaweedfs")
    flags = [f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = _free_ports(len(flags))
    command = ["weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-volume.max=100"]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"]
    command += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            _make_bucket(endpoint := f"http://127.0.0.1:{ports[0]}", folder / "log")
            yield endpoint
        finally:
            server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch, tmp_path):
    """The address of an empty prefix."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"s3://tests/{uuid.uuid4().hex}"


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [held.getsockname()[1] for held in sockets]
    for held in sockets:
        held.close()
    return ports


def _make_bucket(endpoint, log):
    client = boto3.client("s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1}))
    for _ in range(240):
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="tests")
            client.put_object(Bucket="tests", Key="ready", Body=b"x" * 4096)
            return
        except (BotoCoreError, ClientError):
            time.sleep(0.5)
    pytest.fail(f"SeaweedFS did not start:\n{log.read_text()[-2000:]}")
