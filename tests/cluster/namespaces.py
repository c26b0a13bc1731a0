"""A cluster of real `ray start` nodes, each with its own network, host name, processes and /tmp."""

import ctypes
import os
import secrets
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import pytest

from cluster.seaweed import Seaweed
from tests.cluster.sites import Site
from tests.helpers import need, need_seaweed, wait_for

SWITCH, HEAD = "192.0.2.1", "192.0.2.2"

_CLONE_NEWNET = 0x40000000
_BOOT = """set -e
mount --bind hosts /etc/hosts
mount -t tmpfs none /tmp
hostname "$1"
mkdir "$HOME" && cd "$HOME" && echo '{}' >ray_bootstrap_config.yaml
echo unshared
read plugged
ip address add "$2/24" dev eth0 && ip link set eth0 up && ip link set lo up
address=$2 && shift 2
exec ray start --block --node-ip-address="$address" --object-store-memory=268435456 "$@" >&2
"""


class NamespacedSite(Site):
    def __init__(self, folder, seaweed):
        super().__init__(folder)
        self.folder, self.seaweed, self.machines, self._numbers = folder, seaweed, {}, count(1)
        hosts = [f"192.0.2.{number + 2} node{number}" for number in range(1, 50)]
        (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *hosts, ""]))

    def boot(self):
        self._start(HEAD, "--head", "--num-cpus=0", f"--dashboard-host={HEAD}", "--disable-usage-stats")
        wait_for(self.addresses, 120, (self.folder / "log").read_text)
        for _ in range(2):
            self.add_worker()
        wait_for(lambda: len(self.addresses()) == 3, 120, (self.folder / "log").read_text)

    def addresses(self):
        """Of each node that is alive, by its id."""
        with suppress(OSError):
            return {row["node_id"]: row["node_ip"] for row in self.nodes()}
        return {}

    def add_worker(self):
        self._start(None, f"--address={HEAD}:6379", "--num-cpus=1")

    def lose(self, address):
        """The cable goes first, so no peer gets so much as a reset."""
        cable, machine = self.machines.pop(address)
        _ip("link", "delete", cable)
        machine.kill()
        machine.communicate()

    def lose_all(self):
        for address in list(self.machines):
            self.lose(address)
        _ip("neighbour", "flush", "all")

    def _start(self, address, *flags):
        number = next(self._numbers)
        name, address = f"node{number}", address or f"192.0.2.{number + 2}"
        if address == HEAD:
            with (self.folder / "hosts").open("r+") as hosts:
                text = hosts.read()
                hosts.seek(0)
                hosts.write(f"{HEAD} {name}\n{text}")
        own = {"HOME": "/tmp/home", "XDG_CACHE_HOME": "/tmp/cache", "RAY_AUTH_TOKEN": self.token, "HF_HUB_OFFLINE": "1"}
        own |= {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]), "TMPDIR": "/tmp"}
        environment = {key: value for key, value in os.environ.items() if key != "RAY_AUTH_TOKEN_PATH"} | own
        unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
        with (self.folder / "log").open("a") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, "bufsize": 0}
            command = [*unshare, "sh", "-c", _BOOT, "boot", name, address, *flags]
            machine = subprocess.Popen(command, cwd=self.folder, env=environment, **pipes)
        assert machine.stdout.readline(), (self.folder / "log").read_text()
        _ip("link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", str(machine.pid))
        self.machines[address] = name, machine
        _ip("link", "set", name, "master", "switch", "up")
        machine.stdin.write(b"\n")


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


@contextmanager
def namespaced_site(folder):
    """The test's own thread moves into a network that has nothing but the switch."""
    need_seaweed()
    need(["ip"], "iproute2 is not installed")
    libc = ctypes.CDLL(None)
    with ExitStack() as stack:
        outside = stack.enter_context(Path("/proc/self/ns/net").open())
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("making namespaces needs root")
        stack.callback(libc.setns, outside.fileno(), _CLONE_NEWNET)
        _ip("link", "set", "lo", "up")
        _ip("link", "add", "switch", "address", "02:00:00:00:00:01", "type", "bridge")
        _ip("address", "add", f"{SWITCH}/24", "dev", "switch")
        _ip("link", "set", "switch", "up")
        seaweed = stack.enter_context(Seaweed(folder / "s3", "rsic", SWITCH))
        (folder / "token").write_text(secrets.token_hex(32))
        variables = {"AWS_ENDPOINT_URL": seaweed.endpoint, "RSIC_STORE": "s3://rsic/store", "no_proxy": "*"}
        variables |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(folder / "token")}
        variables |= {
            "RAY_API_SERVER_ADDRESS": f"http://{HEAD}:8265",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        }
        stack.enter_context(patch.dict(os.environ, variables, XDG_CACHE_HOME=str(folder / "cache")))
        stack.callback((site := NamespacedSite(folder, seaweed)).lose_all)
        site.boot()
        yield site
