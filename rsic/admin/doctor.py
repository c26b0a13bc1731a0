"""`rsic doctor`: the checks that run on each node. Each failure says how to fix it."""

import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from functools import cache, partial
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from rsic.errors import InputError, RsicError, count, describe
from rsic.metrics.java import JavaError, java_release
from rsic.pipeline.cluster import has_cluster, ray_cluster, refuse_a_store_in_the_job
from rsic.progress import Progress
from rsic.spec.loading import Overrides, SpecLike, load_specs
from rsic.spec.registry import BOTTOM_UP
from rsic.spec.schema import Spec
from rsic.store import DEFAULT_STORE, Damaged, Store, StoreError, StrPath, open_store
from rsic.sweep.feature_plan import request_backbones
from rsic.sweep.planning import with_uploaded_data
from rsic.vision.backbones import BackboneRequest
from rsic.vision.datasets import dataset_to_train
from rsic.vision.features import read_pixels
from rsic.vision.rendering import Rendering

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("ray", "torch", "torchvision", "timm", "numpy", "PIL", "faiss")
_installed = cache(packages_distributions)  # slow: it lists the files of every package

_FIX_ACCESS = "Give this node the same AWS credentials as the others, or mount the same folder there."


def versions() -> dict[str, str]:
    """The versions of Python and the main packages. `source` hashes rsic's code, to distinguish checkouts."""
    digest = hashlib.sha256()
    for file in sorted(_PACKAGE.rglob("*.py")):
        digest.update(file.read_bytes())
    own = {"python": platform.python_version(), "rsic": version("rsic"), "source": digest.hexdigest()[:12]}
    return own | {name: version(name) for module in _LIBRARIES for name in _installed().get(module, [])}


def commit() -> str | None:
    """The commit of rsic's checkout, or else of the working directory. A container or Ray job needs RSIC_COMMIT."""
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
    """How to fix a failure."""


@dataclass(frozen=True)
class Examination:
    """What the driver sends to each node, so that the node can check itself."""

    store: Store
    specs: list[Spec]
    """One spec for each dataset. They are otherwise equal."""
    backbones: list[BackboneRequest]
    versions: dict[str, str]
    """The versions on the driver."""
    probe: str | None
    """A file that the driver has written to the store."""


class _Failed(Exception):
    """Its arguments are the problem and the fix."""


def examine(asked: Examination, gpus: int | None, is_driver: bool) -> list[Finding]:
    """`gpus` is Ray's count of this node's GPUs, or None without a cluster."""
    lacks_spec = not asked.specs
    return [
        _finding("versions", lambda: _versions(asked.versions)),
        _finding("GPU", lambda: _gpu(gpus)),
        _finding("weights", lambda: _weights(asked, is_driver), lacks_spec),
        _finding("Java", lambda: _java(is_needed=is_driver and all(spec.meteor for spec in asked.specs))),
        _finding("dataset", lambda: "; ".join(_dataset(spec, is_driver) for spec in asked.specs), lacks_spec),
        _finding("store", lambda: _store(asked.store, asked.probe, is_driver)),
    ]


def _finding(name: str, check: Callable[[], str], lacks_spec: bool = False) -> Finding:
    if lacks_spec:
        return Finding(name, "skipped", "this check needs a SPEC")
    try:
        return Finding(name, "ok", check())
    except _Failed as failure:
        return Finding(name, "failed", *failure.args)
    except RsicError as error:
        return Finding(name, "failed", str(error), _FIX_ACCESS)
    except Exception as error:
        return Finding(name, "failed", describe(error), "Reinstall rsic and its dependencies on this node.")


def _versions(driver: dict[str, str]) -> str:
    here = versions()
    # A CPU head and a GPU worker may have different builds of the same release.
    if differing := [
        f"{name} is {here.get(name, 'missing')} here, but {expected} on the driver"
        for name, expected in driver.items()
        if here.get(name, "").partition("+")[0] != expected.partition("+")[0] and not name.startswith("faiss")
    ]:
        raise _Failed("; ".join(differing), "Use one image on all nodes, or install rsic with constraints.txt.")
    if not any(name.startswith("faiss") for name in here):
        raise _Failed("faiss is not installed, and retrieval needs it", 'Run pip install "rsic[cpu]", or "rsic[gpu]".')
    return ", ".join(f"{name} {here[name]}" for name in ("python", "rsic", "ray", "torch"))


