"""A cluster as a test sees it: the Jobs API, the store, and the witness's notes."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

import rsic
from cluster.supervisor import kill_tree
from rsic.store import open_store
from tests.helpers import ROOT, need_seaweed, read_json, tiny_spec, wait_for, write_json

WITNESS = Path(__file__).with_name("witness.py")
SHARDS = 3


def witnessed_spec(name, smoothings, **changes):
    """On the `scenes`, by a path that no node has. A name of its own and --fresh give a test its own work."""
    own = {"backbone": "witness.py:backbone", "loss": "witness.py:loss", "loss_args": {"smoothing": smoothings}}
    alone = {"early_stopping": "none", "trials_per_group": 1}
    return tiny_spec("data/scenes", name=name, batch_size=1000, epochs=8) | own | alone | changes


def undisturbed(spec, scenes, store):
    """Each trial's test captions, from one process with no Ray."""
    here = {"dataset": str(scenes), "backbone": f"{WITNESS}:backbone", "loss": f"{WITNESS}:loss"}
    return {
        smoothing: rsic.train(spec | here | {"loss_args": {"smoothing": smoothing}}, store)["predictions"]
        for smoothing in spec["loss_args"]["smoothing"]
    }


def captions_in(store, name):
    trials = store.read_record(f"runs/{name}/results.json", 1)["trials"]
    return {
        t["config"]["loss_args"]["smoothing"]: json.loads(store.read(f"runs/{name}/{t['predictions']}")) for t in trials
    }


class Witness:
    def __init__(self, address):
        self.notes = open_store(address)

    def clear(self):
        for name in self.notes.names(""):
            self.notes.delete(name)

    def steps(self, kind):
        return [json.loads(self.notes.read(f"{kind}/{name}")) for name in self.notes.names(kind)]

    def trap(self, kind, at):
        """Pause this step, counted over all workers, and each later one."""
        self.notes.write(f"traps/{kind}/{at}", b"")

    def caught(self, kind, at, explain, times=1):
        wait_for(lambda: len(self.notes.names(f"caught/{kind}/{at}")) >= times, 600, explain)
        return self.steps(f"caught/{kind}/{at}")

    def release(self, kind, at):
        self.notes.delete(f"traps/{kind}/{at}")


class Site:
    """Environment variables hold the cluster's addresses."""

    def __init__(self, folder):
        self.url, self.token = os.environ["RAY_API_SERVER_ADDRESS"], Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text()
        self.store, self.witness = open_store(os.environ["RSIC_STORE"]), Witness("s3://rsic/witness")
        (work := folder / "work").mkdir()
        self.work = Path(shutil.copy(WITNESS, work)).parent

    def upload(self, scenes):
        (link := self.work.parent / "scenes").symlink_to(scenes)
        rsic.upload(link, store=self.store.address())

    def get(self, path, token=None):
        headers = {"Authorization": f"Bearer {token or self.token}"} if token != "" else {}
        with urllib.request.urlopen(urllib.request.Request(self.url + path, headers=headers), timeout=60) as answer:
            return json.load(answer)

    def nodes(self):
        """The nodes that are alive."""
        return [row for row in self.get("/api/v0/nodes")["data"]["result"]["result"] if row["state"] == "ALIVE"]

    def workers(self):
        return [row["node_id"] for row in self.nodes() if not row["is_head_node"]]

    def stage_of(self, run):
        with suppress(rsic.InputError):  # it has not begun
            return rsic.status(run, self.store.address())["stage"]

    def submit(self, command, spec, *flags):
        write_json(self.work / f"{spec['name']}.yaml", spec)
        return self.start(command, f"{spec['name']}.yaml", *flags)

    def start(self, *arguments):
        submit = [Path(sys.executable).with_name("ray"), "job", "submit", "--no-wait", "--working-dir", self.work, "--"]
        done = subprocess.run([*submit, "rsic", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return Job(self, re.search(r"raysubmit_\w+", done.stdout)[0])


class Job:
    def __init__(self, site, name):
        self._site, self._path = site, f"/api/jobs/{name}"

    def log(self):
        return self._site.get(f"{self._path}/logs")["logs"]

    def details(self):
        return self._site.get(self._path)

    def wait(self, seconds=400):
        """Returns the job's exit status."""
        wait_for(lambda: self.details()["status"] not in ("PENDING", "RUNNING"), seconds, self.log)
        return self.details()["driver_exit_code"]


class LocalSite(Site):
    def __init__(self, folder):
        super().__init__(folder)
        self.folder = folder / "cluster"

    def state(self):
        return read_json(self.folder / "state.json")

    def kill_worker(self, node):
        """The cluster starts another."""
        kill_tree(psutil.Process(self.state()["workers"][node]))


def control(action, folder, *flags):
    command = [sys.executable, "-m", "cluster.local", action, f"--folder={folder}", *flags]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr + (folder / "log").read_text()
    return done.stdout


@contextmanager
def local_site(folder, *flags):
    """What `make cluster` starts."""
    need_seaweed()
    try:
        said = control("start", folder / "cluster", "--port=0", *flags)
        lines = [shlex.split(line)[1] for line in (folder / "cluster/env").read_text().splitlines()[1:-1]]
        with patch.dict(os.environ, [line.split("=", 1) for line in lines], XDG_CACHE_HOME=str(folder / "cache")):
            site = LocalSite(folder)
            site.said = said
            yield site
    finally:
        control("stop", folder / "cluster")
        print((folder / "cluster/log").read_text())  # shown if the last test fails, as it does in a lost cluster
