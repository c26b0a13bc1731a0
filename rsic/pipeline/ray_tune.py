"""Trials on Ray Tune. The sweep's schedule decides what runs, and Tune places the trials and delivers their reports."""

import faulthandler
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from rsic.device import Hardware
from rsic.errors import RsicError
from rsic.jobs import Slots
from rsic.pipeline import patches
from rsic.pipeline.nodes import Nodes, SharedFolders
from rsic.pipeline.resources import Capacity, Request
from rsic.store import StoreError
from rsic.sweep.schedule import Status
from rsic.sweep.stages import Sweep
from rsic.training.groups import TrainingGroup
from rsic.training.jobs import TrainingData
from rsic.training.records import Task

# Each pending trial asks the autoscaler for resources, and slows Tune's loop a little.
MAX_PENDING_TRIALS = 256
IDLE_SECONDS = 10
_MAX_TIMER_SECONDS = 10**9
_STDERR = 2


def train_on_tune(
    sweeps: Sequence[Sweep],
    nodes: Nodes,
    is_local_ray: bool,
    train_light: Callable[[Sweep], None],
    check: Callable[[], object],
) -> None:
    """Each of Tune's trials is a group of rsic's. This returns when no trial is running and none can start.

    `train_light` trains the waiting trials that need no worker. `check` is called often, and its error ends training.
    """
    capacity, halt = nodes.capacity(), _Halt()
    for sweep in sweeps:
        train_light(sweep)
        sweep.plan.stored_splits.write()
    request = _request(sweeps, capacity)
    for sweep in sweeps:
        sweep.announce(request.slots(capacity.nodes), request.cpus, capacity.slots)
    by_name, data = {s.folder.name: s for s in sweeps}, {s.folder.name: s.plan.training_data for s in sweeps}
    monitor = _Monitor(by_name, nodes, request, halt, check)
    trainable = tune.with_resources(
        tune.with_parameters(TrialActor, data=data, hardware=request.hardware, shared=nodes.shared),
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
                search_alg=_Searcher(sweeps, capacity.slots, train_light, monitor, halt),
                scheduler=_Scheduler(by_name, monitor, halt),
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


def _request(sweeps: Sequence[Sweep], capacity: Capacity) -> Request:
    """The sweeps come from one spec. Fused groups get a GPU each if there are enough, or Ray would pack them."""
    spec, slots = sweeps[0].plan.spec, capacity.slots
    groups = sum(sweep.most_at_once(slots) for sweep in sweeps)
    request = capacity.min_request if spec.cpus_per_trial else capacity.trial(groups)
    is_fused = any(size > 1 for sweep in sweeps for size in sweep.schedule.group_sizes(slots))
    has_gpus_to_spare = slots.has_gpus and spec.gpus_per_trial is None and groups <= slots.count
    return replace(request, gpus=1) if is_fused and has_gpus_to_spare else request


class TrialActor(tune.Trainable):
    """Trains a group on a worker, one epoch per step. Tune reuses the actor, so it imports torch only once."""

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], data: Mapping[str, TrainingData], hardware: Hardware, shared: SharedFolders
    ) -> None:
        self._data, self._hardware, self._shared = data, hardware, shared
        self._job: TrainingGroup | None = None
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
        if not self.config["tasks"]:
            raise RuntimeError("This error is intended: Tune frees an idle actor's node only when the actor raises.")
        if minutes := self.config["timeout_minutes"]:
            # This timer logs where the epoch hangs and exits the process, even if the hanging code holds the GIL.
            faulthandler.dump_traceback_later(min(60 * minutes, _MAX_TIMER_SECONDS), exit=True, file=_STDERR)
        try:
            if self._job is None:
                print(f"This actor now trains {self.config['label']}.", file=sys.stderr)
                self._shared.check()
                self._job = TrainingGroup(self._data[self.config["run"]], self.config["tasks"], self.config["reported"])
            outcomes = self._job.step(self._hardware)
        except StoreError as error:
            return {"halt": error}
        finally:
            faulthandler.cancel_dump_traceback_later()
        for trace in (outcome.trace for outcome in outcomes.values() if outcome.trace):
            print(trace, file=sys.stderr)
        return {"outcomes": list(outcomes.items())}  # Tune would flatten a dictionary


