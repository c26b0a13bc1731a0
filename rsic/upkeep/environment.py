"""The code and the libraries that this process runs."""

import hashlib
import os
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = ("ray", "torch", "torchvision", "timm", "numpy", "PIL", "faiss")
_installed = cache(packages_distributions)  # it reads the list of files of every package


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
