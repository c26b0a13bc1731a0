"""Running the checks on every node."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from rsic.errors import InputError, RsicError, describe
from rsic.pipeline.cluster import cause_of, has_cluster, ray_cluster, refuse_a_store_in_the_job
from rsic.spec import Spec
from rsic.spec_file import SpecLike, load_specs
from rsic.store import DEFAULT_STORE, StoreError, open_store
from rsic.sweep.feature_plan import request_backbones
from rsic.sweep.progress import Progress
from rsic.sweep.uploaded import with_uploaded_data
from rsic.upkeep.checks import Examination, Finding, examine
from rsic.upkeep.environment import versions


def doctor(
    spec: SpecLike | None = None,
    store: str | os.PathLike[str] = DEFAULT_STORE,
    overrides: Mapping[str, Any] | None = None,
    *,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Give `ok`, and for each of the `nodes` its `checks`. With no cluster, this machine is the one node."""
    if overrides and spec is None:
        raise InputError("--set changes a spec. Give one, as in rsic doctor jobs/ucm-tce.yaml.")
    progress = progress or Progress()
    refuse_a_store_in_the_job(opened := open_store(store))
    specs = [] if spec is None else list(load_specs(spec, overrides).values())
    requests = request_backbones(specs[0], specs[0].trials()) if specs else []
    with ExitStack() as stack:
        probe = None
        with suppress(RsicError):  # the checks say why
            specs = [with_uploaded_data(each, opened, progress.note) for each in specs]
        with suppress(StoreError):
            probe = stack.enter_context(opened.probe())
        asked = Examination(opened, specs, requests, versions(), probe)
        found = _on_the_cluster(asked, progress) if has_cluster() else {"this machine": examine(asked, None, True)}
    return {
        "ok": not any(finding.result == "failed" for findings in found.values() for finding in findings),
        "nodes": [{"node": node, "checks": list(map(asdict, findings))} for node, findings in found.items()],
    }


def _on_the_cluster(asked: Examination, progress: Progress) -> dict[str, list[Finding]]:
    with ray_cluster(None, verbose=False):
        import ray

        from rsic.pipeline.nodes import ANSWER_SECONDS, alive_nodes, call_on, name_of

        resources = [_resources(asked.specs[0], progress)] if asked.specs else []
        here, nodes = ray.get_runtime_context().get_node_id(), alive_nodes()
        gpus = {key: int(node["Resources"].get("GPU", 0)) for key, node in nodes.items()}
        # A driver's node that takes work is checked as a worker too: Ray's processes there have their own environment.
        workers = [key for key, node in nodes.items() if key != here or node["Resources"].get("CPU")]
        if not workers and not asked.specs:
            resources = [Finding("resources", "skipped", "no worker is up; give a SPEC, and doctor waits for one")]
        # These go first, since an autoscaler soon releases a worker that is idle.
        calls = {key: call_on(key, examine, asked, gpus[key], False, max_calls=1) for key in workers}
        found = {f"{name_of(nodes[here])}, the driver's": examine(asked, gpus[here], is_driver=True) + resources}
        deadline = time.monotonic() + ANSWER_SECONDS
        for key, call in calls.items():
            try:
                answer = ray.get(call, timeout=max(deadline - time.monotonic(), 0.1))
            except ray.exceptions.RayError as error:
                cure = "Install the driver's rsic and Python on it, put bash on its PATH, and see its raylet's log."
                answer = [Finding("versions", "failed", describe(cause_of(error)), cure)]
            found[name_of(nodes[key])] = answer
    return found


def _resources(spec: Spec, progress: Progress) -> Finding:
    """It waits for a worker that can hold a trial, so that there is one to check."""
    from rsic.pipeline.nodes import Nodes

    try:
        nodes = Nodes(spec, progress, checks_nodes=False)
        capacity = nodes.capacity()
        nodes.wait_for(capacity.least)
    except RsicError as error:
        return Finding("resources", "failed", *str(error).split("\n", 1))
    slots = capacity.least.slots(capacity.nodes)
    return Finding(
        "resources", "ok", f"trials at a time: {slots}{' or more' * capacity.may_grow}, each with {capacity.least}"
    )
