"""The engine: jobs whose outputs are stored under keys, and the executor that runs them in this process.

A job knows nothing of Ray. `rsic.pipeline.executor` runs the same jobs on a cluster.
"""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from rsic.device import Hardware
from rsic.errors import explain
from rsic.progress import Progress
from rsic.store import StoreError

Arrays = dict[str, NDArray[Any]]


class Job(ABC):
    """Work that continues from what the store holds. So a rerun, a resumed run and a second sweep are one mechanism."""

    @property
    def is_light(self) -> bool:
        """A light job takes seconds and needs no torch, so the driver runs it and starts no worker."""
        return False

    @property
    def title(self) -> str:
        """Describes the next step."""
        return type(self).__name__

    @abstractmethod
    def missing(self) -> list[str]:
        """The keys of the outputs that are not stored yet."""


class SerialJob(Job):
    @abstractmethod
    def step(self, hardware: Hardware) -> Any:
        """Compute and store the next part, such as one epoch."""


class ShardedJob(Job):
    """A job over many images. Readers and workers can take its shards in any order, on any node."""

    @property
    @abstractmethod
    def images(self) -> int: ...

    @abstractmethod
    def shards(self) -> Sequence[Sized]:
        """The shards that are not stored yet. The length of each is its number of images."""

    def note(self, shards: Sequence[Any]) -> str | None:
        """What the user should know about these shards."""
        return None

    @abstractmethod
    def read(self, shard: Any) -> Arrays:
        """Load a shard's inputs. This needs no GPU."""

    @abstractmethod
    def worker(self, hardware: Hardware) -> Callable[[Any, Arrays], float]:
        """Load the models. The result computes and stores one shard, and returns the seconds spent in the models."""

    @abstractmethod
    def finish(self) -> None:
        """Store the outputs' index, once every shard is stored."""


class Outcome(NamedTuple):
    """The result or the error of one step, in a form that a worker can send to the driver."""

    result: Any = None
    processor: str = ""
    error: str | None = None
    trace: str = ""
    note: str = ""


def attempt(job: SerialJob, hardware: Hardware) -> Outcome:
    """One step whose failure ends only this job. A failing store would fail every job, so that error is raised."""
    try:
        return Outcome(job.step(hardware), hardware.processor)
    except StoreError:
        raise
    except Exception as error:
        return Outcome(error=explain(error), trace=traceback.format_exc().rstrip())


Attempt = Callable[[SerialJob, Hardware], Outcome]


class Group(Protocol):
    """Training jobs that take their steps together."""

    def step(self, hardware: Hardware, run: Attempt) -> dict[str, Outcome]: ...


@dataclass(frozen=True)
class Slots:
    """How many groups of trials can train at once, each with its own core or its own GPU."""

    count: int = 1
    has_gpus: bool = False


class Trials(Protocol):
    """Training jobs, whose order and end depend on each other's results. `rsic.sweep.stages.Sweep` decides these."""

    def extract(self, executor: "Executor") -> None:
        """Run the jobs that the trials depend on."""

    def training(self, share: float = 1.0) -> AbstractContextManager[None]:
        """Adds this share of the time to that of its trials."""

    def has_trials(self) -> bool: ...

    def start_next(self, slots: Slots, only_light: bool = False) -> Group | None: ...

    def sample(self) -> bool:
        """Add the trials of a search's next configuration, if its budget allows."""

    def report(self, outcomes: Mapping[str, Outcome]) -> bool:
        """Returns whether the group continues."""

    def announce(self, at_once: int, cores: int, slots: Slots) -> None: ...


@dataclass
class Work:
    """What a benchmark needs besides the epochs' seconds."""

    extracted_images: int = 0
    extraction_seconds: float = 0.0
    """In the backbones, summed over the workers. Waiting for a worker is left out."""
    hardware: list[str] = field(default_factory=list)
    """The processors that extracted and trained."""

    def ran_on(self, processor: str) -> None:
        self.hardware = sorted({*self.hardware, processor})


class Executor:
    def __init__(
        self,
        progress: Progress,
        hardware: Hardware | None = None,
        trial_hardware: Hardware | None = None,
        raises: bool = False,
    ) -> None:
        """With `raises`, a trial's exception reaches the caller, who may be in a debugger."""
        self.progress, self._raises = progress, raises
        self._hardware = hardware or Hardware()
        self._trial_hardware = trial_hardware or self._hardware

    def run(self, job: Job, work: Work | None = None, progress: Progress | None = None) -> None:
        """Finish a job that later ones depend on."""
        progress = progress or self.progress
        if isinstance(job, ShardedJob) and job.missing():
            self._run_shards(job, Work() if job.is_light or not work else work, progress)
            job.finish()
        while isinstance(job, SerialJob) and job.missing():
            progress.stage(job.title)
            self._run_step(job)

    def side_by_side(self, calls: Sequence[Callable[[], None]]) -> None:
        """Calls that do not depend on each other. A cluster makes them at the same time."""
        for call in calls:
            call()

    def run_each(
        self, jobs: Mapping[str, SerialJob], label: Callable[[str], str] = str
    ) -> Iterator[tuple[str, Outcome]]:
        return ((key, self._attempt(job, self._trial_hardware)) for key, job in jobs.items())

    def extract_and_train(self, sweeps: Sequence[Any]) -> None:
        for sweep in sweeps:
            sweep.extract(self)
            self.train(sweep)

    def train(self, trials: Trials) -> None:
        if trials.has_trials():
            with trials.training():
                trials.announce(1, 1, self._slots)
                self.train_here(trials)
                while trials.sample():
                    self.train_here(trials)

    def train_here(self, trials: Trials, only_light: bool = False) -> None:
        while group := trials.start_next(self._slots, only_light):
            while trials.report(group.step(self._trial_hardware, self._attempt)):
                pass

    @property
    def _slots(self) -> Slots:
        return Slots(has_gpus=self._trial_hardware.device.startswith("cuda"))

    def _attempt(self, job: SerialJob, hardware: Hardware) -> Outcome:
        hardware = Hardware("cpu") if job.is_light else hardware
        return Outcome(job.step(hardware), hardware.processor) if self._raises else attempt(job, hardware)

    def _run_step(self, job: SerialJob) -> None:
        job.step(self._hardware)

    def _run_shards(self, job: ShardedJob, work: Work, progress: Progress) -> None:
        shards = job.shards()
        done = job.images - sum(map(len, shards))
        if note := job.note(shards):
            progress.note(note)
        progress.counted(job.title, "images", done, job.images)
        for images, seconds, processor in self._map(job, shards, progress) if shards else ():
            done += images
            work.extracted_images += images
            work.extraction_seconds += seconds
            work.ran_on(processor)
            progress.counted(job.title, "images", done, job.images)

    def _map(self, job: ShardedJob, shards: Sequence[Sized], progress: Progress) -> Iterator[tuple[int, float, str]]:
        """For each finished shard: its images, its seconds and its processor."""
        hardware = Hardware("cpu") if job.is_light else self._hardware
        worker, processor = job.worker(hardware), hardware.processor
        return ((len(shard), worker(shard, job.read(shard)), processor) for shard in shards)
