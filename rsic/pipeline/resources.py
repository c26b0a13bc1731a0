"""The CPUs and GPUs that each stage requests, on a cluster that may autoscale."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rsic.device import MOST_TRIAL_CORES, Hardware
from rsic.errors import InputError, count
from rsic.jobs import Slots
from rsic.spec.schema import Spec
from rsic.store import StoreError

WORKERS_VARIABLE = "RSIC_WORKERS"
GPU_SHARE = 0.25
# Each extraction actor loads its own torch and backbones. Beyond this number, the actors get more threads instead.
MAX_CPU_EXTRACTORS_PER_NODE = 4
MAX_NODES = 1_000
# Without RSIC_WORKERS, rsic requests up to this many nodes. A cluster that cannot autoscale ignores the request.
MAX_UNDECLARED_NODES = 64


class FolderNotShared(StoreError, InputError):
    """Like every store error, this stops the run and not only one trial."""


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int

    def __str__(self) -> str:
        return f"{count(self.cpus, 'CPU')} and {count(self.gpus, 'GPU')}"


@dataclass(frozen=True)
class Request:
    cpus: int
    gpus: float

    def __str__(self) -> str:
        return count(self.cpus, "CPU") + f" and {self.gpus:g} GPU" * bool(self.gpus)

    @property
    def hardware(self) -> Hardware:
        return Hardware.granted(self.cpus, self.gpus > 0)

    def slots(self, nodes: Sequence[Node]) -> int:
        return sum(min(n.cpus // self.cpus, int(n.gpus / self.gpus) if self.gpus else n.cpus) for n in nodes)

    def fitting(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if self.slots([node])]


def trial_request(spec: Spec, nodes: Sequence[Node]) -> Request:
    """A trial's minimum request. By default it includes a fraction of a GPU, if any of these nodes has a GPU."""
    share = 1.0 if spec.has_large_model else GPU_SHARE
    gpus = share * any(node.gpus for node in nodes) if spec.gpus_per_trial is None else spec.gpus_per_trial
    return Request(spec.cpus_per_trial or 1, gpus)


def declared_workers() -> list[Node] | None:
    """All worker nodes that RSIC_WORKERS declares, or None if it is not set. Ray has no public API for this."""
    if not (text := os.environ.get(WORKERS_VARIABLE, "").strip()):
        return None
    try:
        kinds = [] if text.lower() == "none" else filter(str.strip, text.lower().split(";"))
        return [node for kind in kinds for node in _workers_of(kind)]
    except ValueError:
        raise InputError(
            f'{WORKERS_VARIABLE} is "{text[:200]}". Write each worker type as cpus=8,gpus=1,max=4, with ; between '
            f"the types. max can be up to {MAX_NODES:,}. For a cluster that does not autoscale, write none."
        ) from None


def _workers_of(kind: str) -> list[Node]:
    pairs = [part.split("=") for part in kind.split(",")]
    given = {name.strip(): int(value) for name, value in pairs}
    has_valid_keys = len(given) == len(pairs) and given.keys() - {"gpus"} == {"cpus", "max"}
    if not (has_valid_keys and given["cpus"] > 0 and min(given.values()) >= 0 and given["max"] <= MAX_NODES):
        raise ValueError(kind)
    return [Node(given["cpus"], given.get("gpus", 0))] * given["max"]


def at_full_size(running: Sequence[Node], declared: Sequence[Node]) -> list[Node]:
    """The nodes after autoscaling. A worker node that is both running and declared counts once."""
    return list((Counter(running) | Counter(declared)).elements())


class Wording(NamedTuple):
    """The phrases for a command's work and options in the messages about nodes."""

    work: str = "a trial"
    smaller: str = "lower cpus_per_trial or gpus_per_trial"
    longer: str = "raise node_timeout_minutes"


def check_request_fits(request: Request, nodes: Sequence[Node], wording: Wording) -> None:
    """Ray would wait forever for a request that fits on no node."""
    if not request.slots(nodes):
        largest = max(nodes, key=lambda node: (node.gpus, node.cpus))
        advice = wording.smaller.capitalize() if largest.cpus else f"Add worker nodes, or correct {WORKERS_VARIABLE}"
        raise InputError(f"{wording.work} needs {request}, but the cluster's largest node has {largest}.\n{advice}.")


@dataclass(frozen=True)
class Pool:
    """Actors that each hold a backbone, and the tasks that read images for them."""

    actors: int
    request: Request
    """The request of each actor."""
    readers: int


@dataclass(frozen=True)
class Capacity:
    min_request: Request
    """The minimum request of a trial."""
    nodes: list[Node]
    """The running and declared nodes on which a trial fits."""
    may_grow: bool
    """Whether an autoscaler may add more nodes than these."""
    busy_cpus: int = 0
    """The cores of each node that other jobs use. A request that includes them might wait forever."""

    def trial(self, trials: int) -> Request:
        """The request of each of this many trials. Trials on CPUs share the cores that would otherwise be idle."""
        if self.min_request.gpus:
            return self.min_request
        return Request(min(self._cores_each(trials), MOST_TRIAL_CORES), 0)

    def most_at_once(self, request: Request) -> int:
        return request.slots(self._possible_nodes)

    def pool(self, items: int) -> Pool:
        """Actors that fit on no running node stay pending, which makes an autoscaler add nodes."""
        nodes = self._possible_nodes
        if self.min_request.gpus:
            return Pool(min(items, sum(n.gpus for n in nodes)), Request(1, 1), sum(n.cpus for n in nodes))
        known, most = (sum(min(n.cpus, MAX_CPU_EXTRACTORS_PER_NODE) for n in each) for each in (self.nodes, nodes))
        # On CPUs, reading is about a tenth of the work. From S3 it mostly waits, so each node has a reader.
        readers = max(sum(node.cpus for node in nodes) // 4, len(nodes))
        return Pool(min(items, most), Request(self._cores_each(min(items, known)), 0), readers)

    def one_process(self, has_gpu: bool = True) -> Request:
        return Request(self._cores_each(1), int(has_gpu and self.min_request.gpus > 0))

    @property
    def has_room_for_two_stages(self) -> bool:
        """On one node with at most one GPU, every stage uses all of it, so stages would only hinder each other."""
        return len(self._possible_nodes) > 1 or bool(self.min_request.gpus and self.nodes[0].gpus > 1)

    @property
    def slots(self) -> Slots:
        """On CPUs, a node that may join is counted, because more cores gain more than fusion does."""
        if self.min_request.gpus:
            return Slots(sum(node.gpus for node in self.nodes), has_gpus=True)
        return Slots(self.most_at_once(self.min_request))

    @property
    def _possible_nodes(self) -> list[Node]:
        return self.nodes + self.nodes[:1] * self.may_grow * (MAX_UNDECLARED_NODES - len(self.nodes))

    def _cores_each(self, processes: int) -> int:
        """The largest number of cores that fits on every node and lets all these processes run at once."""
        free = [replace(node, cpus=max(node.cpus - self.busy_cpus, 1)) for node in self.nodes]
        sizes = range(min(node.cpus for node in free), 1, -1)
        return next((cores for cores in sizes if Request(cores, 0).slots(free) >= processes), 1)
