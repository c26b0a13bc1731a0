"""How the stages share the cores and GPUs of a cluster that may still grow."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rsic.device import MOST_TRIAL_CORES
from rsic.errors import InputError, count
from rsic.spec.schema import Spec

WORKERS_VARIABLE = "RSIC_WORKERS"
GPU_SHARE = 0.25
# Each one holds its own torch and backbones, so past this many they get more threads instead.
MOST_CPU_EXTRACTORS_PER_NODE = 4
MOST_NODES = 1_000
# A cluster that declares nothing is asked for up to this many nodes. One that cannot grow ignores the request.
MOST_UNDECLARED_NODES = 64


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int

    def __str__(self) -> str:
        return f"{count(self.cpus, 'CPU')} and {count(self.gpus, 'GPU')}"


@dataclass(frozen=True)
class Request:
    """What one process asks of a node."""

    cpus: int
    gpus: float

    def __str__(self) -> str:
        return count(self.cpus, "CPU") + f" and {self.gpus:g} GPU" * bool(self.gpus)

    def slots(self, nodes: Sequence[Node]) -> int:
        """How many such processes these nodes hold."""
        return sum(min(n.cpus // self.cpus, int(n.gpus / self.gpus) if self.gpus else n.cpus) for n in nodes)

    def fitting(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if self.slots([node])]


def trial_request(spec: Spec, nodes: Sequence[Node]) -> Request:
    """The least that a trial asks for. By default it takes a share of a GPU, if any of these nodes has one."""
    gpus = GPU_SHARE * any(node.gpus for node in nodes) if spec.gpus_per_trial is None else spec.gpus_per_trial
    return Request(spec.cpus_per_trial or 1, gpus)


def declared_workers() -> list[Node] | None:
    """Every worker that the cluster may have, or None if it does not say. Ray has no public way to ask."""
    if not (text := os.environ.get(WORKERS_VARIABLE, "").strip()):
        return None
    try:
        kinds = [] if text.lower() == "none" else filter(str.strip, text.lower().split(";"))
        return [node for kind in kinds for node in _workers_of(kind)]
    except ValueError:
        raise InputError(
            f'{WORKERS_VARIABLE} is "{text[:200]}". Write each kind of worker as cpus=8,gpus=1,max=4, with ; between '
            f"the kinds and a max of {MOST_NODES:,} or less. For a cluster that never grows, write none."
        ) from None


def _workers_of(kind: str) -> list[Node]:
    pairs = [part.split("=") for part in kind.split(",")]
    given = {name.strip(): int(value) for name, value in pairs}
    has_its_names = len(given) == len(pairs) and given.keys() - {"gpus"} == {"cpus", "max"}
    if not (has_its_names and given["cpus"] > 0 and min(given.values()) >= 0 and given["max"] <= MOST_NODES):
        raise ValueError(kind)
    return [Node(given["cpus"], given.get("gpus", 0))] * given["max"]


def when_grown(present: Sequence[Node], declared: Sequence[Node]) -> list[Node]:
    """A worker that is both present and declared counts once."""
    return list((Counter(present) | Counter(declared)).elements())


class Terms(NamedTuple):
    """How the messages about nodes speak of a command's work and options."""

    work: str = "a trial"
    smaller: str = "lower cpus_per_trial or gpus_per_trial"
    longer: str = "raise node_timeout_minutes"


def refuse_what_never_fits(request: Request, nodes: Sequence[Node], terms: Terms) -> None:
    """Ray would wait for ever."""
    if not request.slots(nodes):
        largest = max(nodes, key=lambda node: (node.gpus, node.cpus))
        cure = terms.smaller.capitalize() if largest.cpus else f"Add workers, or correct {WORKERS_VARIABLE}"
        raise InputError(f"{terms.work} asks for {request}, and the cluster's largest node has {largest}.\n{cure}.")


@dataclass(frozen=True)
class Pool:
    """Actors that each hold a backbone, and the tasks that read images for them."""

    actors: int
    each: Request
    readers: int


@dataclass(frozen=True)
class Capacity:
    least: Request
    """Of a trial."""
    nodes: list[Node]
    """Those that can hold a trial, once the cluster has grown as it declares."""
    may_grow: bool
    """Beyond these nodes, for all that is known."""
    taken: int = 0
    """Cores of each node that other work holds. Asking for them too might mean waiting for ever."""

    def trial(self, trials: int) -> Request:
        """For each of this many trials on CPUs, with its share of the cores that would stand idle."""
        return self.least if self.least.gpus else Request(min(self._cores_each(trials), MOST_TRIAL_CORES), 0)

    def most_at_once(self, request: Request) -> int:
        return request.slots(self._hoped_for)

    def pool(self, items: int) -> Pool:
        """Actors that find no node stay pending, which makes an autoscaler add one."""
        nodes = self._hoped_for
        if self.least.gpus:
            return Pool(min(items, sum(n.gpus for n in nodes)), Request(1, 1), sum(n.cpus for n in nodes))
        known, most = (sum(min(n.cpus, MOST_CPU_EXTRACTORS_PER_NODE) for n in each) for each in (self.nodes, nodes))
        # On CPUs, reading is about a tenth of the work. From S3 it mostly waits, so each node has a reader.
        readers = max(sum(node.cpus for node in nodes) // 4, len(nodes))
        return Pool(min(items, most), Request(self._cores_each(min(items, known)), 0), readers)

    def one_process(self) -> Request:
        """For a stage that cannot be divided."""
        return Request(self._cores_each(1), int(self.least.gpus > 0))

    @property
    def _hoped_for(self) -> list[Node]:
        return self.nodes + self.nodes[:1] * self.may_grow * (MOST_UNDECLARED_NODES - len(self.nodes))

    def _cores_each(self, processes: int) -> int:
        """The most that lets them all run at once, and fits on every node."""
        free = [replace(node, cpus=max(node.cpus - self.taken, 1)) for node in self.nodes]
        sizes = range(min(node.cpus for node in free), 1, -1)
        return next((cores for cores in sizes if Request(cores, 0).slots(free) >= processes), 1)
