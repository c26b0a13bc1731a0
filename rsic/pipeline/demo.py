"""A small sweep on synthetic scenes."""

import io
import os
from pathlib import Path
from typing import Any

from PIL import Image

from rsic.data.fields import is_hidden
from rsic.data.synthetic import drawn_files
from rsic.errors import InputError, describe, some

IMAGES = 300


def demo_spec(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Draw the scenes into `folder`, and give the spec that sweeps them."""
    try:
        _draw(Path(folder))
    except OSError as error:
        raise InputError(f"cannot draw scenes in {folder} ({describe(error)}). Work in a writable folder.") from error
    return {
        "name": "demo-synthetic",
        "dataset": str(folder),
        "backbone": "resnet18",
        "loss": ["pce", "tce"],
        "gamma": [0.1, 0.2, 0.4],
        "embedding_size": 128,
        "hidden_size": 128,
        "learning_rate": 2e-3,
        "epochs": 20,
        "early_stopping": "none",  # four short trials are cheap, and a stopped one has no score to show
        "keep_training_data": True,
    }


def _draw(folder: Path) -> None:
    """Write only what is absent or cut off, and only if all else there is as the demo draws it."""
    drawn = dict(drawn_files(IMAGES))
    paths = [path for within in (folder, folder / "images") if within.is_dir() for path in sorted(within.iterdir())]
    there = {path.relative_to(folder).as_posix(): path for path in paths if path.name != "images" or not path.is_dir()}
    whole = {name for name, path in there.items() if name in drawn and _is_same(path, drawn[name])}
    foreign = [
        name
        for name, path in there.items()
        if not (name in whole or is_hidden(name) or (name in drawn and _is_cut_off(path, drawn[name])))
    ]
    if foreign:
        raise InputError(
            f"{folder} holds files that the demo did not draw, or that were changed since: {some(foreign, 5)}. "
            "Nothing was touched. Move that folder, or run the demo in another working directory."
        )
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for name, data in drawn.items():
        if name not in whole:
            (folder / name).write_bytes(data)


def _is_same(path: Path, data: bytes) -> bool:
    """Another version of Pillow may compress the same pixels to other bytes."""
    if not path.is_file():
        return False
    if path.read_bytes() == data:
        return True
    try:
        with Image.open(path, formats=["PNG"]) as found, Image.open(io.BytesIO(data)) as drawn:
            return (found.mode, found.size) == (drawn.mode, drawn.size) and found.tobytes() == drawn.tobytes()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False


def _is_cut_off(path: Path, data: bytes) -> bool:
    """As an interrupted demo leaves it. Writing the rest loses nothing."""
    return path.is_file() and not path.is_symlink() and data.startswith(path.read_bytes())
