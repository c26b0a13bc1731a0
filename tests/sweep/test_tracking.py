"""Logging to MLflow. `make soak` installs its client and a real server."""

import os
import socket
import subprocess
import sys

import pytest
import requests

from cluster.seaweed import free_ports
from tests.helpers import OWN, ROOT, finished_run, tiny_spec, wait_for

SERVER = ROOT / ".tools/mlflow/bin/mlflow"


@pytest.fixture
def mlflow(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setattr(os, "environ", os.environ.copy())  # the tracker sets defaults
    return pytest.importorskip("mlflow", reason="rsic's extra mlflow is not installed; make soak installs it")


@pytest.fixture
def server(mlflow, tmp_path):
    if not SERVER.exists():
        pytest.skip("there is no MLflow server; make soak installs one")
    (port,), log = free_ports(1), tmp_path / "mlflow.log"
    command = [SERVER, "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": "", "DO_NOT_TRACK": "true"}

    def answers():
        try:
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok
        except requests.RequestException:
            return False

    with (
        log.open("w") as file,
        subprocess.Popen(
            command, cwd=tmp_path, stdout=file, stderr=file, env=os.environ | quiet, process_group=0
        ) as own,
    ):
        try:
            wait_for(answers, 180, log.read_text)
            yield f"http://127.0.0.1:{port}"
        finally:
            os.killpg(own.pid, 15)


@pytest.mark.soak
def test_a_sweep_is_a_parent_with_a_child_for_each_trial_and_a_rerun_adds_nothing(mlflow, server, own_scenes, tmp_path):
    os.environ["MLFLOW_TRACKING_URI"] = server
    spec = tiny_spec(own_scenes, loss=["tce", f"{OWN}:unsound"], loss_args={"fault": "raise"}, seed=[0, 1])
    for _ in range(2):
        results = finished_run(spec | {"early_stopping": "none"}, tmp_path / "store")
    client = mlflow.MlflowClient(server)
    runs = client.search_runs([client.get_experiment_by_name("rsic").experiment_id])
    children = {run.data.tags.get("rsic.trial"): run for run in runs}
    parent = children.pop(None)
    assert len(runs) == 5 and (parent.info.run_name, parent.info.status) == ("tiny", "FAILED")
    assert parent.data.metrics["test_cider"] == pytest.approx(results["ranking"][0]["test"]["cider"])
    for trial in results["trials"]:
        child = children[trial["id"]]
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert child.info.status == {"complete": "FINISHED", "failed": "FAILED"}[trial["status"]]
        assert child.data.params["seed"] == str(trial["config"]["seed"])
        curve = [(each.step, each.value) for each in client.get_metric_history(child.info.run_id, "train_loss")]
        assert curve == [(step, pytest.approx(epoch["loss"])) for step, epoch in enumerate(trial["history"], 1)]
        assert child.data.metrics.get("val_cider") == pytest.approx(trial["val"].get("cider"))


@pytest.mark.soak
@pytest.mark.parametrize(("is_listening", "said"), [(False, "it cannot be reached"), (True, "it did not answer")])
def test_a_tracker_that_is_down_costs_one_note_and_no_secret(
    mlflow, own_scenes, tmp_path, is_listening, said, caplog, capfd, monkeypatch
):
    monkeypatch.setattr("rsic.sweep.tracking.PATIENCE_SECONDS", 5)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        os.environ["MLFLOW_TRACKING_URI"] = f"http://me:planted@127.0.0.1:{silent.getsockname()[1]}"
        assert finished_run(tiny_spec(own_scenes), tmp_path / "store")["status"] == "complete"
    log = "".join(file.read_text() for file in tmp_path.glob("store/runs/tiny/logs/*"))
    assert log.count("MLflow lacks") == 1 and said in log
    assert "planted" not in log + caplog.text + "".join(capfd.readouterr())


def test_without_the_extra_a_note_says_that_nothing_is_logged(own_scenes, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:9")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    assert finished_run(tiny_spec(own_scenes, epochs=1), tmp_path)["status"] == "complete"
    assert "Install rsic with its extra mlflow" in caplog.text
