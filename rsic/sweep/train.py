"""`rsic.train`: one trial in this process, with no Ray."""

from contextlib import ExitStack
from typing import Any

import torch

from rsic.device import MOST_TRIAL_CORES, Hardware, choose_device
from rsic.errors import InputError
from rsic.evaluation.repair import repairing
from rsic.evaluation.results_file import to_json
from rsic.evaluation.scoreboard import Scoreboard
from rsic.jobs import Executor
from rsic.metrics.external import ExternalMetrics
from rsic.progress import Lines, Progress
from rsic.spec.loading import Overrides, SpecLike, load_spec
from rsic.store import DEFAULT_STORE, StrPath
from rsic.store.lease import at_work
from rsic.store.runs import TRAINED, TRAINED_FORMAT, open_run_store
from rsic.sweep.plan import Plan
from rsic.sweep.planning import make_plan
from rsic.sweep.publisher import unscored_trial
from rsic.sweep.stages import Sweep


def train(
    spec: SpecLike,
    store: StrPath = DEFAULT_STORE,
    overrides: Overrides = None,
    *,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Train and score the spec's one trial, for a debugger or a notebook. It shares the store with sweeps.

    Returns the trial as `results.json` lists it, but with the captions themselves in place of their paths.
    With SCST it is the second stage; the same call with `scst: none` returns the first.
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
    threads = torch.get_num_threads()
    hardware = Hardware(str(device), checked.cpus or threads)
    for_trials = Hardware(str(device), checked.cpus_per_trial or min(checked.cpus or threads, MOST_TRIAL_CORES))
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, threads)  # the caller gets its own setting back
        hardware.claim()
        opened, executor = open_run_store(store), Executor(progress, hardware, for_trials, raises=True)
        sweep, board = repairing(
            opened, progress.note, lambda _: _train(make_plan(checked, opened, progress), executor)
        )
    for note in board.notes():
        progress.note(note)
    key = sweep.plan.tasks[-1].key
    entry = to_json(board.trial(unscored_trial(sweep.schedule, key)))
    predictions = board.predictions(key, "test") if checked.test else None
    return entry | {"predictions": predictions, "val_predictions": board.predictions(key, "val")}


def _train(plan: Plan, executor: Executor) -> tuple[Sweep, Scoreboard]:
    with (
        at_work(plan.store, "train", executor.progress) as lease,
        ExternalMetrics(plan.spec.meteor, plan.spec.spice, plan.store, bertscore=plan.spec.bertscore) as external,
    ):
        sweep = Sweep.claim(plan, lease, executor.progress)
        _record(plan)
        sweep.run(executor)
        return sweep, sweep.scoreboard(external)


def _record(plan: Plan) -> None:
    """Name the trials in `trained/`, before any work, so that `prune` keeps even an interrupted one."""
    trials = [{"id": task.key, "config": task.config.as_dict()} for task in plan.tasks]
    file = f"{TRAINED}/{plan.spec.name}/{plan.tasks[-1].key}.json"
    plan.store.write_record(file, {"format": TRAINED_FORMAT, "trials": trials, "inputs": plan.inputs})
