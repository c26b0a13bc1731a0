"""Logging a sweep to MLflow: a parent run, with a child run for each trial.

One background thread makes all the requests, so a tracker that is down or slow can neither fail nor delay training.
"""

import importlib.util
import logging
import os
import re
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rsic.evaluation.rerun import given_settings
from rsic.evaluation.results import SPLITS, Results, Scored
from rsic.spec.settings import flat_settings
from rsic.store import key_of
from rsic.sweep.schedule import Status
from rsic.sweep.stages import Sweep

VARIABLE = "MLFLOW_TRACKING_URI"
EXPERIMENT = "rsic"
SYNC_SECONDS, PATIENCE_SECONDS = 5.0, 20.0

# MLflow's defaults report its use to its makers, and retry a dead server for minutes.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_CURVES = {"train_loss": "loss", "reward": "reward", "val_loss": "val_loss", "greedy_val_cider": "val_cider"}
_ENDINGS = {Status.COMPLETE: "FINISHED", Status.STOPPED: "KILLED", Status.FAILED: "FAILED"}
# The limits of MLflow's API.
_PARAMS_AT_ONCE, _METRICS_AT_ONCE, _MOST_CHARACTERS = 100, 900, 6_000


@dataclass
class _Run:
    id: str
    epochs: int = 0
    status: str = "RUNNING"


