"""Evaluation as Ray tasks, each on the resources that its trial had."""

import ray

from rsic.errors import explain
from rsic.pipeline.resources import Resources
from rsic.pipeline.worker import claim_device
from rsic.store import Store
from rsic.sweep.evaluation import evaluate
from rsic.sweep.state import RunState
from rsic.training.record import TrialRecord
from rsic.training.task import Split, Task


def evaluate_trials(state: RunState, resources: Resources) -> None:
    plan, schedule = state.plan, state.schedule
    # Ray ends a GPU task's worker after each call unless told otherwise.
    remote = ray.remote(num_cpus=resources.trial_cpus, num_gpus=resources.trial_gpus, max_calls=0)(_evaluate)
    splits = ray.put(plan.splits)
    calls = {
        key: remote.remote(plan.store, schedule.tasks[key], schedule.records[key], splits, plan.test_key, resources)
        for key in state.unevaluated()
    }
    for key, call in calls.items():
        try:
            ray.get(call)
        except ray.exceptions.RayError as error:
            schedule.fail(key, f"evaluation failed: {explain(getattr(error, 'cause', None) or error)}")


def _evaluate(
    store: Store, task: Task, record: TrialRecord, splits: dict[str, Split], test_key: str, resources: Resources
) -> None:
    evaluate(store, task, record, splits, test_key, claim_device(resources.trial_cpus, resources.trial_gpus > 0))
