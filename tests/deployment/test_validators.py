"""Each file under its real validator, which must also reject a planted mistake."""

import secrets
import subprocess
from contextlib import ExitStack

import pytest
import yaml

from cluster.seaweed import free_ports
from tests.deployment.tools import call, manifests, need, planted, pod_templates
from tests.helpers import ROOT, wait_for

pytestmark = pytest.mark.soak


@pytest.mark.parametrize(
    ("name", "validator", "right", "wrong", "complaint"),
    [
        ("Dockerfile", "hadolint", "USER 1000", "USER root", "DL3002"),
        ("slurm.sbatch", "shellcheck", 'rm -rf "$scratch"', "rm -rf $scrach", "SC2154"),
        ("github-nightly.yaml", "actionlint", "github.event.schedule", "github.evnt.schedule", "evnt"),
        ("github-nightly.yaml", "actionlint", '"7 1 * * *"', '"7 25 * * *"', "invalid CRON"),
        ("nightly.cron", "crontab -n", "7 1 * * *", "7 25 * * *", "bad hour"),
    ],
)
def test_a_linter_accepts_the_file_and_rejects_a_mistake(tmp_path, name, validator, right, wrong, complaint):
    tool, *flags = validator.split()
    command = [need(tool), *flags]
    if tool == "crontab" and "dry run" not in call(command[0], "-h").stdout:
        pytest.skip("this crontab is not Debian's, whose -n checks a file")
    shipped = call(*command, ROOT / "cluster" / name)
    assert shipped.returncode == 0, shipped.stdout
    (tmp_path / name).write_text(planted((ROOT / "cluster" / name).read_text(), right, wrong))
    mistaken = call(*command, tmp_path / name)
    assert mistaken.returncode and complaint in mistaken.stdout


@pytest.fixture(scope="module")
def admit(tmp_path_factory):
    """Gives documents to a real API server on loopback, which checks them and keeps none."""
    need("kube-apiserver", "etcd", "kubectl", "openssl")
    folder = tmp_path_factory.mktemp("kubernetes")
    client, peer, port = free_ports(3)
    client, peer, token = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}", secrets.token_hex(16)
    (folder / "tokens").write_text(f"{token},tests,tests,system:masters\n")
    call("openssl", "genrsa", "-out", folder / "key", "2048", check=True)
    etcd = [need("etcd"), f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
    etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}", f"--initial-cluster=default={peer}"]
    server = [need("kube-apiserver"), f"--etcd-servers={client}", f"--secure-port={port}", "--cert-dir=."]
    server += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    server += ["--service-account-key-file=key", "--service-account-signing-key-file=key", "--token-auth-file=tokens"]
    server += ["--service-account-issuer=tests", "--authorization-mode=RBAC"]

    def kubectl(*arguments, documents=()):
        login = [f"--server=https://127.0.0.1:{port}", f"--token={token}", "--certificate-authority=apiserver.crt"]
        private = ["--kubeconfig=/dev/null", "--cache-dir=cache"]
        return call(need("kubectl"), *login, *private, *arguments, input=yaml.safe_dump_all(documents), cwd=folder)

    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        for command in (etcd, server):
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)).kill)
        wait_for(lambda: kubectl("get", "--raw=/readyz").stdout == "ok", 120, (folder / "log").read_text)
        # The server admits a pod only if these exist.
        first = [each for each in manifests() if each["kind"] in ("Namespace", "ServiceAccount")]
        kubectl("apply", "--filename=-", documents=first).check_returncode()
        yield lambda each: kubectl("apply", "--dry-run=server", "--validate=strict", "--filename=-", documents=each)


def admissible():
    """KubeRay's definitions are in no package, so its objects are checked by the pods that they would make."""
    rays = [each for each in manifests() if each["kind"].startswith("Ray")]
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template.get("metadata", {}) | {"name": f"pod-{number}", "namespace": "rsic"},
            "spec": template["spec"],
        }
        for number, template in enumerate(pod_templates(rays))
    ]
    return [each for each in manifests() if each not in rays] + pods


def test_kubernetes_admits_the_manifests(admit):
    done = admit(admissible())
    assert done.returncode == 0, done.stdout
    assert done.stdout.count("(server dry run)") == len(admissible()) == 10


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("7 1 * * *", "7 25 * * *", "spec.schedule"),
        ("policyTypes", "policyKinds", "unknown field"),
        ("name: worker", "name: Worker", "spec.containers[0].name"),
    ],
)
def test_kubernetes_rejects_a_planted_mistake(admit, right, wrong, complaint):
    done = admit(yaml.safe_load_all(planted(yaml.safe_dump_all(admissible()), right, wrong)))
    assert done.returncode and complaint in done.stdout
