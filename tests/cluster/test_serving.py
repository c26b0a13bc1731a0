"""The Ray Serve deployment, started as the manual starts it, on the cluster of `make cluster`."""

import ipaddress
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import requests
import yaml

import rsic
from cluster.seaweed import free_ports
from rsic.store import open_store
from tests.cluster.sites import local_site
from tests.helpers import ROOT, wait_for
from tests.manual import blocks_of
from tests.mosaics import write_scenes

pytestmark = pytest.mark.soak


def job(*command):
    submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--", *map(str, command)]
    return subprocess.run(submit, capture_output=True, text=True, timeout=400)


@pytest.fixture(scope="module")
def site(model, tmp_path_factory):
    with local_site(tmp_path_factory.mktemp("site"), "--workers=1") as site:
        for name in (source := open_store(model)).names(""):
            site.store.write(f"production/{name}", source.read(name))
        (port,) = free_ports(1)
        assert job("serve", "start", "--http-port", port).returncode == 0
        arguments = f"model={site.store.address('production')}", "max_upload_mb=2", "batch_size=8"
        done = job("serve", "run", "--non-blocking", "rsic.serve:app", *arguments)
        assert done.returncode == 0, done.stdout
        site.service = f"http://127.0.0.1:{port}"
        yield site


def metric(site, name):
    """Summed over the nodes."""
    nodes = site.get("/nodes?view=summary")["data"]["summary"]
    options = {"headers": {"Authorization": f"Bearer {site.token}"}, "timeout": 30}
    pages = (requests.get(f"http://127.0.0.1:{n['raylet']['metricsExportPort']}", **options).text for n in nodes)
    return sum(float(value) for page in pages for value in re.findall(rf"^ray_serve_{name}{{.*}} (\S+)", page, re.M))


def test_concurrent_requests_are_batched_and_each_gets_its_own_answer(site, model, scenes):
    files = [scenes / f"images/{number}.png" for number in range(48)]
    bodies = [files[0].read_bytes()[:900], *(file.read_bytes() for file in files)]
    with ThreadPoolExecutor(16) as pool:
        broken, *answers = pool.map(lambda body: requests.post(site.service, body, timeout=120), bodies)
    assert [answer.json()["caption"] for answer in answers] == rsic.load(model).caption(files)
    assert answers[0].json()["model"] == rsic.load(model).saved.name and 0 < answers[0].json()["confidence"] <= 1
    assert broken.status_code == 422 and "truncated" in broken.json()["error"]
    wait_for(lambda: metric(site, "deployment_request_counter_total") >= 49, 90)
    assert 49 / 8 <= metric(site, "batches_processed_total") < 49 / 2


def test_a_large_upload_a_scene_and_a_form_are_refused_and_the_service_goes_on(site, scenes, tmp_path):
    large, image = bytes(2_000_001), (scenes / "images/0.png").read_bytes()
    for options, status, message in [
        ({"data": large}, 413, "larger than 2 MB"),
        ({"data": iter([large[:1_000_000], large[1_000_000:]])}, 413, "larger than 2 MB"),
        ({"data": (write_scenes(scenes, tmp_path, 10) / "s0.tif").read_bytes()}, 422, "is a scene"),
        ({"files": {"image": image}}, 400, "--data-binary"),
        ({"data": b"/etc/hostname"}, 422, "is not JPEG"),
    ]:
        answer = requests.post(site.service, timeout=60, **options)
        assert answer.status_code == status and message in answer.json()["error"]
    assert requests.get(site.service, timeout=60).status_code == 405
    assert requests.post(site.service, image, timeout=60).ok


def test_it_listens_only_on_loopback(site):
    addresses = set()
    for process in psutil.Process(int((site.folder / "pid").read_text())).children(recursive=True):
        with suppress(psutil.Error):
            addresses |= {each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN}
    assert any(site.service.endswith(f":{port}") for _, port in addresses)
    assert [ip for ip, _ in addresses if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback] == []


def test_the_manuals_config_file_is_valid():
    from ray.serve.schema import ServeDeploySchema

    from rsic.serve import Arguments

    (text,) = [block.text for block in blocks_of(ROOT / "docs/serving.md") if block.language == "text"]
    config = ServeDeploySchema.model_validate(yaml.safe_load(text))
    assert config.http_options.host == "127.0.0.1" and Arguments(**config.applications[0].args).replicas == 2


def test_a_wrong_model_is_refused_at_once(site):
    done = job("serve", "run", "--non-blocking", "--name=other", "rsic.serve:app", "model=/nowhere")
    assert done.returncode and "/nowhere/model.json does not exist" in done.stdout
