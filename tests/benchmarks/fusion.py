"""Fused trials beside the same trials one after another, on one core. Their epochs alternate."""

import argparse
import json
import statistics
from collections import Counter
from dataclasses import replace

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode

from rsic.device import Hardware
from rsic.jobs import Executor
from rsic.progress import Lines
from rsic.sweep.fusion import MOST_ON_A_CPU
from rsic.training.fusion import FusedTrainer
from rsic.training.groups import TrainingGroup
from rsic.training.jobs import Training
from rsic.training.loop import batch_loss
from rsic.training.optimizer import optimizer_step
from tests.benchmarks.lstm import plan_of
from tests.benchmarks.measuring import CORES, Clock

ONE_CORE = Hardware.granted(1, False)


class Operations(TorchDispatchMode):
    """Counts the tensor operations, without those that only make a view or mark the profile."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.counts[str(operation)] += not operation.is_view and operation.namespace == "aten"
        return operation(*args, **(kwargs or {}))


def operations_in_a_step(trainers, batches=20):
    """For each trial, as the mean over some batches. The first step, which makes Adam's state, is left out."""
    stage, totals = trainers[0].stage, []
    fused = FusedTrainer(trainers) if len(trainers) > 1 else None
    for _, batch in zip(range(batches + 1), stage.batches(np.random.default_rng(0)), strict=False):
        with Operations() as operations:
            if fused:
                fused.step(batch, [each.stage.loss for each in trainers], [1e-4] * len(trainers))
            else:
                optimizer_step(trainers[0].optimizer, batch_loss(trainers[0].model, stage.loss, batch), 1e-4)
        totals.append(operations.counts.total())
    return statistics.fmean(totals[1:]) / len(trainers)


def count_operations(spec, store):
    plan = plan_of(spec, store, {"gamma": [number / 40 for number in range(1, 18)], "preset": "paper"})
    alone, *group = (Training(plan.training_data, replace(t, key="none")).resume(ONE_CORE).trainer for t in plan.tasks)
    print(f"Tensor operations in a trial's step: {operations_in_a_step([alone]):.0f} alone, ", end="")
    print(f"{operations_in_a_step(group):.1f} in a group of {len(group)}.")


def time_groups(spec, store, sizes):
    """Each epoch includes validation and the checkpoint."""
    plan, clock, groups = plan_of(spec, store), Clock(), {}
    for size in sizes:
        tasks = [replace(task, key=f"timed-{size}-{task.key}") for task in plan.tasks]
        parts = (tasks[first : first + size] for first in range(0, len(tasks), size))
        groups[size] = [TrainingGroup(plan.training_data, part, [0] * len(part)) for part in parts]
    best = {}
    try:
        for _ in range(epochs := plan.tasks[0].config.epochs):
            for size in sizes:
                with clock.timing(size):
                    outcomes = [outcome for group in groups[size] for outcome in group.step(ONE_CORE).values()]
                assert not any(outcome.error or outcome.note for outcome in outcomes), outcomes
                best[size] = statistics.fmean(outcome.result.merit for outcome in outcomes)
    finally:
        for name in (name for name in plan.store.names("trials") if name.startswith("timed-")):
            plan.store.delete(f"trials/{name}")
    for size in sizes:
        print(f"{len(plan.tasks)} trials x {epochs} epochs in groups of {size}: {clock[size]:.1f} s, ", end="")
        print(f"{clock[sizes[0]] / clock[size]:.2f}x; mean validation CIDEr {best[size]:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("store", help="keeps the features for the next run")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4, MOST_ON_A_CPU], help="of the groups")
    parser.add_argument("--spec", type=json.loads, default={}, help="keys of the spec to change, as JSON")
    args = parser.parse_args()
    gammas = [number / 20 for number in range(1, 9)]
    spec = {"name": "fusion", "dataset": args.dataset, "preset": "small", "loss": "tce", "gamma": gammas} | args.spec
    for job in plan_of(spec, args.store).feature_jobs():
        Executor(Lines(), Hardware.granted(CORES, False)).run(job)
    if not args.spec:
        count_operations(spec, args.store)
    time_groups(spec, args.store, [1, *args.sizes])


if __name__ == "__main__":
    main()
