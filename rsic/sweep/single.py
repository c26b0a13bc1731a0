"""One trial in this process, with no Ray."""

import os
from collections.abc import Mapping
from typing import Any

from rsic.errors import InputError
from rsic.hardware import best_device
from rsic.metrics.java_metrics import JavaMetrics
from rsic.spec_file import SpecLike, load_spec
from rsic.store import DEFAULT_STORE, open_store
from rsic.sweep.plan import make_plan
from rsic.sweep.progress import Progress
from rsic.sweep.results import trial_entry
from rsic.sweep.schedule import Schedule
from rsic.sweep.scoreboard import Scoreboard
from rsic.training.trial import Trial
from rsic.vision.extractor import extract_here


def train(
    spec: SpecLike, store: str | os.PathLike[str] = DEFAULT_STORE, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Train and score the spec's one trial, for a debugger or a notebook. It shares the store with sweeps.

    Gives the trial as `results.json` lists it, but with the captions themselves in place of their paths.
    """
    checked = load_spec(spec, overrides)
    if (trials := len(checked.trials())) > 1:
        raise InputError(f"rsic.train runs one trial, and this spec has {trials}. Override its lists, or use rsic.run.")
    plan = make_plan(checked, open_store(store), Progress())
    (task,) = plan.tasks
    with JavaMetrics(checked.meteor, checked.spice, plan.store) as java:
        for features in plan.missing_features():
            list(extract_here(plan.images, features, best_device()))
        trial = Trial(plan.store, task, plan.splits, best_device())
        while not trial.is_complete:
            trial.advance()
        board = Scoreboard(plan.held_out, {task.key: plan.captioning(task, trial.record).compute(best_device())}, java)
    entry = trial_entry(Schedule(checked, [task], {task.key: trial.record}), task.key) | board.trial(task.key)
    predictions = board.predictions(task.key, "test") if checked.test else None
    return entry | {"predictions": predictions, "val_predictions": board.predictions(task.key, "val")}
