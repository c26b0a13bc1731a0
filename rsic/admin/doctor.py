"""`rsic doctor`: the checks of each node. Each failure comes with its cure."""

import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from rsic.data.loading import load_dataset
from rsic.errors import InputError, RsicError, count, describe
from rsic.metrics.java import JavaError, java_release
from rsic.pipeline.cluster import has_cluster, ray_cluster, refuse_a_store_in_the_job
from rsic.progress import Progress
from rsic.spec.loading import SpecLike, load_specs
from rsic.spec.registry import BOTTOM_UP
from rsic.spec.schema import Spec
from rsic.store import DEFAULT_STORE, Store, StoreError, open_store
from rsic.sweep.features import request_backbones
from rsic.sweep.plan import with_uploaded_data
from rsic.vision.backbones import BackboneRequest
from rsic.vision.features import read_pixels
from rsic.vision.rendering import Rendering

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("ray", "torch", "torchvision", "timm", "numpy", "PIL", "faiss")
_installed = cache(packages_distributions)  # it reads the list of files of every package

_REACH = "Give this node the same AWS credentials as the others, or mount the same folder there."


def versions() -> dict[str, str]:
    """`source` tells two checkouts of one release apart."""
    digest = hashlib.sha256()
    for file in sorted(_PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    installed = _installed()
    libraries = {name: version(name) for module in _LIBRARIES for name in installed.get(module, [])}
    return {
        "python": platform.python_version(),
        "rsic": version("rsic"),
        "source": digest.hexdigest()[:12],
        **libraries,
    }


def commit() -> str | None:
    """Of rsic's own checkout, or else of the working directory. An image or a job has no `.git`, so it is told."""
    if given := os.environ.get("RSIC_COMMIT"):
        return given
    folder = _PACKAGE.parent if (_PACKAGE.parent / ".git").exists() else None
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout.strip()
    return None


@dataclass(frozen=True)
class Finding:
    check: str
    result: str
    """`ok`, `failed` or `skipped`."""
    detail: str
    cure: str | None = None


@dataclass(frozen=True)
class Examination:
    """All that a node needs to check itself."""

    store: Store
    specs: list[Spec]
    """One for each dataset. They differ in nothing else."""
    backbones: list[BackboneRequest]
    versions: dict[str, str]
    """The driver's."""
    probe: str | None
    """A file that the driver has written to the store."""


class _Failed(Exception):
    """With what is wrong, and its cure."""


class _Skipped(Exception):
    """With the reason."""


@dataclass(frozen=True)
class _Node:
    asked: Examination
    gpus: int | None
    """As Ray counts them, or None where there is no cluster."""
    is_driver: bool


def examine(asked: Examination, gpus: int | None, is_driver: bool) -> list[Finding]:
    node = _Node(asked, gpus, is_driver)
    checks = {
        "versions": _versions,
        "GPU": _gpu,
        "weights": _weights,
        "Java": _java,
        "dataset": _dataset,
        "store": _store,
    }
    return [_finding(name, check, node) for name, check in checks.items()]


def _finding(name: str, check: Callable[[_Node], str], node: _Node) -> Finding:
    try:
        return Finding(name, "ok", check(node))
    except _Skipped as reason:
        return Finding(name, "skipped", str(reason))
    except _Failed as failure:
        return Finding(name, "failed", *failure.args)
    except RsicError as error:
        return Finding(name, "failed", str(error), _REACH)
    except Exception as error:
        return Finding(name, "failed", describe(error), "Install rsic on this node again, with its dependencies.")


def _versions(node: _Node) -> str:
    here, driver = versions(), node.asked.versions
    # A CPU head and a GPU worker rightly have different builds of one release.
    if differing := [
        f"{name} is {here.get(name, 'absent')}, and {theirs} on the driver"
        for name, theirs in driver.items()
        if here.get(name, "").partition("+")[0] != theirs.partition("+")[0] and not name.startswith("faiss")
    ]:
        raise _Failed("; ".join(differing), "Give every node one image, or install the same rsic with constraints.txt.")
    if not any(name.startswith("faiss") for name in here):
        raise _Failed("faiss is absent, and retrieval needs it", 'Run pip install "rsic[cpu]", or "rsic[gpu]".')
    return ", ".join(f"{name} {here[name]}" for name in ("python", "rsic", "ray", "torch"))


def _gpu(node: _Node) -> str:
    import torch

    from rsic.device import choose_device, full_gpu_reported, gpu_fault, processor_name

    seen = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = (seen or int(bool(shutil.which("nvidia-smi")))) if node.gpus is None else node.gpus
    if not gpus:
        return "none that Ray may use" if seen else "none"
    from rsic.admin.gpu_check import quick_differences

    other_build = "Install another build of PyTorch or another driver, and test the GPU itself."
    for index in range(gpus):
        if fault := gpu_fault(index):
            counted = f"Ray counts {count(node.gpus, 'GPU')}" if node.gpus else "NVIDIA's tools are installed"
            cause, cure = fault
            raise _Failed(f"{counted}, and cuda:{index} cannot be used: {cause}", f"{cure} Or set gpus_per_trial: 0.")
        try:
            with full_gpu_reported():
                differing = quick_differences(device := choose_device(f"cuda:{index}"))
        except RsicError as error:
            cause, _, cure = str(error).partition(".\n")
            raise _Failed(f"on cuda:{index}, {cause}", cure) from error
        except RuntimeError as error:
            raise _Failed(f"training fails on cuda:{index}: {describe(error)}", other_build) from error
        if differing:
            raise _Failed(f"cuda:{index} disagrees with the CPU: {'; '.join(differing)}", other_build)
    return f"{gpus} x {processor_name(device)}; training agrees with the CPU"


def _weights(node: _Node) -> str:
    if not node.asked.specs:
        raise _Skipped("give a SPEC")
    store, said = node.asked.store, []
    for request in node.asked.backbones:
        if backbone := request.stored(store):
            if hashlib.sha256(store.read(backbone.weights_file)).hexdigest() != backbone.weights_digest:
                raise _Failed(
                    f"{store.address(backbone.weights_file)} is damaged", "Delete it, and run rsic fetch SPEC."
                )
        elif node.is_driver:
            try:
                request.build()
            except InputError as error:
                raise _Failed(str(error), "Run rsic fetch SPEC with this store, on a machine that has them.") from error
        said.append(f"{request.component.name} {'is in the store' if backbone else 'will come from the driver'}")
    return "; ".join(said) or "none needed"


def _java(node: _Node) -> str:
    try:
        return f"release {java_release()}"
    except JavaError as error:
        if not node.is_driver or any(not spec.meteor for spec in node.asked.specs):
            return "absent, and not needed here"
        cause, _, cure = str(error).partition(". ")
        raise _Failed(f"{cause}, so METEOR would be null", f"{cure} Or set meteor to false.") from error


def _dataset(node: _Node) -> str:
    if not node.asked.specs:
        raise _Skipped("give a SPEC")
    return "; ".join(_one_dataset(spec, node) for spec in node.asked.specs)


def _one_dataset(spec: Spec, node: _Node) -> str:
    try:
        dataset = load_dataset(spec.dataset, spec.text, spec.columns, spec.images, spec.split_by)
        if spec.backbone != [BOTTOM_UP]:
            read_pixels(dataset.files, [dataset.images[0].file, dataset.images[-1].file], [8], Rendering.of(spec.bands))
        if node.is_driver and spec.bottom_up and not open_store(spec.bottom_up).entries(""):
            raise InputError(f"{spec.bottom_up} holds no regions.")
    except RsicError as error:
        shared = "For a cluster, `rsic upload FOLDER` puts it in the store."
        raise _Failed(str(error), shared if node.is_driver else f"{shared} {_REACH}") from error
    return f"{count(len(dataset.images), 'image')} in {dataset.address}"


def _store(node: _Node) -> str:
    store, probe = node.asked.store, node.asked.probe
    if probe and not store.exists(probe):
        cure = "Give --store s3://BUCKET/PREFIX, or a folder that every node shares."
        raise _Failed(f"{store.address()} is not the store that the driver sees", cure)
    try:
        store.check_writable()
    except (InputError, StoreError) as error:
        cause, _, cure = str(error).partition("\n")
        raise _Failed(cause, cure if cure and node.is_driver else _REACH) from error
    return f"{store.address()} can be written"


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
        from rsic.pipeline.nodes import ask_every_node

        resources = [_resources(asked.specs[0], progress)] if asked.specs else []
        driver, own, answers = ask_every_node(partial(examine, asked))
    if not answers and not asked.specs:
        resources = [Finding("resources", "skipped", "no worker is up; give a SPEC, and doctor waits for one")]
    cure = "Install the driver's rsic and Python on it, put bash on its PATH, and see its raylet's log."
    return {f"{driver}, the driver's": own + resources} | {
        node: [Finding("versions", "failed", describe(answer), cure)] if isinstance(answer, Exception) else answer
        for node, answer in answers.items()
    }


def _resources(spec: Spec, progress: Progress) -> Finding:
    """It waits for a worker that can hold a trial, so that there is one to check."""
    from rsic.pipeline.nodes import Nodes

    try:
        nodes = Nodes(spec, progress, checks_nodes=False)
        capacity = nodes.capacity()
        nodes.wait_for(capacity.min_request)
    except RsicError as error:
        return Finding("resources", "failed", *str(error).split("\n", 1))
    slots = capacity.min_request.slots(capacity.nodes)
    return Finding(
        "resources",
        "ok",
        f"trials at a time: {slots}{' or more' * capacity.may_grow}, each with {capacity.min_request}",
    )
