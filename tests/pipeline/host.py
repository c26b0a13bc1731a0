"""A program that starts one Ray, and runs command after command on it. The commands also share their imports."""

import json
import os
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from typer.testing import CliRunner

from rsic.cli.main import app
from rsic.device import collect_garbage_seldom
from rsic.pipeline.cluster import ray_cluster


@contextmanager
def host(folder):
    """Yields a function like `run_rsic`. Whatever bypasses Python's streams counts as standard error."""
    log, env = folder / "err", os.environ | {"RAY_TMPDIR": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
    command = [sys.executable, "-m", "tests.pipeline.host"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[2]}
    with log.open("w") as err, log.open() as said, subprocess.Popen(command, stderr=err, env=env, **pipes) as process:

        def run(*arguments):
            print(
                json.dumps([list(map(str, arguments)), os.environ["AWS_ENDPOINT_URL"]]), file=process.stdin, flush=True
            )
            if not select.select([process.stdout], [], [], 400)[0]:
                process.terminate()
            answer = process.stdout.readline()
            assert answer, f"the command hangs, or its host has died:\n{said.read()}"
            status, out, error = json.loads(answer)
            return subprocess.CompletedProcess(arguments, status, out, error + said.read())

        yield run


if __name__ == "__main__":
    collect_garbage_seldom()
    with ray_cluster(cpus=1, verbose=False):
        for line in sys.stdin:
            arguments, endpoint = json.loads(line)
            done = CliRunner().invoke(app, arguments, env={"AWS_ENDPOINT_URL": endpoint}, catch_exceptions=False)
            print(json.dumps([done.exit_code, done.stdout, done.stderr]), flush=True)
