"""The folders that every node must see. Otherwise a worker would write its epochs to a disk that only it has."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rsic.errors import InputError, RsicError, count, describe
from rsic.pipeline.cluster import cause_of
from rsic.pipeline.resources import (
    WORKERS_VARIABLE,
    Capacity,
    Node,
    Request,
    Terms,
    declared_workers,
    refuse_what_never_fits,
    trial_request,
    when_grown,
)
from rsic.progress import Progress
from rsic.spec.schema import Spec
from rsic.store import Folder, Store, StoreError
from rsic.sweep.plan import Plan

POLL_SECONDS = 1
ANSWER_SECONDS = 180
SLOW_START_SECONDS = 45

T = TypeVar("T")


class _Unshared(StoreError, InputError):
    """Like any fault of the store, it ends the run and not just one trial."""


@dataclass(frozen=True)
class SharedFolders:
    files: tuple[tuple[Store, str, str], ...] = ()
    """Each folder, a file that the driver sees in it, and the cure if a node does not."""

    def check(self) -> None:
        """On a worker. Ray may give work to a node as soon as it joins, so each stage's own code calls this first."""
        for store, name, cure in self.files:
            store.folders("")  # NFS shows a new file only once its folder is opened
            if not store.exists(name):
                node = node_name(ray.util.get_node_ip_address(), ray.get_runtime_context().get_node_id())
                raise _Unshared(
                    f"the node {node} cannot see the folder {store.address()}. "
                    f"{cure}, or use a folder that every node shares."
                )


@contextmanager
def shared_folders(plan: Plan) -> Iterator[SharedFolders]:
    files = []
    with ExitStack() as stack:
        if isinstance(plan.store, Folder):
            files.append((plan.store, stack.enter_context(plan.store.probe()), "Give --store s3://BUCKET/PREFIX"))
        if isinstance(plan.images.files, Folder) and plan.lacks_features():
            files.append((plan.images.files, plan.images.names[0], "Put it in a bucket with `rsic upload`"))
        yield SharedFolders(tuple(files))


def node_name(address: str, node_id: str) -> str:
    return f"{address} ({node_id[-6:]})"


