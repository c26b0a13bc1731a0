"""Start or stop a cluster on this machine's loopback address: python -m cluster.local start|stop."""

import argparse
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import psutil

from cluster.shape import Shape
from cluster.supervisor import supervise

START_SECONDS = 240
LIMITS = {"workers": (1, 64), "cpus": (1, 1024), "gpus": (0, 64), "port": (0, 65535), "idle_seconds": (1, 86400)}


def start(folder: Path, shape: Shape) -> None:
    if not (supervisor := _supervisor(folder)):
        _launch(folder, shape)
    elif shape != Shape() and not set(_flags(shape)) <= set(supervisor.cmdline()):
        sys.exit("A cluster with different options is already running. Run `make cluster-stop` first.")
    variables = dict(shlex.split(line)[1].partition("=")[::2] for line in (folder / "env").read_text().splitlines())
    shown = shlex.quote(os.path.relpath(folder))
    print(f"""The cluster is running. Its dashboard is at {variables["RAY_API_SERVER_ADDRESS"]} (token: {shown}/token).

  source {shown}/env
  rsic upload data/ucm
  ray job submit --working-dir . -- rsic run jobs/ucm-search.yaml

If you do not have UCM, run `make demo`, upload data/synthetic, and add --set dataset=data/synthetic to the job.
`make cluster-stop` stops the cluster. Its S3 data stays in {shown}/s3.""")


def stop(folder: Path) -> None:
    if not (supervisor := _supervisor(folder)):
        print("No cluster is running.")
        return
    # A job's driver leaves its parent's session, so list the process tree before any process exits.
    ours = [supervisor, *supervisor.children(recursive=True)]
    supervisor.terminate()
    _wait_for([supervisor], 30)
    for process in ours:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    _wait_for(ours, 10)
    for name in ("pid", "env", "token", "state.json"):
        (folder / name).unlink(missing_ok=True)
    print("The cluster has stopped.")


def _launch(folder: Path, shape: Shape) -> None:
    if not shutil.which("weed"):
        sys.exit("SeaweedFS (weed) is not on PATH. `make cluster` installs it if you have micromamba or conda.")
    try:
        socket.create_server(("127.0.0.1", shape.port)).close()
    except OSError as error:
        sys.exit(f"The dashboard cannot use port {shape.port} ({error.strerror}). Pass ARGS=--port=0 for a free one.")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # it contains the token and the S3 credentials
    shutil.rmtree(folder / "workers", ignore_errors=True)
    (folder / "state.json").unlink(missing_ok=True)
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "cluster.local", "supervise", f"--folder={folder}", *_flags(shape)]
        supervisor = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
    (folder / "pid").write_text(str(supervisor.pid))
    deadline = time.monotonic() + START_SECONDS
    while not (folder / "state.json").exists():
        if supervisor.poll() is not None or time.monotonic() > deadline:
            stop(folder)
            sys.exit(f"The cluster did not start. Its log is {folder / 'log'}.")
        time.sleep(0.2)


def _flags(shape: Shape) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in vars(shape).items()]


def _supervisor(folder: Path) -> psutil.Process | None:
    """Checks the command line, because another process may have reused the id."""
    with suppress(FileNotFoundError, psutil.Error):
        process = psutil.Process(int((folder / "pid").read_text()))
        return process if f"--folder={folder}" in process.cmdline() else None
    return None


def _wait_for(processes: list[psutil.Process], seconds: float) -> None:
    """A zombie counts as exited, because in many containers nothing reaps orphaned processes."""
    deadline = time.monotonic() + seconds
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["start", "stop", "supervise"])
    parser.add_argument("--folder", type=Path, default=Path(".cluster"))
    parser.add_argument("--workers", type=int, help="number of worker nodes; with an autoscaler, the maximum")
    parser.add_argument("--cpus", type=int, help="CPUs of each worker node")
    parser.add_argument("--gpus", type=int, help="GPUs of each worker node; they do not need to exist")
    parser.add_argument("--port", type=int, help="port of the dashboard; 0 picks a free port")
    parser.add_argument("--autoscaler", choices=["none", "v1", "v2"], help="v1 and v2 start with no worker nodes")
    parser.add_argument("--idle-seconds", type=int, help="idle time after which the autoscaler removes a worker node")
    parser.set_defaults(**vars(Shape()))
    given = parser.parse_args()
    for name, (least, most) in LIMITS.items():
        if not least <= getattr(given, name) <= most:
            parser.error(f"--{name.replace('_', '-')} must be from {least} to {most}")
    folder, shape = given.folder.resolve(), Shape(*(getattr(given, field.name) for field in fields(Shape)))
    if given.action == "stop":
        stop(folder)
    elif given.action == "start":
        start(folder, shape)
    else:
        with suppress(KeyboardInterrupt):
            supervise(folder, shape)


if __name__ == "__main__":
    main()
