"""Each use of Ray's internals, against the installed release. No test here starts Ray."""

import os
import threading
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.tune.execution import class_cache

from rsic.errors import RsicError
from rsic.pipeline import patches
from rsic.pipeline.cluster import ray_cluster

RAY = Path(ray.__file__).parent


def test_tune_puts_no_aws_credentials_into_an_actors_runtime_environment(monkeypatch):
    monkeypatch.setattr(ray, "remote", lambda runtime_env: lambda _: runtime_env["env_vars"])
    assert "AWS_SECRET_ACCESS_KEY" in class_cache._ActorClassCache().get(object)
    with patches.no_aws_credentials_in_runtime_envs():
        assert not any(name.startswith("AWS_") for name in class_cache._ActorClassCache().get(object))


def test_a_ray_that_is_already_imported_picks_the_loopback_address(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "the network's address")
    with patches.loopback_only():
        assert services.get_node_ip_address() == "127.0.0.1"
        assert os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] == "0"
    assert services.get_node_ip_address() == "the network's address"


def test_a_replica_of_serve_opens_its_port_on_the_address_of_its_node(monkeypatch):
    replica = pytest.importorskip("ray.serve._private.replica")
    if ray.__version__ < "2.61":
        pytest.skip("the deployment needs Ray 2.61")
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "127.0.0.1")
    with patches.replica_on_its_nodes_address():
        assert replica.add_port_to_grpc_server(SimpleNamespace(add_insecure_port=str), "[::]:0") == "127.0.0.1:0"
    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in Path(replica.__file__).read_text()


def test_the_api_server_is_skipped_and_the_private_home_stops_its_metadata_queries(monkeypatch):
    usage = import_module("ray._common.usage.usage_lib")
    monkeypatch.setattr(usage, "get_cloud_from_metadata_requests", lambda: "queried")
    with patches.no_cloud_metadata_queries() as variables:
        assert Node.start_api_server("not a node") is None
        file = Path(variables["HOME"], "ray_bootstrap_config.yaml")
        assert usage.get_cluster_config_to_report(str(file)).cloud_provider is None
    assert usage.get_cluster_config_to_report(str(file)).cloud_provider == "queried"
    assert f'"~/{file.name}"' in (RAY / "dashboard/modules/usage_stats/usage_stats_head.py").read_text()


@pytest.mark.parametrize(
    ("guard", "owner", "name"),
    [
        (patches.no_aws_credentials_in_runtime_envs, class_cache, "ENV_VARS_TO_PROPAGATE"),
        (patches.loopback_only, ray_constants, "ENABLE_RAY_CLUSTER"),
        (patches.no_cloud_metadata_queries, Node, "start_api_server"),
    ],
)
def test_a_guard_whose_target_is_missing_raises(monkeypatch, guard, owner, name):
    monkeypatch.delattr(owner, name)
    with pytest.raises(RsicError, match=f"rsic cannot .* has no ray.*{name}. Install a release"), guard():
        pass


@pytest.mark.parametrize("target", ["ray.missing:name", "ray:Missing.name", "ray:missing"])
def test_any_other_patch_whose_target_is_missing_is_skipped(target):
    with patches.patched(target, pytest.fail) as exists:
        assert not exists


@pytest.mark.parametrize("verbose", [False, True])
def test_the_local_ray_skips_the_autoscaler_and_unless_verbose_the_log_monitor(verbose):
    before = dict(vars(Node)), dict(os.environ)
    with patches.faster_local_ray(verbose):
        assert Node.start_monitor("not a node") is None
        assert (Node.start_log_monitor is before[0]["start_log_monitor"]) == verbose
    assert (dict(vars(Node)), dict(os.environ)) == before


def test_the_raylet_finds_its_agents_ports_at_once_and_starts_even_if_they_cannot_be_written(monkeypatch, tmp_path):
    started, node = [], SimpleNamespace(get_session_dir_path=lambda: str(tmp_path), node_id="ab" * 28)
    monkeypatch.setattr(Node, "start_raylet", lambda _, argument: started.append(argument))
    with patches.faster_local_ray(verbose=False):
        Node.start_raylet(node, "first")
        monkeypatch.delattr("ray._raylet.persist_port")
        Node.start_raylet(node, "second")
    assert started == ["first", "second"] and [file.read_text() for file in tmp_path.iterdir()] == ["-1"] * 3


def test_tune_waits_a_second_for_an_event(monkeypatch):
    monkeypatch.setattr(RayActorManager, "next", lambda _, timeout: timeout)
    with patches.less_frequent_tune_polling():
        assert RayActorManager.next(None, timeout=0.1) == 1


def test_a_containers_cpu_quota_is_read_if_ray_can_read_it(monkeypatch):
    monkeypatch.setattr(utils, "_get_docker_cpus", lambda: 7.0)
    assert patches.container_cpus() == 7
    monkeypatch.delattr(utils, "get_num_cpus")
    assert patches.container_cpus() is None


def test_ray_still_uses_the_undocumented_names():
    raylet = (RAY / "core/src/ray/raylet/raylet").read_bytes()
    assert [name for name in patches.LOCAL_SETTINGS if name.removeprefix("RAY_").encode() not in raylet] == []
    assert import_module("ray._private.runtime_env.constants").RAY_JOB_CONFIG_JSON_ENV_VAR == patches.JOB_VARIABLE
    assert f'"{patches.JOB_FOLDER}"' in (RAY / "_private/runtime_env/working_dir.py").read_text()
    assert f'"{patches.ERROR_THREAD}"' in (RAY / "_private/worker.py").read_text()


@pytest.mark.parametrize(("verbose", "shown"), [(False, "result\n"), (True, "a node died\nresult\n")])
def test_only_verbose_shows_what_rays_error_thread_prints(monkeypatch, capsys, verbose, shown):
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    with ray_cluster(None, verbose):
        (thread := threading.Thread(target=print, args=["a node died"], name=patches.ERROR_THREAD)).start()
        thread.join()
        print("result", flush=True)
    assert capsys.readouterr().out == shown
