"""Paths and builders that many tests use."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
OWN = ROOT / "tests/own_code.py"


def real_data(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"the public data ../shared/data/{name} is absent")
    return path


def need_java():
    if not shutil.which("java"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Java is not on PATH")


def tiny_spec(dataset, **changes):
    """A trial that takes under a second."""
    sizes = {"embedding_size": 16, "hidden_size": 32, "batch_size": 32, "learning_rate": 0.02, "epochs": 3}
    named = {"name": "tiny", "dataset": str(dataset), "backbone": f"{OWN}:tiny_backbone"}
    return named | sizes | {"meteor": False, "spice": False} | changes


def write_spec(folder, spec):
    return write_json(folder / "spec.yaml", spec)


def rsic_command(*arguments):
    return [sys.executable, "-m", "rsic", *map(str, arguments)]


def run_rsic(*arguments, **options):
    return subprocess.run(rsic_command(*arguments), capture_output=True, text=True, timeout=400, **options)


def read_json(path):
    return json.loads(path.read_text())


def write_json(path, record):
    path.write_text(json.dumps(record))
    return path


def edit_images(folder, change):
    """Apply `change` to the list of images in a dataset's caption file."""
    document = read_json(folder / "dataset.json")
    change(document["images"])
    write_json(folder / "dataset.json", document)
