"""Running the checks on every node."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

from rsic.errors import InputError, RsicError, describe, log_note
from rsic.pipeline.cluster import ray_cluster, refuse_a_store_in_the_job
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
    refuse_a_store_in_the_job(opened := open_store(store))
    specs = [] if spec is None else list(load_specs(spec, overrides).values())
    requests = request_backbones(specs[0], specs[0].trials()) if specs else []
    with ExitStack() as stack:
        probe = None
        with suppress(RsicError):  # the checks say why
            specs = [with_uploaded_data(each, opened, progress.note if progress else log_note) for each in specs]
        with suppress(StoreError):
            probe = stack.enter_context(opened.probe())
        asked = Examination(opened, specs, requests, versions(), probe)
        found = _on_the_cluster(asked) if _has_cluster() else {"this machine": examine(asked, None, is_driver=True)}
    return {
        "ok": not any(finding.result == "failed" for findings in found.values() for finding in findings),
        "nodes": [{"node": node, "checks": list(map(asdict, findings))} for node, findings in found.items()],
    }


def _has_cluster() -> bool:
    ray = sys.modules.get("ray")
    return (os.environ.get("RAY_ADDRESS") or "local") != "local" or bool(ray and ray.is_initialized())


def _on_the_cluster(asked: Examination) -> dict[str, list[Finding]]:
    with ray_cluster(None, verbose=False):
        import ray

        from rsic.pipeline.nodes import alive_nodes, name_of, on_nodes
        from rsic.pipeline.resources import cluster_resources

        here, nodes = ray.get_runtime_context().get_node_id(), alive_nodes()
        gpus = {key: int(node["Resources"].get("GPU", 0)) for key, node in nodes.items()}
        found = {f"{name_of(nodes[here])}, the driver's": (own := examine(asked, gpus[here], is_driver=True))}
        try:
            if asked.specs:
                slots = cluster_resources(asked.specs[0]).parallel_trials
                own.append(Finding("resources", "ok", f"trials at a time: {slots}"))
        except InputError as error:
            own.append(Finding("resources", "failed", *str(error).rsplit(". ", 1)))
        # A driver's node that takes work is checked as a worker too: Ray's processes there have their own environment.
        workers = [key for key, node in nodes.items() if key != here or node["Resources"].get("CPU")]
        for key, answer in on_nodes(workers, _examine_a_worker, asked, gpus).items():
            cure = "Install the driver's rsic and Python on it, and see its raylet's log."
            if isinstance(answer, Exception):
                answer = [Finding("versions", "failed", describe(answer), cure)]
            found[name_of(nodes[key])] = answer
    return found


def _examine_a_worker(asked: Examination, gpus: dict[str, int]) -> list[Finding]:
    import ray

    return examine(asked, gpus[ray.get_runtime_context().get_node_id()], is_driver=False)
