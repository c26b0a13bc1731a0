"""What can be checked of the deployment files with nothing but rsic's own dependencies."""

import json
import re
import shlex
import tomllib
from importlib.metadata import version
from itertools import pairwise
from unittest.mock import Mock

import botocore.session
import jsonschema
import pytest
import typer.main
import yaml
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters
from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
from ray.autoscaler._private.command_runner import DockerCommandRunner
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.scripts.scripts import start as ray_start

from rsic.cli.main import app
from tests.deployment.tools import KUBERNETES, manifests, planted, pod_templates, values_of
from tests.helpers import ROOT

AWS = ROOT / "ray-cluster.yaml"
DOCKERFILE = ROOT / "cluster/Dockerfile"
SCHEDULES = [ROOT / "cluster" / name for name in ("nightly.cron", "github-nightly.yaml", "kubernetes/nightly.yaml")]
MANUAL = ROOT / "docs/deployment.md"


def aws_config(text=None):
    """As `ray up` sees it, with Ray's defaults merged in."""
    return prepare_config(yaml.safe_load(text or AWS.read_text()))


def parse(command, arguments):
    """The options of a Click command, without running it."""
    return command.make_context(command.name, list(arguments)).params


def start_options(commands):
    [line] = [command for command in commands if command.startswith("ray start")]
    return parse(ray_start, shlex.split(line)[2:])


def ray_clusters():
    return [each["spec"].get("rayClusterSpec", each["spec"]) for each in manifests() if each["kind"].startswith("Ray")]


def only(kind):
    [found] = [each["spec"] for each in manifests() if each["kind"] == kind]
    return found


def docker_run(config, dockerfile):
    """The words of the command with which `ray up` starts the head's container, as its shell would split them."""
    lines = re.findall(r"^ENV (.+)", dockerfile.replace("\\\n", " "), re.MULTILINE)
    answers = {"command -v": "docker", ".Config.Env": json.dumps(" ".join(lines).split())}
    ssh = Mock(cluster_name=config["cluster_name"])
    ssh.run.side_effect = lambda line, **_: "".join(text for part, text in answers.items() if part in line).encode()
    where = {"log_prefix": "", "node_id": "head", "provider": None, "cluster_name": ssh.cluster_name}
    docker = config["docker"] | {"disable_shm_size_detection": True}
    runner = DockerCommandRunner(docker, auth_config=config["auth"], process_runner=None, use_internal_ip=True, **where)
    runner.ssh_command_runner = ssh
    runner.run_init(as_head=True, file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True)
    [line] = [call.args[0] for call in ssh.run.call_args_list if call.args[0].startswith("docker run")]
    words = shlex.shlex(line, posix=True, punctuation_chars=";")
    words.whitespace_split = True
    return list(words)


def after(flag, words):
    return [word for before, word in pairwise(words) if before == flag]


def declaration(config):
    """What RSIC_WORKERS must say of the autoscaler's own configuration."""
    workers = [kind for name, kind in config["available_node_types"].items() if name != config["head_node_type"]]
    assert sum(kind["max_workers"] for kind in workers) <= config["max_workers"]
    kinds = [(kind["resources"]["CPU"], kind["resources"].get("GPU"), kind["max_workers"]) for kind in workers]
    return ";".join(f"cpus={cpus}," + f"gpus={gpus}," * bool(gpus) + f"max={most}" for cpus, gpus, most in kinds)


def test_the_aws_cluster_is_valid_under_rays_schema():
    validate_config(aws_config())
    with pytest.raises(jsonschema.ValidationError, match="idle_timeout"):
        validate_config(aws_config(planted(AWS.read_text(), "idle_timeout_minutes", "idle_timeout")))


def test_the_aws_nodes_are_valid_requests_to_ec2():
    """Ray's schema lets anything into `node_config`."""
    request = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape

    def check(config):
        for node in values_of("node_config", config):
            validate_parameters(node | {"MinCount": 1, "MaxCount": 1}, request)
            assert node["InstanceType"] in request.members["InstanceType"].enum

    check(aws_config())
    with pytest.raises(ParamValidationError, match="VolumeSise"):
        check(aws_config(planted(AWS.read_text(), "VolumeSize", "VolumeSise")))


