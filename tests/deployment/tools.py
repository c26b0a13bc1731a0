"""Finding the validators, and the files that they check."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.helpers import ROOT

KUBERNETES = sorted((ROOT / "cluster/kubernetes").glob("*.yaml"))


def need(*tools):
    """The path of the first. `make soak` installs them in .tools/deploy, or says how to."""
    path = os.pathsep.join([str(ROOT / ".tools/deploy/bin"), os.environ["PATH"]])
    found = {tool: shutil.which(tool, path=path) for tool in tools}
    if absent := [tool for tool in tools if not found[tool]]:
        pytest.skip(f"not installed: {', '.join(absent)}")
    return found[tools[0]]


def call(*command, **options):
    """Its output, with its errors, is in `stdout`."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([str(part) for part in command], timeout=120, **pipes, **options)


def planted(text, right, wrong):
    assert right in text
    return text.replace(right, wrong, 1)


def manifests():
    return [document for path in KUBERNETES for document in yaml.safe_load_all(path.read_text())]


def values_of(key, tree):
    """Every value of this key, at any depth."""
    if isinstance(tree, dict):
        if key in tree:
            yield tree[key]
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from values_of(key, branch)


def pod_templates(tree):
    return [*values_of("template", tree), *values_of("submitterPodTemplate", tree)]
