"""One trial in this process, with no Ray."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from rsic.device import MOST_TRIAL_CORES, choose_device
from rsic.errors import InputError
from rsic.evaluation.captioning import Captions
from rsic.evaluation.scoreboard import Scoreboard, kept_first_stages
from rsic.metrics.java_metrics import JavaMetrics
from rsic.progress import Lines, Progress
from rsic.spec.loading import SpecLike, load_spec
from rsic.store import DEFAULT_STORE
from rsic.store.lease import at_work
from rsic.store.runs import TRAINED, TRAINED_FORMAT, open_run_store
from rsic.sweep.fitting import fit
from rsic.sweep.plan import Plan, make_plan
from rsic.sweep.results import trial_entry
from rsic.sweep.schedule import Schedule, Status
from rsic.sweep.state import claim_work, note_lost_trials
from rsic.training.records import Task, TrialRecord
from rsic.training.trial import Trial

if TYPE_CHECKING:
    from rsic.sweep.plan import Plan


def train(
    spec: SpecLike,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Train and score the spec's one trial, for a debugger or a notebook. It shares the store with sweeps.

    Gives the trial as `results.json` lists it, but with the captions themselves in place of their paths.
    With SCST it is the second stage; the same call with `scst: none` gives the first.
    """
    checked, progress = load_spec(spec, overrides), progress or Lines()
    if checked.ranges:
        raise InputError(f"rsic.train runs one trial, and {', '.join(checked.ranges)} is a range. Give it one value.")
    configs = checked.trials()
    if (trials := sum(config.scst != "none" for config in configs) or len(configs)) > 1 or len(configs) > 2:
        raise InputError(f"rsic.train runs one trial, and this spec has {trials}. Override its lists, or use rsic.run.")
    if checked.cpus and (checked.cpus_per_trial or 0) > checked.cpus:
        raise InputError(f"cpus_per_trial is {checked.cpus_per_trial}, and cpus allows {checked.cpus}. Change one.")
    device = choose_device("cpu" if checked.gpus_per_trial == 0 else "auto")
    if checked.gpus_per_trial and device.type == "cpu":  # as when a cluster's spec is debugged on a laptop
        progress.note("gpus_per_trial asks for a GPU, and PyTorch finds none here, so this trial trains on the CPU.")
    with _threads(checked.cpus or torch.get_num_threads()):
        plan = make_plan(checked, open_run_store(store), progress)
        task = plan.tasks[-1]
        with (
            at_work(plan.store, "train", progress) as lease,
            JavaMetrics(checked.meteor, checked.spice, plan.store) as java,
        ):
            claim_work(plan, lease, progress)
            record_trained(plan)
            schedule, captions = finish_here(plan, device, progress)
            board = Scoreboard(plan.held_out, captions, java, kept_first_stages(plan.held_out, plan.tasks, captions))
    for note in board.notes():
        progress.note(note)
    entry = trial_entry(schedule, task.key) | board.trial(task.key)
    predictions = board.predictions(task.key, "test") if checked.test else None
    return entry | {"predictions": predictions, "val_predictions": board.predictions(task.key, "val")}


def finish_here(plan: Plan, device: torch.device, progress: Progress) -> tuple[Schedule, dict[str, Captions]]:
    """Store the plan's features, and each trial to its last epoch with its captions."""
    _prepare(plan, device, progress)
    records = {task.key: TrialRecord.to_resume(plan.store, task) for task in plan.tasks}
    schedule, captions = Schedule(plan.spec.model_copy(update={"early_stopping": "none"}), plan.tasks, records), {}
    note_lost_trials(schedule, progress)
    with _threads(plan.spec.cpus_per_trial or min(torch.get_num_threads(), MOST_TRIAL_CORES)):
        while task := schedule.start_next():
            for record in _epochs(plan, task, device):
                schedule.report(record)
                progress.trained(schedule, task.key)
        for key in schedule.having(Status.COMPLETE):
            captioning = plan.captioning(schedule.tasks[key], schedule.records[key])
            captions[key] = captioning.stored() or captioning.compute(device)
    return schedule, captions


def _prepare(plan: Plan, device: torch.device, progress: Progress) -> None:
    plan.splits["train"].write(plan.store)
    for name, adaptation in plan.adaptations.items():
        from rsic.training.fine_tuning import fine_tune_epoch  # imports timm

        while not adaptation.is_done():
            progress.stage(f"Adapting {name}: epoch {len(adaptation.history()) + 1}/{adaptation.epochs}")
            fine_tune_epoch(adaptation, device)
    for features in plan.features.values():
        for done in features.extract_here(device):
            progress.extracted(done, len(plan.images.names))


def _epochs(plan: Plan, task: Task, device: torch.device) -> Iterator[TrialRecord]:
    if not task.config.is_trained:
        yield fit(plan, task)
        return
    trial = Trial(plan.store, task, plan.splits, device)
    while not trial.is_complete:
        trial.advance()
        yield trial.record


@contextmanager
def _threads(cores: int) -> Iterator[None]:
    """The caller gets its own setting back."""
    before = torch.get_num_threads()
    torch.set_num_threads(cores)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def record_trained(plan: "Plan") -> None:
    """Before any of the work, so that an interrupted trial is kept too. The fields are those of `results.json`."""
    trials = [{"id": task.key, "config": task.config.as_dict()} for task in plan.tasks]
    file = f"{TRAINED}/{plan.spec.name}/{plan.tasks[-1].key}.json"
    plan.store.write_json(file, {"format": TRAINED_FORMAT, "trials": trials, "inputs": plan.inputs})