class Tracker:
    def __init__(self, sweep: Sweep) -> None:
        """It does nothing unless `MLFLOW_TRACKING_URI` is set."""
        self._sweep = sweep
        self._results: Results | None = None
        self._runs: dict[str, _Run] = {}
        """By trial, with the parent under ""."""
        self._ending, self._answered = threading.Event(), time.monotonic()
        self._failure: str | None = "it did not answer"
        self._thread = threading.Thread(target=self._follow, name="mlflow", daemon=True)
        if not os.environ.get(VARIABLE, "").strip():
            return
        if importlib.util.find_spec("mlflow") is None:
            sweep.progress.note(f"{VARIABLE} is set, but nothing is logged to it. Install rsic with its extra mlflow.")
            return
        for name, value in _DEFAULTS.items():
            os.environ.setdefault(name, value)
        self._thread.start()

    def end(self, results: Results | None) -> None:
        """Log the rest. This waits only for as long as the server keeps answering."""
        if self._ending.is_set() or not self._thread.is_alive():
            return
        self._results = results
        self._answered = time.monotonic()
        self._ending.set()
        while self._thread.is_alive() and time.monotonic() - self._answered < PATIENCE_SECONDS:
            self._thread.join(0.1)
        if failure := "it did not answer" if self._thread.is_alive() else self._failure:
            self._sweep.progress.note(
                f"MLflow lacks some of this run ({failure}). Check {VARIABLE}. The same command logs the rest."
            )

    def _follow(self) -> None:
        while True:
            is_last = self._ending.is_set()
            try:
                self._sync(is_last)
                self._failure = None
            except Exception as error:
                # Its message may contain the address, and so a password.
                self._failure = str(getattr(error, "error_code", type(error).__name__))
                self._failure = "it cannot be reached" if "API request to" in str(error)[:40] else self._failure
                self._runs.clear()  # what the server holds is read again
            if is_last:
                return
            self._ending.wait(SYNC_SECONDS)

    def _sync(self, is_last: bool) -> None:
        schedule = self._sweep.schedule
        if not self._runs:
            self._connect()
        results = self._results if is_last else None
        scored = results.trial_by_id if results else {}
        for key, status in [*schedule.status.items()]:
            record = schedule.records[key]
            if not record.epochs and status is not Status.FAILED:
                continue
            if key not in self._runs:
                tags = {"mlflow.parentRunId": self._runs[""].id, "rsic.trial": key}
                self._runs[key] = self._create(schedule.label(key), tags, flat_settings(schedule.tasks[key].config))
            run = self._runs[key]
            curves = [
                (name, epoch[field], step)
                for step, epoch in enumerate(record.history[run.epochs :], run.epochs + 1)
                for name, field in _CURVES.items()
                if epoch.get(field) is not None
            ]
            last = [("epochs", record.epochs, record.epochs)] * bool(curves)
            self._log(
                run, curves + last + (_scores(scored[key]) if key in scored and status is Status.COMPLETE else [])
            )
            run.epochs = record.epochs
            self._set_status(run, _ENDINGS.get(status, "KILLED" if is_last else "RUNNING"))
        if results and results.best:
            self._log(self._runs[""], _scores(results.ranking[0]))
            self._client.set_tag(self._runs[""].id, "rsic.best", results.labels(results.ranking[0].config))
        ending = "KILLED" if not results or results.was_interrupted else "FINISHED"
        ending = "FAILED" if ending == "FINISHED" and schedule.having(Status.FAILED) else ending
        self._set_status(self._runs[""], ending if is_last else "RUNNING")

    def _connect(self) -> None:
        """Find what an earlier attempt of this run has logged, so that a resumed run adds to it."""
        from mlflow import MlflowClient

        for logger in ("mlflow", "urllib3.connectionpool"):  # they would print the address
            logging.getLogger(logger).setLevel(logging.ERROR)
        self._client = client = MlflowClient(os.environ[VARIABLE].strip())
        if not (experiment := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            found = client.get_experiment_by_name(name := os.environ.get("MLFLOW_EXPERIMENT_NAME") or EXPERIMENT)
            experiment = found.experiment_id if found else client.create_experiment(name)
        plan, folder = self._sweep.plan, self._sweep.folder
        self._experiment, self._key = experiment, key_of(folder.address(), plan.fingerprint)
        token, runs = None, {}
        while token != "":
            page = client.search_runs([experiment], f"tags.`rsic.key` = '{self._key}'", page_token=token)
            for each in page:
                epochs = int(each.data.metrics.get("epochs", 0))
                runs[each.data.tags.get("rsic.trial", "")] = _Run(each.info.run_id, epochs, each.info.status)
            token, self._answered = page.token or "", time.monotonic()
        if "" not in runs:
            given = given_settings(plan.spec.model_dump())
            settings = {key: v[0] if isinstance(v, list) and len(v) == 1 else v for key, v in given.items()}
            runs = {"": self._create(plan.spec.name, {"rsic.folder": folder.address()}, settings)}
        self._runs = runs

    def _create(self, name: str, tags: Mapping[str, str], settings: Mapping[str, Any]) -> _Run:
        from mlflow.entities import Param

        created = self._client.create_run(self._experiment, tags={**tags, "rsic.key": self._key}, run_name=name[:250])
        params = (Param(re.sub(r"[^\w.-]", "_", key), str(value)[:_MOST_CHARACTERS]) for key, value in settings.items())
        while batch := list(islice(params, _PARAMS_AT_ONCE)):
            self._client.log_batch(created.info.run_id, params=batch)
        self._answered = time.monotonic()
        return _Run(created.info.run_id)

    def _log(self, run: _Run, values: list[tuple[str, float, int]]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        for first in range(0, len(values), _METRICS_AT_ONCE):
            batch = values[first : first + _METRICS_AT_ONCE]
            self._client.log_batch(run.id, metrics=[Metric(name, value, now, step) for name, value, step in batch])
            self._answered = time.monotonic()

    def _set_status(self, run: _Run, status: str) -> None:
        if status != run.status:
            (self._client.update_run if status == "RUNNING" else self._client.set_terminated)(run.id, status)
            run.status, self._answered = status, time.monotonic()


def _scores(system: Scored) -> list[tuple[str, float, int]]:
    named = ((f"{split}_{metric}", score) for split in SPLITS for metric, score in system.scores(split).items())
    return [(name, score, 0) for name, score in named if isinstance(score, float)]
