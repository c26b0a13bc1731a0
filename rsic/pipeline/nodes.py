"""The cluster's machines, which come and go."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rsic.errors import InputError, count
from rsic.pipeline.cluster import cause_of
from rsic.pipeline.resources import cluster_resources
from rsic.spec import Spec
from rsic.store import Folder, Store
from rsic.sweep.plan import Plan
from rsic.sweep.repeating import every

WATCH_SECONDS = 2
ANSWER_SECONDS = 180

T = TypeVar("T")


class Nodes(ExitStack):
    """Keeps `resources` current, and notes each node that joins or leaves."""

    def __init__(self, spec: Spec, note: Callable[[str], None]) -> None:
        super().__init__()
        self._spec, self._note = spec, note
        self._alive = alive_nodes()
        self.resources = cluster_resources(spec)
        self.enter_context(every(WATCH_SECONDS, self._look))

    def _look(self) -> None:
        try:
            before, self._alive = self._alive, alive_nodes()
        except Exception:  # the head is away, which Ray reports by itself
            return
        changed = before.keys() ^ self._alive.keys()
        for key in changed:
            node, verb = (before[key], "left") if key in before else (self._alive[key], "joined")
            self._note(f"the node {name_of(node)} {verb} the cluster, which has {count(len(self._alive), 'node')}.")
        if changed:
            try:
                self.resources = cluster_resources(self._spec)
            except InputError:
                self._note("no node can hold a trial now. The run waits for one to join.")


def alive_nodes() -> dict[str, dict[str, Any]]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def name_of(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})"


def on_nodes(nodes: list[str], function: Callable[..., T], *arguments: object) -> dict[str, T | Exception]:
    """What a function gives or raises on each node. It asks for no CPU, so a busy node answers too."""
    remote: Any = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(function)
    calls = {
        node: remote.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(*arguments)
        for node in nodes
    }
    deadline = time.monotonic() + ANSWER_SECONDS
    answers: dict[str, T | Exception] = {}
    for node, call in calls.items():
        try:
            answers[node] = ray.get(call, timeout=max(deadline - time.monotonic(), 0.1))
        except ray.exceptions.RayError as error:
            answers[node] = cause_of(error)
    return answers


def refuse_unshared_folders(plan: Plan) -> None:
    """A worker would otherwise write its epochs to a disk that the driver never sees."""
    here, nodes = ray.get_runtime_context().get_node_id(), alive_nodes()
    others = [key for key, node in nodes.items() if key != here and node["Resources"].get("CPU")]
    if not others:
        return
    files: dict[str, tuple[Store, str]] = {}
    with ExitStack() as stack:
        if isinstance(plan.store, Folder):
            files["Give --store s3://BUCKET/PREFIX"] = plan.store, stack.enter_context(plan.store.probe())
        if isinstance(plan.images.files, Folder) and plan.lacks_features():
            files["Put it in a bucket with `rsic upload`"] = plan.images.files, plan.images.names[0]
        answers = on_nodes(others, _unseen, files) if files else {}
    for node, cure in answers.items():
        if isinstance(cure, str):
            raise InputError(
                f"the node {name_of(nodes[node])} cannot see the folder {files[cure][0].address()}. "
                f"{cure}, or use a folder that every node shares."
            )


def _unseen(files: dict[str, tuple[Store, str]]) -> str | None:
    for cure, (store, name) in files.items():
        store.folders("")  # NFS shows a new file only once its folder is opened
        if not store.exists(name):
            return cure
    return None
