"""Trials on Ray Tune. The schedule decides, the store remembers, and Tune places the work and carries the reports."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.tune.execution import class_cache
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from rsic.device import Hardware
from rsic.errors import RsicError
from rsic.pipeline.nodes import Nodes
from rsic.pipeline.resources import Request
from rsic.pipeline.trainable import TrialActor
from rsic.sweep.schedule import Status
from rsic.sweep.stages import Sweep

# Each pending trial asks the autoscaler for room, and costs Tune's loop a little time.
MOST_PENDING = 256
IDLE_SECONDS = 10


def train_on_tune(sweep: Sweep, nodes: Nodes, train_light: Callable[[], None]) -> None:
    """`train_light` trains the waiting trials that need no worker."""
    train_light()
    plan, capacity, halt = sweep.plan, nodes.capacity(), _Halt()
    request = capacity.least if plan.spec.cpus_per_trial else capacity.trial(sweep.most_at_once())
    sweep.announce(request.slots(capacity.nodes), request.cpus)
    monitor, hardware = _Monitor(sweep, nodes, request, halt), Hardware.granted(request.cpus, request.gpus > 0)
    trainable = tune.with_resources(
        tune.with_parameters(TrialActor, data=plan.training_data, hardware=hardware, shared=nodes.shared),
        {"cpu": request.cpus, "gpu": request.gpus},
    )
    trainable.__name__ = trainable.__qualname__ = TrialActor.__name__  # for the dashboard
    # Tune would copy the AWS keys into each actor's runtime environment, which Ray logs and shows.
    shared_variables = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    pending = min(capacity.most_at_once(request), MOST_PENDING)
    settings = {"TUNE_MAX_PENDING_TRIALS_PG": str(pending), "TUNE_GLOBAL_CHECKPOINT_S": "1000000"}
    next_event = RayActorManager.next
    with (
        tempfile.TemporaryDirectory(prefix="rsic-tune-") as scratch,  # Tune's own state is pickled, and never read
        patch.dict(os.environ, settings),
        # An event ends the wait at once, so Tune's ten looks a second only take a trial's core.
        patch.object(RayActorManager, "next", lambda manager, timeout=None: next_event(manager, 1)),
        patch.object(class_cache, "ENV_VARS_TO_PROPAGATE", shared_variables),
    ):
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(sweep, train_light, monitor, halt),
                scheduler=_Scheduler(sweep, halt),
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


class _NeverRestored:
    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles these objects for a restore that rsic never does."""
        return {}


class _Halt(_NeverRestored, tune.Stopper):
    """Ends the sweep for an error of ours, which Tune would wrap in a traceback."""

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
    """Hands Tune the trials that the schedule starts."""

    def __init__(self, sweep: Sweep, train_light: Callable[[], None], monitor: "_Monitor", halt: _Halt) -> None:
        super().__init__()
        self._sweep, self._train_light, self._monitor, self._halt = sweep, train_light, monitor, halt

    def suggest(self, trial_id: str) -> Any:
        sweep, schedule, run = self._sweep, self._sweep.schedule, self._sweep.plan.spec.name
        with self._halt.on_error():
            while not (task := schedule.start_next()) and self._has_room() and sweep.sample():
                self._train_light()
            if task:
                reported = schedule.records[task.key].epochs
                return {"task": task, "reported": reported, "run": run, "label": schedule.label(task.key)}
        # A running trial may yet lose its machine, and have to start again.
        is_open = schedule.having(Status.WAITING, Status.RUNNING) or sweep.search.is_open()
        if not is_open or self._halt.error:
            return Searcher.FINISHED
        if self._monitor.gives_up_idle_actor():
            return {"task": None, "run": run, "label": "releasing an idle worker"}
        return None

    def _has_room(self) -> bool:
        """Sampling waits for results. One trial more than fits keeps the actors busy, and makes an autoscaler grow."""
        return len(self._sweep.schedule.having(Status.RUNNING)) <= self._monitor.slots

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The scheduler has told the sweep already."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Scheduler(_NeverRestored, FIFOScheduler):
    """Reports each epoch to the sweep, which decides whether the trial continues."""

    def __init__(self, sweep: Sweep, halt: _Halt) -> None:
        super().__init__()
        self._sweep, self._schedule, self._halt = sweep, sweep.schedule, halt

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        if self._schedule.status[key := trial.config["task"].key] is Status.RUNNING:  # unless it has just timed out
            with self._halt.on_error():
                if "halt" in result:
                    raise result["halt"]
                if self._sweep.report(key, result["outcome"]) and not self._halt.error:
                    return self.CONTINUE
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        if not (task := trial.config["task"]) or self._schedule.status[key := task.key] is not Status.RUNNING:
            return
        with self._halt.on_error():
            if self._schedule.lose(key):
                label = self._schedule.label(key)
                self._sweep.progress.note(f"the process of {label} died. It resumes from its last epoch.")
            else:
                self._sweep.fail(key, self._schedule.errors[key])


class _Monitor(_NeverRestored, tune.Callback):
    """Follows the nodes, and the time that each epoch and each idle actor takes."""

    def __init__(self, sweep: Sweep, nodes: Nodes, request: Request, halt: _Halt) -> None:
        self._schedule, self._minutes = sweep.schedule, sweep.plan.spec.epoch_timeout_minutes
        self._nodes, self._request, self._sweep, self._halt = nodes, request, sweep, halt
        self._epoch_started: dict[TuneTrial, float] = {}
        self._idle_since: float | None = None

    def __deepcopy__(self, _: object) -> "_Monitor":
        return self

    @property
    def slots(self) -> int:
        """Trials that the present nodes hold."""
        return self._request.slots(self._nodes.present)

    def gives_up_idle_actor(self) -> bool:
        """Tune keeps one actor for a trial that may yet come, and so keeps its node from being released."""
        if self._nodes.is_one_machine or not self._idle_since or time.monotonic() - self._idle_since < IDLE_SECONDS:
            return False
        self._idle_since = None
        return True

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        # Ray fixes an actor's text when it starts, and ours goes on to other trials. So its tasks bear the label.
        actor: Any = trial.temporary_state.ray_actor
        method: Any = ray.actor.ActorHandle.__getattr__(actor, "train")
        actor.train = method.options(name=trial.config["label"])
        self._idle_since = None
        if task := trial.config["task"]:
            self._epoch_started[trial] = time.monotonic()
            self._schedule.placed.add(task.key)
            self._sweep.progress.trials(self._schedule.rows)

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        self._epoch_started[trial] = time.monotonic()

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._idle_since = time.monotonic()

    def on_step_begin(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        self._epoch_started = {t: since for t, since in self._epoch_started.items() if t.status == TuneTrial.RUNNING}
        with self._halt.on_error():
            self._nodes.poll(self._request)
            for trial, since in self._epoch_started.items():
                if self._minutes and time.monotonic() - since > 60 * self._minutes:
                    self._time_out(trial)

    def _time_out(self, trial: TuneTrial) -> None:
        if self._schedule.status[key := trial.config["task"].key] is Status.RUNNING:
            epoch = self._schedule.records[key].epochs + 1
            ray.kill(trial.temporary_state.ray_actor)  # type: ignore[arg-type]
            self._sweep.fail(
                key,
                f"epoch {epoch} took longer than epoch_timeout_minutes ({self._minutes:g}). "
                "If the trial was only slow, raise that limit, and the same command resumes it.",
            )