class Nodes:
    def __init__(
        self,
        spec: Spec,
        progress: Progress,
        shared: SharedFolders | None = None,
        *,
        checks_nodes: bool = True,
        terms: Terms | None = None,
    ) -> None:
        self._spec, self._progress, self.shared = spec, progress, shared or SharedFolders()
        self._checks_nodes, self._terms = checks_nodes, terms or Terms()
        self._alive, self._own = alive_nodes(), ray.get_runtime_context().get_node_id()
        self.is_one_machine = len(self._alive) == 1 and bool(self.present[0].cpus) and _was_started_here()
        self._declared = [] if self.is_one_machine else declared_workers()
        self._seen = self.present
        """The last nodes that could work. The autoscaler may release them between two stages, and add their like."""
        self._taken = math.ceil(_taken_cores() / max(sum(node.cpus > 0 for node in self.present), 1))
        self._checks: dict[str, tuple[ray.ObjectRef, float]] = {}
        """For each node that has not answered yet: the call, and when the node joined."""
        self._polled = -math.inf
        self._polled_for: Request | None = None
        self._lacking_since: float | None = None
        self._waiting: str | None = None
        for key, node in self._alive.items():
            self._check(key, node, time.monotonic())

    @property
    def present(self) -> list[Node]:
        return [
            Node(int(n["Resources"].get("CPU", 0)), int(n["Resources"].get("GPU", 0))) for n in self._alive.values()
        ]

    @cached_property
    def least(self) -> Request:
        """What a trial asks for at least. It stays the same for the whole run."""
        if self._declared is None and self._spec.gpus_per_trial is None:
            self.wait_for(trial_request(self._spec, []))  # the first worker shows whether there are GPUs
        return trial_request(self._spec, when_grown(self.present, self._declared or []))

    def capacity(self) -> Capacity:
        """Refuses a trial that no node can ever hold. Where the cluster declares nothing, it waits for one that can."""
        if self._declared is not None:
            refuse_what_never_fits(self.least, nodes := when_grown(self._seen, self._declared), self._terms)
        elif not self.least.slots(nodes := self._seen):
            self.wait_for(self.least)
            nodes = self.present
        return Capacity(self.least, self.least.fitting(nodes), self._declared is None, self._taken)

    def wait_for(self, request: Request) -> None:
        """A pending task asks the autoscaler for a node. Unlike `request_resources`, it ends if this process does."""
        if request.slots(self.present):
            return
        demand = ray.remote(num_cpus=request.cpus, num_gpus=request.gpus)(_nothing).remote()
        try:
            while not request.slots(self.present):
                time.sleep(POLL_SECONDS / 4)
                self.poll(request)
        finally:
            ray.cancel(demand)

    def wait_for_checks(self) -> None:
        """Those of the nodes that are there, except the driver's own."""
        self._wait_for_checks(self._checks.keys() - {self._own})

    def wait_for_own_check(self) -> None:
        self._wait_for_checks({self._own})

    def get(self, call: "ray.ObjectRef[T]", request: Request) -> T:
        while not ray.wait([call], timeout=POLL_SECONDS)[0]:
            self.poll(request)
        self._announce(None)
        return ray.get(call)

    def poll(self, request: Request | None) -> None:
        """Note and check the nodes that have joined. Fail if none has been able to hold `request` for too long."""
        if (now := time.monotonic()) - self._polled < POLL_SECONDS and request == self._polled_for:
            return
        self._polled, self._polled_for = now, request
        self._look(now)
        slow = self._collect_checks(now)
        if request is None or request.slots(self.present):
            self._lacking_since = None
            self._announce(slow and f"Waiting for Ray to start a worker process on the node {slow}")
            return
        self._lacking_since, minutes = self._lacking_since or now, self._spec.node_timeout_minutes
        if now - self._lacking_since > 60 * minutes:
            raise RsicError(self._no_node(request))
        self._announce(f"Waiting for a node with {request}, for up to {_minutes(minutes)}")

    def _wait_for_checks(self, keys: set[str]) -> None:
        while calls := [self._checks[key][0] for key in keys & self._checks.keys()]:
            ray.wait(calls, num_returns=len(calls), timeout=POLL_SECONDS)
            self._polled = -math.inf
            self.poll(None)

    def _look(self, now: float) -> None:
        try:
            before, self._alive = self._alive, alive_nodes()
        except ray.exceptions.RayError:  # the head is away, which Ray reports by itself
            return
        for key in sorted(before.keys() ^ self._alive.keys()):
            node, verb = (before[key], "left") if key in before else (self._alive[key], "joined")
            total = count(len(self._alive), "node")
            self._progress.note(f"the node {name_of(node)} {verb} the cluster, which has {total}.")
            self._check(key, node, now)
        if trial_request(self._spec, self._seen).slots(self.present):
            self._seen = self.present

    def _check(self, key: str, node: dict[str, Any], since: float) -> None:
        self._checks.pop(key, None)
        if self._checks_nodes and key in self._alive and (node["Resources"].get("CPU") or key == self._own):
            self._checks[key] = call_on(key, SharedFolders.check, self.shared), since

    def _collect_checks(self, now: float) -> str | None:
        """Gives the name of a node that is slow to answer."""
        slow, limit = None, 60 * self._spec.node_timeout_minutes
        limit = min(limit, ANSWER_SECONDS) if self.is_one_machine else limit
        for key, (call, since) in list(self._checks.items()):
            name = name_of(self._alive[key])
            try:
                ray.get(call, timeout=0)
                del self._checks[key]
                continue
            except ray.exceptions.GetTimeoutError:
                pass
            except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
                if isinstance(cause := cause_of(error), RsicError):
                    raise cause from None
                raise RsicError(
                    f"the node {name} cannot run rsic: {describe(cause)}\n`rsic doctor` checks each node."
                ) from error
            except ray.exceptions.RayError:  # the node may be leaving
                self._check(key, self._alive[key], since)
            if now - since > max(limit, SLOW_START_SECONDS):
                raise RsicError(
                    f"Ray has not started a worker process on the node {name} in {now - since:.0f} s. It needs bash on "
                    "its PATH, and the driver's Python and rsic. Ray's log raylet.err on that node has the cause."
                )
            slow = name if now - since > SLOW_START_SECONDS else slow
        return slow

    def _announce(self, waiting: str | None) -> None:
        if waiting != self._waiting:
            self._waiting = waiting
            self._progress.waiting(waiting)

    def _no_node(self, request: Request) -> str:
        largest = max(self.present, key=lambda node: (node.gpus, node.cpus))
        declared = f", and that {WORKERS_VARIABLE} describes them rightly" * bool(self._declared)
        present = f"The largest that is up has {largest}" if largest.cpus else "No worker is up"
        return (
            f"no node with {request} came within {_minutes(self._spec.node_timeout_minutes)}. {present}.\n"
            f"Check that the autoscaler can start such workers (`ray status` shows its failures){declared}. "
            f"Or {self._terms.smaller}, or {self._terms.longer}."
        )


