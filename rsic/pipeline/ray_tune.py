"""Trials on Ray Tune. The sweep's schedule decides what runs, and Tune places the trials and delivers their reports."""

import faulthandler
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from rsic.device import Hardware
from rsic.errors import RsicError
from rsic.jobs import attempt
from rsic.pipeline import patches
from rsic.pipeline.nodes import Nodes, SharedFolders
from rsic.pipeline.resources import Request
from rsic.store import StoreError
from rsic.sweep.schedule import Status
from rsic.sweep.stages import Sweep
from rsic.training.jobs import Training, TrainingData

# Each pending trial asks the autoscaler for resources, and slows Tune's loop a little.
MAX_PENDING_TRIALS = 256
IDLE_SECONDS = 10
_MAX_TIMER_SECONDS = 10**9
_STDERR = 2


def train_on_tune(sweep: Sweep, nodes: Nodes, is_local_ray: bool, train_light: Callable[[], None]) -> None:
    """`train_light` trains the waiting trials that need no worker."""
    train_light()
    plan, capacity, halt = sweep.plan, nodes.capacity(), _Halt()
    request = capacity.min_request if plan.spec.cpus_per_trial else capacity.trial(sweep.most_at_once())
    sweep.announce(request.slots(capacity.nodes), request.cpus)
    monitor, hardware = _Monitor(sweep, nodes, request, halt), Hardware.granted(request.cpus, request.gpus > 0)
    trainable = tune.with_resources(
        tune.with_parameters(TrialActor, data=plan.training_data, hardware=hardware, shared=nodes.shared),
        {"cpu": request.cpus, "gpu": request.gpus},
    )
    trainable.__name__ = trainable.__qualname__ = TrialActor.__name__  # Ray's dashboard shows this name
    pending = min(capacity.most_at_once(request), MAX_PENDING_TRIALS)
    with (
        tempfile.TemporaryDirectory(prefix="rsic-tune-") as scratch,  # for Tune's pickled state, which is never read
        patches.environment({"TUNE_MAX_PENDING_TRIALS_PG": str(pending), "TUNE_GLOBAL_CHECKPOINT_S": "1000000"}),
        patches.no_aws_credentials_in_runtime_envs(),
        patches.less_frequent_tune_polling() if is_local_ray else nullcontext(),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(sweep, train_light, monitor, halt),
                scheduler=_Scheduler(sweep, monitor, halt),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                stop=halt,
                callbacks=[monitor],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if halt.error:
        raise halt.error


class TrialActor(tune.Trainable):
    """Runs a training job on a worker, one epoch per step. Tune reuses the actor, so it imports torch only once."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], data: TrainingData, hardware: Hardware, shared: SharedFolders
    ) -> None:
        self._data, self._hardware, self._shared = data, hardware, shared
        self._job: Training | None = None
        # This keeps the import of torch out of the first epoch's time limit. The first step reports any error.
        with suppress(Exception):
            hardware.claim()

    def __repr__(self) -> str:
        return f"trials of {self.config['run']}"

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._job = None
        return True

    def step(self) -> dict[str, Any]:
        """A failure is returned and not raised, because Tune would discard the actor."""
        if not self.config["task"]:
            raise RuntimeError("This error is intended: Tune frees an idle actor's node only when the actor raises.")
        if minutes := self.config["timeout_minutes"]:
            # This timer logs where the epoch hangs and exits the process, even if the hanging code holds the GIL.
            faulthandler.dump_traceback_later(min(60 * minutes, _MAX_TIMER_SECONDS), exit=True, file=_STDERR)
        try:
            if self._job is None:
                print(f"This actor now trains {self.config['label']}.", file=sys.stderr)
                self._shared.check()
                self._job = Training(self._data, self.config["task"], self.config["reported"])
            outcome = attempt(self._job, self._hardware)
        except StoreError as error:
            return {"halt": error}
        finally:
            faulthandler.cancel_dump_traceback_later()
        if outcome.trace:
            print(outcome.trace, file=sys.stderr)
        return {"outcome": outcome}


class _NeverRestored:
    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles these objects for `Tuner.restore`, which rsic never calls."""
        return {}


class _Halt(_NeverRestored, tune.Stopper):
    """Stops the sweep on an `RsicError` and keeps the error, which Tune would wrap in a traceback."""

    error: RsicError | None = None

    def __deepcopy__(self, _: object) -> "_Halt":
        return self

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.error is not None

    @contextmanager
    def on_error(self) -> Iterator[None]:
        try:
            yield
        except RsicError as error:
            self.error = self.error or error


class _Searcher(_NeverRestored, Searcher):
    def __init__(self, sweep: Sweep, train_light: Callable[[], None], monitor: "_Monitor", halt: _Halt) -> None:
        super().__init__()
        self._sweep, self._train_light, self._monitor, self._halt = sweep, train_light, monitor, halt

    def suggest(self, trial_id: str) -> Any:
        sweep, schedule, spec = self._sweep, self._sweep.schedule, self._sweep.plan.spec
        with self._halt.on_error():
            while not (task := schedule.start_next()) and self._has_room() and sweep.sample():
                self._train_light()
            if task:
                return {
                    "task": task,
                    "reported": schedule.records[task.key].epochs,
                    "run": spec.name,
                    "label": schedule.label(task.key),
                    "timeout_minutes": spec.epoch_timeout_minutes,
                }
        # A running trial may still lose its node and have to start again.
        is_open = schedule.having(Status.WAITING, Status.RUNNING) or sweep.search.is_open()
        if not is_open or self._halt.error:
            return Searcher.FINISHED
        if self._monitor.should_release_idle_actor():
            return {"task": None, "run": spec.name}
        return None

    def _has_room(self) -> bool:
        """A search samples late, to use more results. One pending trial keeps actors busy and triggers autoscaling."""
        return len(self._sweep.schedule.having(Status.RUNNING)) <= self._monitor.slots

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The scheduler has already reported this to the sweep."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Scheduler(_NeverRestored, FIFOScheduler):
    def __init__(self, sweep: Sweep, monitor: "_Monitor", halt: _Halt) -> None:
        super().__init__()
        self._sweep, self._schedule, self._monitor, self._halt = sweep, sweep.schedule, monitor, halt

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        if self._schedule.status[key := trial.config["task"].key] is Status.RUNNING:
            with self._halt.on_error():
                if "halt" in result:
                    raise result["halt"]
                if self._sweep.report(key, result["outcome"]) and not self._halt.error:
                    return self.CONTINUE
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        if not (task := trial.config["task"]) or self._schedule.status[key := task.key] is not Status.RUNNING:
            return
        minutes = trial.config["timeout_minutes"]
        with self._halt.on_error():
            if minutes and self._monitor.epoch_seconds(trial) >= 60 * minutes:
                self._sweep.fail(
                    key,
                    f"epoch {self._schedule.records[key].epochs + 1} took longer than epoch_timeout_minutes "
                    f"({minutes:g}). If the trial was only slow, raise that limit and run the same command to resume.",
                )
            elif self._schedule.lose(key):
                label = self._schedule.label(key)
                self._sweep.progress.note(f"the process of {label} died. It resumes from its last epoch.")
            else:
                self._sweep.fail(key, self._schedule.errors[key])


class _Monitor(_NeverRestored, tune.Callback):
    """Watches the nodes, and times the running epochs and the idle actor."""

    def __init__(self, sweep: Sweep, nodes: Nodes, request: Request, halt: _Halt) -> None:
        self._nodes, self._request, self._sweep, self._halt = nodes, request, sweep, halt
        self._epoch_started: dict[TuneTrial, float] = {}
        self._idle_since: float | None = None

    def __deepcopy__(self, _: object) -> "_Monitor":
        return self

    @property
    def slots(self) -> int:
        return self._request.slots(self._nodes.running)

    def epoch_seconds(self, trial: TuneTrial) -> float:
        return time.monotonic() - self._epoch_started[trial] if trial in self._epoch_started else 0

    def should_release_idle_actor(self) -> bool:
        """Tune keeps one idle actor for a future trial, which stops the autoscaler from removing its node."""
        if self._nodes.is_one_machine or not self._idle_since or time.monotonic() - self._idle_since < IDLE_SECONDS:
            return False
        self._idle_since = None
        return True

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._idle_since = None
        if task := trial.config["task"]:
            self._epoch_started[trial] = time.monotonic()
            self._sweep.schedule.placed.add(task.key)
            self._sweep.progress.trials(self._sweep.schedule.rows)

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        self._epoch_started[trial] = time.monotonic()

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._idle_since = time.monotonic()

    def on_step_begin(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        with self._halt.on_error():
            self._nodes.poll(self._request)