class _NeverRestored:
    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles these objects for `Tuner.restore`, which rsic never calls."""
        return {}


class _Halt(_NeverRestored, tune.Stopper):
    """Stops the sweep on an `RsicError` and keeps the error, which Tune would wrap in a traceback."""

    error: Exception | None = None

    def __deepcopy__(self, _: object) -> "_Halt":
        return self

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.error is not None

    @contextmanager
    def on_error(self, kind: type[Exception] = RsicError) -> Iterator[None]:
        try:
            yield
        except kind as error:
            self.error = self.error or error


class _Searcher(_NeverRestored, Searcher):
    def __init__(
        self,
        sweeps: Sequence[Sweep],
        slots: Slots,
        train_light: Callable[[Sweep], None],
        monitor: "_Monitor",
        halt: _Halt,
    ) -> None:
        super().__init__()
        self._sweeps, self._slots, self._train_light = sweeps, slots, train_light
        self._monitor, self._halt = monitor, halt

    def suggest(self, trial_id: str) -> Any:
        with self._halt.on_error():
            for sweep in self._sweeps:
                if tasks := self._next_group(sweep):
                    self._monitor.groups += 1
                    minutes = sweep.plan.spec.epoch_timeout_minutes
                    return {
                        "tasks": tasks,
                        "reported": [sweep.schedule.records[task.key].epochs for task in tasks],
                        "run": sweep.folder.name,
                        "label": ", ".join(sweep.schedule.label(task.key) for task in tasks),
                        "timeout_minutes": minutes and minutes * len(tasks),
                    }
        # A running trial may still lose its node and have to start again.
        is_open = any(sweep.schedule.having(Status.RUNNING) or sweep.can_start() for sweep in self._sweeps)
        if not is_open or self._halt.error:
            return Searcher.FINISHED
        if self._monitor.should_release_idle_actor():
            return {"tasks": [], "run": self._sweeps[0].folder.name}
        return None

    def _next_group(self, sweep: Sweep) -> list[Task]:
        """A search samples late, to use more results. One pending trial keeps actors busy and triggers autoscaling."""
        self._train_light(sweep)
        while not (tasks := sweep.next_tasks(self._slots)) and self._monitor.has_room and sweep.sample():
            self._train_light(sweep)
        return tasks

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The scheduler has already reported this to the sweep."""

    def get_state(self) -> dict[str, Any]:
        return {}


class _Scheduler(_NeverRestored, FIFOScheduler):
    def __init__(self, sweeps: Mapping[str, Sweep], monitor: "_Monitor", halt: _Halt) -> None:
        super().__init__()
        self._sweeps, self._monitor, self._halt = sweeps, monitor, halt
        self._ended: set[TuneTrial] = set()
        """Tune may report an error of a group that has ended, and whose trials run in other groups by now."""

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        if trial not in self._ended:
            with self._halt.on_error():
                if "halt" in result:
                    raise result["halt"]
                if self._sweeps[trial.config["run"]].report(dict(result["outcomes"])) and not self._halt.error:
                    return self.CONTINUE
            self._end(trial)
        return self.STOP

    def on_trial_error(self, tune_controller: Any, trial: TuneTrial) -> None:
        if not trial.config["tasks"] or trial in self._ended:
            return
        self._end(trial)
        sweep, minutes = self._sweeps[trial.config["run"]], trial.config["timeout_minutes"]
        keys = [task.key for task in trial.config["tasks"] if sweep.schedule.status[task.key] is Status.RUNNING]
        with self._halt.on_error():
            if minutes and self._monitor.epoch_seconds(trial) >= 60 * minutes:
                sweep.time_out(keys, was_fused=len(trial.config["tasks"]) > 1)
            else:
                sweep.lose(keys)

    def _end(self, trial: TuneTrial) -> None:
        self._ended.add(trial)
        self._monitor.groups -= 1


class _Monitor(_NeverRestored, tune.Callback):
    """Watches the nodes, and times the running epochs and the idle actor."""

    def __init__(
        self, sweeps: Mapping[str, Sweep], nodes: Nodes, request: Request, halt: _Halt, check: Callable[[], object]
    ) -> None:
        self._nodes, self._request, self._sweeps, self._halt, self._check = nodes, request, sweeps, halt, check
        self._epoch_started: dict[TuneTrial, float] = {}
        self._idle_since: float | None = None
        self.groups = 0
        """Those that are running or pending."""

    def __deepcopy__(self, _: object) -> "_Monitor":
        return self

    @property
    def has_room(self) -> bool:
        return self.groups <= self._request.slots(self._nodes.running)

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
        if tasks := trial.config["tasks"]:
            self._epoch_started[trial], sweep = time.monotonic(), self._sweeps[trial.config["run"]]
            sweep.schedule.placed.update(task.key for task in tasks)
            sweep.progress.trials(sweep.schedule.rows)

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        self._epoch_started[trial] = time.monotonic()

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._idle_since = time.monotonic()

    def on_step_begin(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        with self._halt.on_error():
            self._nodes.poll(self._request)
        with self._halt.on_error(Exception):
            self._check()