def alive_nodes() -> dict[str, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def name_of(node: dict[str, Any]) -> str:
    return node_name(node["NodeManagerAddress"], node["NodeID"])


def call_on(node: str, function: Callable[..., T], *arguments: object, **options: Any) -> "ray.ObjectRef[T]":
    """It asks for no CPU, so a busy node answers too."""
    placed = NodeAffinitySchedulingStrategy(node, soft=False)
    options |= {"num_cpus": 0, "max_retries": 0, "scheduling_strategy": placed}
    return ray.remote(**options)(_call).remote(function, *arguments)


def ask_every_node(question: Callable[[int, bool], T]) -> tuple[str, T, dict[str, T | Exception]]:
    """Call `question(gpus, is_driver)` everywhere. Returns the driver's name and answer, and each worker's answer."""
    here, nodes = ray.get_runtime_context().get_node_id(), alive_nodes()
    gpus = {key: int(node["Resources"].get("GPU", 0)) for key, node in nodes.items()}
    # A driver's node that takes work is asked as a worker too: Ray's processes there have their own environment.
    workers = [key for key, node in nodes.items() if key != here or node["Resources"].get("CPU")]
    # These go first, since an autoscaler soon releases a worker that is idle.
    calls = {key: call_on(key, question, gpus[key], False, max_calls=1) for key in workers}
    own, deadline = question(gpus[here], True), time.monotonic() + ANSWER_SECONDS
    answers: dict[str, T | Exception] = {}
    for key, call in calls.items():
        try:
            answers[name_of(nodes[key])] = ray.get(call, timeout=max(deadline - time.monotonic(), 0.1))
        except ray.exceptions.RayError as error:
            answers[name_of(nodes[key])] = cause_of(error)
    return name_of(nodes[here]), own, answers


def _call(function: Callable[..., T], *arguments: object) -> T:
    return function(*arguments)


def _nothing() -> None:
    pass


def _minutes(minutes: float) -> str:
    return f"{minutes:g} minute{'s' * (minutes != 1)}"


def _taken_cores() -> float:
    return ray.cluster_resources().get("CPU", 0) - ray.available_resources().get("CPU", 0)


def _was_started_here() -> bool:
    """By rsic, or by its caller's `ray.init()`. No autoscaler adds to such a Ray."""
    names = (process.info for process in psutil.process_iter(["ppid", "name"]))
    return {"ppid": os.getpid(), "name": "raylet"} in names
