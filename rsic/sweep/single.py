"""One trial in this process, with no Ray."""

import os
from collections.abc import Mapping
from typing import Any

from rsic.errors import InputError, log_note
from rsic.device import choose_device
from rsic.metrics.java_metrics import JavaMetrics
from rsic.spec_file import SpecLike, load_spec
from rsic.store import DEFAULT_STORE
from rsic.sweep.fitting import fit
from rsic.sweep.plan import Plan, make_plan
from rsic.sweep.progress import Progress
from rsic.sweep.results import trial_entry
from rsic.sweep.run_folder import open_run_store
from rsic.sweep.schedule import Schedule
from rsic.sweep.scoreboard import Scoreboard
from rsic.sweep.second_stage import fallen
from rsic.training.record import TrialRecord
from rsic.training.task import Task
from rsic.training.trial import Trial


def train(
    spec: SpecLike, store: str | os.PathLike[str] = DEFAULT_STORE, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Train and score the spec's one trial, for a debugger or a notebook. It shares the store with sweeps.

    Gives the trial as `results.json` lists it, but with the captions themselves in place of their paths.
    With SCST it is the second stage; the same call with `scst: none` gives the first.
    """
    checked = load_spec(spec, overrides)
    if checked.ranges:
        raise InputError(f"rsic.train runs one trial, and {', '.join(checked.ranges)} is a range. Give it one value.")
    configs = checked.trials()
    if (trials := sum(config.scst != "none" for config in configs) or len(configs)) > 1 or len(configs) > 2:
        raise InputError(f"rsic.train runs one trial, and this spec has {trials}. Override its lists, or use rsic.run.")
    plan = make_plan(checked, open_run_store(store), Progress())
    task = plan.tasks[-1]
    with JavaMetrics(checked.meteor, checked.spice, plan.store) as java:
        _prepare(plan)
        records = {stage.key: _finish(plan, stage) for stage in plan.tasks}
        work = {stage.key: plan.captioning(stage, records[stage.key]) for stage in plan.tasks}
        captions = {key: captioning.stored() or captioning.compute() for key, captioning in work.items()}
        board = Scoreboard(plan.held_out, captions, java, fallen(plan.held_out, plan.tasks, captions))
    for note in board.notes():
        log_note(note)
    entry = trial_entry(Schedule(checked, plan.tasks, records), task.key) | board.trial(task.key)
    predictions = board.predictions(task.key, "test") if checked.test else None
    return entry | {"predictions": predictions, "val_predictions": board.predictions(task.key, "val")}


def _prepare(plan: Plan) -> None:
    plan.splits["train"].write(plan.store)
    for adaptation in plan.adaptations.values():
        from rsic.training.fine_tuning import adapt_one_epoch  # imports timm

        while not adaptation.is_done():
            adapt_one_epoch(adaptation, choose_device())
    for features in plan.features.values():
        list(features.extract_here())


def _finish(plan: Plan, task: Task) -> TrialRecord:
    if (record := TrialRecord.read(plan.store, task.key)).epochs >= task.config.stage_epochs:
        return record
    if not task.config.is_trained:
        return fit(plan, task)
    trial = Trial(plan.store, task, plan.splits, choose_device())
    while not trial.is_complete:
        trial.advance()
    return trial.record
