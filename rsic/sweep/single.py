"""One trial in this process, with no Ray."""

import os
from collections.abc import Mapping
from typing import Any

from rsic.errors import InputError
from rsic.hardware import best_device
from rsic.spec_file import SpecLike, load_spec
from rsic.store import DEFAULT_STORE, open_store
from rsic.sweep.evaluation import evaluate
from rsic.sweep.plan import Plan, make_plan
from rsic.sweep.progress import Progress
from rsic.sweep.results import trial_entry
from rsic.sweep.schedule import Schedule
from rsic.training.trial import Trial
from rsic.vision.extractor import Extractor
from rsic.vision.features import Features, read_pixels, shard_rows


def train(
    spec: SpecLike, store: str | os.PathLike[str] = DEFAULT_STORE, overrides: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Train and score the spec's one trial, for a debugger or a notebook. It shares the store with sweeps.

    Gives the trial as `results.json` lists it, but with the test captions themselves as `predictions`.
    """
    checked = load_spec(spec, overrides)
    if (trials := len(checked.trials())) > 1:
        raise InputError(f"rsic.train runs one trial, and this spec has {trials}. Override its lists, or use rsic.run.")
    plan = make_plan(checked, open_store(store), Progress())
    for features in plan.missing_features():
        _extract(plan, features)
    (task,) = plan.tasks
    trial = Trial(plan.store, task, plan.splits, best_device())
    while not trial.is_complete:
        trial.advance()
    evaluation = evaluate(plan.store, task, trial.record, plan.splits, plan.test_key, best_device())
    entry = trial_entry(Schedule(checked, [task], {task.key: trial.record}), task.key, evaluation)
    return entry | {"predictions": evaluation["predictions"]}


def _extract(plan: Plan, features: Features) -> None:
    backbone = features.backbone
    extractor = Extractor(backbone, plan.store.read(backbone.weights_file), best_device())
    for shard in features.missing_shards():
        names = [plan.image_files[row] for row in shard_rows(shard, features.images)]
        features.write_shard(shard, extractor(read_pixels(plan.files, names, [backbone.side])[backbone.side]))
    features.join_shards(plan.digests)
