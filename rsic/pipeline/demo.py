"""A small sweep on synthetic scenes."""

import os
from pathlib import Path
from typing import Any

from rsic.data.synthetic import draw_dataset
from rsic.errors import InputError, describe

IMAGES = 300


def demo_spec(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Draw the scenes into `folder`, and give the spec that sweeps them."""
    try:
        draw_dataset(Path(folder), IMAGES)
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
        "keep_training_data": True,
    }