def _gpu(ray_gpus: int | None) -> str:
    import torch

    from rsic.device import choose_device, full_gpu_reported, gpu_fault, processor_name

    seen = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = (seen or int(bool(shutil.which("nvidia-smi")))) if ray_gpus is None else ray_gpus
    if not gpus:
        return "none that Ray may use" if seen else "none"
    from rsic.admin.gpu_check import quick_differences

    other_build = "Install another build of PyTorch or another driver, and test the GPU hardware."
    for index in range(gpus):
        if fault := gpu_fault(index):
            counted = f"Ray counts {count(ray_gpus, 'GPU')}" if ray_gpus else "NVIDIA's tools are installed"
            cause, fix = fault
            raise _Failed(f"{counted}, and cuda:{index} cannot be used: {cause}", f"{fix} Or set gpus_per_trial: 0.")
        try:
            with full_gpu_reported():
                differing = quick_differences(device := choose_device(f"cuda:{index}"))
        except RsicError as error:
            cause, _, fix = str(error).partition(".\n")
            raise _Failed(f"on cuda:{index}, {cause}", fix) from error
        except RuntimeError as error:
            raise _Failed(f"training fails on cuda:{index}: {describe(error)}", other_build) from error
        if differing:
            raise _Failed(f"cuda:{index} disagrees with the CPU: {'; '.join(differing)}", other_build)
    return f"{gpus} x {processor_name(device)}; training agrees with the CPU"


def _weights(asked: Examination, is_driver: bool) -> str:
    store, found = asked.store, []
    for request in asked.backbones:
        if backbone := request.stored(store):
            try:
                backbone.read(store, "backbone")
            except Damaged as error:
                raise _Failed(error.summary, "Run rsic fetch SPEC with this store.") from error
        elif is_driver:
            try:
                request.build()
            except InputError as error:
                fix = "Run rsic fetch SPEC with this store, on a machine with the weights."
                raise _Failed(str(error), fix) from error
        found.append(f"{request.component.name} {'is in the store' if backbone else 'will come from the driver'}")
    return "; ".join(found) or "none needed"


def _java(is_needed: bool) -> str:
    try:
        return f"release {java_release()}"
    except JavaError as error:
        if not is_needed:
            return "not installed, and not needed on this node"
        cause, _, fix = str(error).partition(". ")
        raise _Failed(f"{cause}, so METEOR would be null", f"{fix} Or set meteor to false.") from error


def _dataset(spec: Spec, is_driver: bool) -> str:
    try:
        dataset = dataset_to_train(spec)
        if spec.listed("backbone") != [BOTTOM_UP]:
            names = list(dataset.files.entries("")) if dataset.has_shapes else [i.file for i in dataset.images]
            read_pixels(
                dataset.files, names[:1] + names[-1:] or [dataset.images[0].file], [8], Rendering.of(spec.bands)
            )
        if is_driver and spec.bottom_up and not open_store(spec.bottom_up).entries(""):
            raise InputError(f"{spec.bottom_up} holds no regions.")
    except RsicError as error:
        shared = "For a cluster, upload the dataset to the store with `rsic upload FOLDER`."
        raise _Failed(str(error), shared if is_driver else f"{shared} {_FIX_ACCESS}") from error
    return f"{count(len(dataset.images), 'image')} in {dataset.address}"


def _store(store: Store, probe: str | None, is_driver: bool) -> str:
    if probe and not store.exists(probe):
        fix = "Use --store s3://BUCKET/PREFIX, or a folder that every node shares."
        raise _Failed(f"{store.address()} is not the store that the driver sees", fix)
    try:
        store.check_writable()
    except (InputError, StoreError) as error:
        cause, _, fix = str(error).partition("\n")
        raise _Failed(cause, fix if fix and is_driver else _FIX_ACCESS) from error
    return f"{store.address()} is writable"


def doctor(
    spec: SpecLike | None = None,
    store: StrPath = DEFAULT_STORE,
    overrides: Overrides = None,
    *,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Check each node, or this machine if there is no cluster. Return `ok`, and `nodes` with their `checks`."""
    if overrides and spec is None:
        raise InputError("--set needs a spec. Name one, as in rsic doctor jobs/ucm-tce.yaml.")
    progress = progress or Progress()
    refuse_a_store_in_the_job(opened := open_store(store))
    specs = [] if spec is None else list(load_specs(spec, overrides).values())
    requests = request_backbones(specs[0], specs[0].trials()) if specs else []
    with ExitStack() as stack:
        probe = None
        with suppress(RsicError):  # the checks report the error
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
        resources = [Finding("resources", "skipped", "no worker is running; with a SPEC, doctor waits for one")]
    fix = "Install the driver's versions of rsic and Python on this node, put bash on PATH, and read the raylet log."
    return {f"{driver} (driver)": own + resources} | {
        node: [Finding("versions", "failed", describe(answer), fix)] if isinstance(answer, Exception) else answer
        for node, answer in answers.items()
    }


def _resources(spec: Spec, progress: Progress) -> Finding:
    """Wait for a worker that is large enough for a trial, so that there is a worker to check."""
    from rsic.pipeline.nodes import Nodes

    try:
        nodes = Nodes(spec, progress, checks_nodes=False)
        capacity = nodes.capacity()
        nodes.wait_for(capacity.min_request)
    except RsicError as error:
        return Finding("resources", "failed", *str(error).split("\n", 1))
    slots = f"{capacity.min_request.slots(capacity.nodes)}{' or more' * capacity.may_grow}"
    return Finding("resources", "ok", f"trials at a time: {slots}, each with {capacity.min_request}")
