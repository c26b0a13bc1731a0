"""Trials on Ray Tune. The schedule decides, the store remembers, and Tune places the work and carries the reports."""

import os
import tempfile
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from ray import tune
from ray.tune.execution import class_cache
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from rsic.errors import explain
from rsic.pipeline.resources import Resources
from rsic.pipeline.worker import claim_device
from rsic.store import Store
from rsic.sweep.plan import Plan
from rsic.sweep.progress import Progress
from rsic.sweep.schedule import Schedule, Status
from rsic.training.record import TrialRecord
from rsic.training.split import Split
from rsic.training.task import Task

if TYPE_CHECKING:
    from rsic.training.trial import Trial


def run_trials(plan: Plan, schedule: Schedule, resources: Resources, progress: Progress) -> None:
    trainable = tune.with_parameters(
        _Trainable, store=plan.store, tasks=schedule.tasks, splits=plan.splits, resources=resources
    )
    # Tune would copy the AWS keys into each actor's runtime environment, which Ray logs and shows.
    shared_variables = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    with (
        tempfile.TemporaryDirectory(prefix="rsic-tune-") as scratch,  # Tune's own state is pickled, and never read
        patch.dict(os.environ, {"TUNE_MAX_PENDING_TRIALS_PG": str(resources.parallel_trials)}),
        patch.object(class_cache, "ENV_VARS_TO_PROPAGATE", shared_variables),
    ):
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": resources.trial_cpus, "gpu": resources.trial_gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Starter(schedule),
                scheduler=_Referee(schedule, progress),
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


class _Trainable(tune.Trainable):
    """One step is one epoch. An actor goes on to other trials, so it imports torch once."""

    def setup(  # type: ignore[override]
        self,
        config: dict[str, str],
        store: Store,
        tasks: Mapping[str, Task],
        splits: Mapping[str, Split],
        resources: Resources,
    ) -> None:
        self._store, self._tasks, self._splits, self._granted = store, tasks, splits, resources
        self._trial: Trial | None = None

    def reset_config(self, new_config: dict[str, str]) -> bool:
        self._trial = None
        return True

    def step(self) -> dict[str, Any]:
        from rsic.training.trial import Trial

        try:
            if self._trial is None:
                device = claim_device(self._granted.trial_cpus, self._granted.trial_gpus > 0)
                self._trial = Trial(self._store, self._tasks[self.config["key"]], self._splits, device)
            if not self._trial.is_complete:
                self._trial.advance()
        except Exception as error:  # reported, not raised: Tune would throw the actor away
            traceback.print_exc()
            return {"failure": explain(error)}
        return {"history": self._trial.record.history, "start_cider": self._trial.record.start_cider}


class _NeverRestored:
    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles these objects for a restore that rsic never does."""
        return {}


class _Starter(_NeverRestored, Searcher):
    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._schedule = schedule

    def suggest(self, trial_id: str) -> Any:
        if task := self._schedule.start_next():
            return {"key": task.key}
        return None if self._schedule.having(Status.WAITING) else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The referee has told the schedule already."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Referee(_NeverRestored, FIFOScheduler):
    def __init__(self, schedule: Schedule, progress: Progress) -> None:
        super().__init__()
        self._schedule, self._progress = schedule, progress

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        key = trial.config["key"]
        if "failure" in result:
            self._schedule.fail(key, result["failure"])
        else:
            self._schedule.report(TrialRecord(key, result["history"], result["start_cider"]))
        self._progress.trained(self._schedule, key)
        return self.CONTINUE if self._schedule.status[key] is Status.RUNNING else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        key = trial.config["key"]
        self._schedule.fail(key, "its process died, perhaps for want of memory. The same command resumes it.")
        self._progress.trained(self._schedule, key)
