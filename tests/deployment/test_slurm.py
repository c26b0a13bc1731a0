"""cluster/slurm.sbatch on a real Slurm, whose two nodes are network namespaces."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.deployment.tools import call, need, planted
from tests.helpers import ROOT, read_json, tiny_spec, wait_for, write_spec

pytestmark = pytest.mark.soak

HERE = Path(__file__).parent
SCRIPT = ROOT / "cluster/slurm.sbatch"
EPOCHS, WAIT_AT = 6, 4


class Site:
    def __init__(self, folder, first_process):
        self.folder, self.first_process = folder, first_process

    def __call__(self, *command, cwd=None, check=True, **variables):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf"), "PATH": path} | variables
        enter = ["nsenter", f"--target={self.first_process.pid}", "--net", "--mount", "--uts", "--pid"]
        done = call(*enter, f"--wdns={cwd or self.folder}", *command, env=environment)
        assert done.returncode == 0 or not check, done.stdout
        return done.stdout.strip()

    def submit(self, folder, *arguments, **variables):
        return self("sbatch", "--parsable", "--time=20", "--output=log", *arguments, cwd=folder, **variables)

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S*)", self("scontrol", "show", "job", job))[1]

    def ended(self, job):
        return self.field(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def processes(self):
        return [
            name
            for line in self("ps", "--no-headers", "-e", "-o", "stat,comm").splitlines()
            for state, name in [line.split(maxsplit=1)]
            if not state.startswith("Z") and re.match("ray|gcs|python|rsic", name)
        ]

    def ports(self):
        listing = "".join(self("ip", "netns", "exec", node, "ss", "-Hltn") + "\n" for node in ("node1", "node2"))
        return {int(line.split()[3].rpartition(":")[2]) for line in listing.splitlines() if line}


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    need("slurmctld", "slurmd", "sbatch", "munged", "ip", "ss", "ps", "unshare", "nsenter")
    unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]
    if call(*unshare, "true").returncode:
        pytest.skip("making namespaces needs root")
    folder = tmp_path_factory.mktemp("slurm")
    command = [*unshare, "bash", HERE / "slurm_site.sh", folder]
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as holder:
        try:
            explain = (folder / "log").read_text
            wait_for((folder / "spool-node2").exists, 30, explain)
            site = Site(folder, psutil.Process(holder.pid).children()[0])
            wait_for(lambda: site("sinfo", "--noheader", "--format=%D %t", check=False) == "2 idle", 60, explain)
            yield site
        finally:
            holder.kill()


def log_of(folder):
    return lambda: (folder / "log").read_text() if (folder / "log").exists() else "The job did not start."


def steps_in(folder):
    path = folder / "steps"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def test_sbatch_rejects_a_planted_mistake(slurm, tmp_path):
    (tmp_path / "wrong").write_text(planted(SCRIPT.read_text(), "--open-mode=append", "--open-mod3=append"))
    assert "to start at" in slurm("sbatch", "--test-only", SCRIPT)
    assert "unrecognized option" in slurm("sbatch", "--test-only", tmp_path / "wrong", check=False)


@pytest.mark.parametrize("memory", ["--mem=8G", "--mem=0", "--mem-per-cpu=4G", "--mem-per-gpu=8G"])
def test_sbatch_takes_any_memory_flag(slurm, memory):
    assert "to start at" in slurm("sbatch", "--test-only", "--gpus-per-node=1", memory, SCRIPT)


def log_with_a_stand_in(slurm, folder, code, *allocation, **variables):
    """Of a job whose `rsic` is this Python code."""
    (folder / "rsic").write_text(f"#!{sys.executable}\nimport os, sys\n{code}\n")
    (folder / "rsic").chmod(0o755)
    path = os.pathsep.join([str(folder), str(Path(sys.executable).parent), os.environ["PATH"]])
    job = slurm.submit(folder, *allocation, SCRIPT, "spec.yaml", PATH=path, **variables)
    wait_for(lambda: slurm.ended(job), 400, log_of(folder))
    assert slurm.field(job, "JobState") == "COMPLETED", log_of(folder)()
    return log_of(folder)()


@pytest.mark.parametrize(
    ("memory", "warnings"),
    [("--mem=4G", ["1024"]), ("--mem-per-cpu=500M", ["500"]), ("--mem=16G", []), ("--mem=0", [])],
)
def test_a_job_with_little_memory_says_so(slurm, tmp_path, memory, warnings):
    assert re.findall(r"has (\d+) MB for each CPU", log_with_a_stand_in(slurm, tmp_path, "", memory)) == warnings


def test_an_exclusive_job_uses_its_whole_node(slurm, tmp_path):
    assert "--set cpus=16" in log_with_a_stand_in(slurm, tmp_path, "print(*sys.argv)", "--exclusive")


def test_exclusive_workers_use_their_whole_nodes_and_no_others_are_declared(slurm, tmp_path):
    code = "import ray\nray.init()\nprint(ray.cluster_resources()['CPU'], 'CPUs, and', os.environ['RSIC_WORKERS'])"
    inherited = {"RSIC_WORKERS": "cpus=8,max=4", "SRUN_CPUS_PER_TASK": "4"}
    allocation = ["--nodes=2", "--exclusive", "--mem=48G"]
    log = log_with_a_stand_in(slurm, tmp_path, code, *allocation, RAY_enable_worker_prestart="0", **inherited)
    assert "32.0 CPUs, and none" in log


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_job_keeps_to_its_allocation_requeues_itself_and_resumes(slurm, scenes, tmp_path, nodes):
    watched = {"loss": f"{HERE}/watched_loss.py:watched", "loss_args": {"folder": str(tmp_path), "wait_at": WAIT_AT}}
    # One step is one epoch. The nodes' GPUs are only device files.
    spec = tiny_spec(scenes, epochs=EPOCHS, batch_size=1000, gpus_per_trial=0, **watched)
    (tmp_path / "wait").touch()
    scratch, log = set(Path("/tmp").glob("rsic.*")), log_of(tmp_path)
    allocation = [f"--nodes={nodes}", "--cpus-per-task=1", *(["--gpus-per-node=1"] if nodes > 1 else [])]
    job = slurm.submit(tmp_path, *allocation, SCRIPT, write_spec(tmp_path, spec), "--fresh", RAY_ADDRESS="127.0.0.1:9")

    wait_for(lambda: len(steps_in(tmp_path)) == WAIT_AT or slurm.ended(job), 400, log)
    assert not slurm.ended(job), log()
    step = steps_in(tmp_path)[0]
    assert step["resources"]["CPU"] == nodes
    assert step["resources"].get("GPU", 0) == (2 if nodes > 1 else 0)
    lowest = int(slurm("ip", "netns", "exec", "node1", "cat", "/proc/sys/net/ipv4/ip_local_port_range").split()[0])
    fixed = {port for port in slurm.ports() if port < lowest or port in (44217, 44227, 52365)}
    if nodes > 1:  # on one node, rsic's own Ray runs on without a port that is taken
        assert fixed == {6818}, "only slurmd has a fixed port"
        status = slurm("ray", "status", f"--address={step['address']}", check=False, RAY_AUTH_TOKEN="a-neighbour")
        assert "authentication" in status.lower()

    minutes = int(slurm.field(job, "RunTime").split(":")[1])
    slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={minutes + 3}")
    wait_for(lambda: slurm.field(job, "Restarts") == "1" or slurm.ended(job), 200, log)
    assert slurm.field(job, "Restarts") == "1", log()
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=20")
    (tmp_path / "wait").unlink()

    wait_for(lambda: slurm.ended(job), 400, log)
    assert slurm.field(job, "JobState") == "COMPLETED", log()
    assert read_json(tmp_path / "rsic-store/runs/tiny/results.json")["status"] == "complete"
    assert [step["attempt"] for step in steps_in(tmp_path)] == [0] * WAIT_AT + [1] * (EPOCHS - WAIT_AT + 1)
    wait_for(lambda: not slurm.processes(), 20, lambda: str(slurm.processes()))
    assert set(Path("/tmp").glob("rsic.*")) <= scratch


def test_a_job_with_bad_input_fails_and_is_not_requeued(slurm, tmp_path):
    job = slurm.submit(tmp_path, SCRIPT, "absent.yaml")
    wait_for(lambda: slurm.ended(job), 120, log_of(tmp_path))
    assert (slurm.field(job, "ExitCode"), slurm.field(job, "Restarts")) == ("2:0", "0")
    assert "absent.yaml" in log_of(tmp_path)()
