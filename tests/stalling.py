"""On a busy machine Ray's agents start late, and their raylet does not wait for long. Here they never start."""

DASHBOARD_AGENT, RUNTIME_ENV_AGENT = "dashboard/agent.py", "runtime_env/agent/main.py"
STALL = """
import os, pathlib, sys, time
raylet = os.getppid()
order = pathlib.Path(__file__).with_name("stall")
if order.exists() and any(argument.endswith(order.read_text()) for argument in sys.orig_argv):
    order.unlink()
    while os.getppid() == raylet:
        time.sleep(0.5)
    os._exit(1)
"""


def stall_file(tmp_path, monkeypatch):
    """A file. The next Python program that it names deletes it, and hangs for as long as its parent lives."""
    (folder := tmp_path / "path").mkdir()
    (folder / "sitecustomize.py").write_text(STALL)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder / "stall"