def test_the_aws_cluster_is_closed_and_inherits_no_command_from_ray():
    config = aws_config()
    head = start_options(config["head_start_ray_commands"])
    assert (config["auth_mode"], head["dashboard_host"], head["disable_usage_stats"]) == ("token", "127.0.0.1", True)
    assert start_options(config["worker_start_ray_commands"])["address"].endswith(f":{head['port']}")
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    for node in values_of("node_config", config):
        assert node["SecurityGroupIds"] and node["IamInstanceProfile"]


def test_aws_trials_run_on_spot_gpus_that_scale_from_nothing():
    head, worker = (aws_config()["available_node_types"][name] for name in ("head", "gpu"))
    assert head["resources"]["CPU"] == worker["min_workers"] == 0
    assert worker["resources"]["GPU"] and worker["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
    assert start_options(aws_config()["head_start_ray_commands"])["autoscaling_config"]


def test_ray_up_mounts_the_token_in_the_home_of_the_images_user():
    def mounted(dockerfile):
        return [mount.partition(":")[2] for mount in after("-v", docker_run(aws_config(), dockerfile))]

    text = DOCKERFILE.read_text()
    [user] = re.findall(r"useradd --create-home --uid 1000 (\w+)", text)
    assert mounted(text) == [f"/home/{user}/.ray/auth_token"]
    assert mounted(planted(text, "ENV HOME=", "ENV HOUSE=")) == ["/root/.ray/auth_token"]


def test_the_aws_head_is_told_of_the_workers_that_may_come():
    def variables(config):
        return after("--env", docker_run(config, DOCKERFILE.read_text()))

    assert f"RSIC_WORKERS={declaration(aws_config())}" in variables(aws_config())
    two_kinds = aws_config(planted(AWS.read_text(), "max=4", "max=4;cpus=2,max=1"))
    assert "RSIC_WORKERS=cpus=8,gpus=1,max=4;cpus=2,max=1" in variables(two_kinds)


def test_each_kuberay_head_is_told_of_the_workers_that_may_come():
    for cluster in ray_clusters():
        config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": cluster})
        [head] = cluster["headGroupSpec"]["template"]["spec"]["containers"]
        assert {"name": "RSIC_WORKERS", "value": declaration(config)} in head["env"]


def test_a_slurm_job_declares_that_no_worker_may_come():
    assert re.findall(r"(?m)^export RSIC_WORKERS=(\S+)", (ROOT / "cluster/slurm.sbatch").read_text()) == ["none"]


def test_kuberay_is_told_to_restart_no_pod_of_an_autoscaled_cluster():
    for cluster in ray_clusters():
        assert cluster["enableInTreeAutoscaling"] and cluster["autoscalerOptions"]["version"] == "v2"
        assert set(values_of("restartPolicy", cluster)) <= {"Never"}, "KubeRay refuses any other with v2"


def test_a_rayjob_keeps_its_log_and_only_its_submitter_is_retried():
    job = only("RayJob")
    assert (job["submissionMode"], job["shutdownAfterJobFinishes"]) == ("K8sJobMode", True)
    assert job["backoffLimit"] == 0 < job["submitterConfig"]["backoffLimit"]


def test_a_rayjobs_submitter_is_let_through_to_the_dashboard_alone():
    peer = {"podSelector": {"matchLabels": only("RayJob")["submitterPodTemplate"]["metadata"]["labels"]}}
    ports = [rule.get("ports") for rule in only("NetworkPolicy")["ingress"] if peer in rule["from"]]
    assert ports == [[{"protocol": "TCP", "port": 8265}]]


def test_kuberay_clusters_need_a_token_and_start_the_installed_ray():
    assert len(ray_clusters()) == 2
    for cluster in ray_clusters():
        assert cluster["authOptions"] == {"mode": "token"}
        assert cluster["rayVersion"] == version("ray")
        # KubeRay turns "true" into a bare flag.
        given = cluster["headGroupSpec"]["rayStartParams"].items()
        head = parse(ray_start, [f"--{key}" if value == "true" else f"--{key}={value}" for key, value in given])
        assert (head["num_cpus"], head["disable_usage_stats"]) == (0, True)


def test_kubernetes_exposes_no_dashboard():
    kinds = {each["kind"]: each for each in manifests()}
    assert set(kinds) == {"Namespace", "ServiceAccount", "NetworkPolicy", "RayCluster", "RayJob", "CronJob"}
    assert list(values_of("serviceType", manifests())) == ["ClusterIP"] * 2
    for key in ("enableIngress", "headService", "hostNetwork", "hostPort"):
        assert not list(values_of(key, manifests()))
    assert list(values_of("dashboard-host", kinds["RayCluster"])) == ["127.0.0.1"]

    fence = kinds["NetworkPolicy"]["spec"]
    assert (fence["podSelector"], fence["policyTypes"]) == ({}, ["Ingress"])
    for rule in fence["ingress"]:
        assert rule["from"] and all(peer["podSelector"]["matchLabels"] for peer in rule["from"])
    assert {each["metadata"]["namespace"] for each in manifests() if each["kind"] != "Namespace"} == {"rsic"}


def test_every_pod_has_the_service_account_and_is_not_root():
    pods = [template["spec"] for template in pod_templates(manifests())]
    user = int(re.findall(r"^USER (\d+)$", DOCKERFILE.read_text(), re.MULTILINE)[-1])
    assert user and len(pods) == 7
    for pod in pods:
        assert pod["serviceAccountName"] == "rsic"
        assert pod["securityContext"] == {"runAsNonRoot": True, "runAsUser": user}


@pytest.mark.parametrize("path", sorted({AWS, DOCKERFILE, *KUBERNETES, *SCHEDULES}), ids=lambda path: path.name)
def test_no_file_carries_a_credential(path):
    text = path.read_text()
    assert not re.search("access.key|session.token|RAY_AUTH_|runtimeEnv|runtime-env", text, re.IGNORECASE)
    for after in re.findall(r"RSIC_WEBHOOK(?!\.)(.{0,30})", re.sub(r"\s+", " ", text)):
        assert after.startswith((" valueFrom: secretKeyRef", "=$(cat ", ": ${{ secrets.")), after


def test_the_image_copies_what_exists_and_is_let_through():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    copies = re.findall(r"^COPY (?:--\S+ )?(.+) \S+$", DOCKERFILE.read_text(), re.MULTILINE)
    sources = {source for copy in copies for source in copy.split()}
    assert rules[0] == "*" and sources == {rule[1:] for rule in rules if rule.startswith("!")}
    assert all((ROOT / source).exists() for source in sources)


@pytest.mark.parametrize("path", [DOCKERFILE, MANUAL], ids=lambda path: path.name)
def test_the_image_is_built_for_the_nodes_processor(path):
    builds = re.findall(r"docker build .*", path.read_text())
    assert builds and all("--platform linux/amd64" in build for build in builds)


def test_whichever_faiss_the_image_takes_is_pinned():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for requirement in (extras["cpu"][-1], extras["gpu"][-1]):
        name = re.match(r"[\w-]+", requirement)[0]
        assert re.search(rf"(?m)^{name}==", f"{requirement}\n{(ROOT / 'constraints.txt').read_text()}"), name


def rsic_lines(path):
    text = path.read_text()
    if path == MANUAL:
        text = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    text = re.sub(r"(?m)(^|\s)#.*", "", text).replace("cluster/slurm.sbatch", "rsic run")
    text = re.sub(r"command: \[(.*)\]", lambda found: "-- " + found[1].replace(",", ""), text)
    start = r"(?:^|-- |entrypoint: |\.venv/bin/|sbatch .*)"
    return [shlex.split(line) for line in re.findall(rf"(?m){start}rsic (.+)", text)]


def check_rsic_line(name, *arguments):
    parse(typer.main.get_command(app).commands[name], arguments)
    for spec in [argument for argument in arguments if argument.endswith(".yaml")]:
        assert (ROOT / spec).is_file()


@pytest.mark.parametrize("path", [*SCHEDULES, ROOT / "cluster/kubernetes/ray-job.yaml", MANUAL], ids=lambda p: p.name)
def test_every_rsic_command_parses(path):
    lines = rsic_lines(path)
    assert lines
    for line in lines:
        check_rsic_line(*line)
    if path in SCHEDULES:
        assert [(line[0], "--check" in line) for line in lines] == [("nightly", False), ("nightly", True)]


def test_a_planted_flag_does_not_parse():
    with pytest.raises(Exception, match="No such option"):
        check_rsic_line("run", "jobs/ucm-tce.yaml", "--fresher")
