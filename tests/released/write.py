"""Writes `store.tar.xz`: a dataset, its store, and what a release of rsic answered on them.

    git worktree add ../released 28f84c2
    PYTHONPATH=../released python tests/released/write.py

A test that fails on this archive has found a break. Do not write the archive again with newer code.
"""

import contextlib
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from rsic.upkeep.environment import commit

import rsic
from rsic.data.synthetic import draw_dataset

ARCHIVE = Path(__file__).resolve().with_name("store.tar.xz")
IMAGES = 30
# The smallest built-in backbone would be five times the size of the whole archive.
BACKBONE = """from torch import nn


def small(pretrained):
    network = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU())
    network.pretrained_cfg = {"input_size": (3, 12, 12), "mean": (0.5, 0.5, 0.5), "std": (0.1, 0.1, 0.1)}
    return network
"""

_DATA = {"dataset": "data", "meteor": False, "spice": False, "min_word_count": 1}
_SEEN = _DATA | {"backbone": "backbone.py:small", "weights": "random"}
_TRAINED = _SEEN | {"hidden_size": 8, "epochs": 8, "learning_rate": 0.04, "batch_size": 6}
_RECURRENT = _TRAINED | {"embedding_size": 6}
_STACK = {"layers": 1, "heads": 2, "feed_forward_size": 8, "grid_size": 2}
SPECS = {
    "lstm": _RECURRENT | {"loss": "tce", "adapt_epochs": 1, "scst": "beam", "scst_epochs": 1},
    "soft": _RECURRENT | {"grid_size": 2},
    "updown": _RECURRENT | _STACK | {"plugin": "vt"},
    "retrieval": _TRAINED | _STACK,
    "consensus": _SEEN | {"views": 4},
}
NIGHTLY = _DATA | {"name": "regions", "model": "consensus", "backbone": "bottom-up", "bottom_up": "regions"}


def write_inputs():
    draw_dataset(Path("data"), IMAGES)
    Path("backbone.py").write_text(BACKBONE)
    Path("regions").mkdir()
    for number in range(IMAGES):
        (image := Image.open(file := f"data/images/{number}.png").resize((16, 16))).save(file)
        np.savez(f"regions/{number}.npz", feat=np.asarray(image.resize((2, 1)), "float32")[0])


def write_store():
    answers = {}
    for name, settings in SPECS.items():
        rsic.train(spec := {"name": name, "model": name} | settings, "store")
        rsic.run(spec, "store")
        answers[name] = {"spec": spec}
    rsic.run_night(NIGHTLY, "store")
    for logs in Path("store/runs").glob("*/logs"):  # they name this machine
        shutil.rmtree(logs)
    for record in Path("store/nightly").rglob("*.json"):  # and so does the address of the trend page
        record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
    return answers


def ask(name):
    model = rsic.load(f"store/runs/{name}/best", trust_code=True)
    images = [f"data/images/{number}.png" for number in range(IMAGES)]
    decoding = {} if name == "consensus" else {"beam_width": 2}
    with tempfile.TemporaryDirectory() as scratch:  # a copy, so that the archive stores none of these captions
        evaluation = rsic.evaluate(name, shutil.copytree("store", Path(scratch, "store")), decoding)
    return {
        "records": list(model.describe(images, confidence=True)),
        "decoding": decoding,
        "evaluated": [{"id": trial["id"], "test": trial["test"]} for trial in evaluation["trials"]],
    }


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        runs = {name: run | ask(name) for name, run in write_store().items()}
        Path("answers.json").write_text(json.dumps({"format": 1, "commit": commit(), "runs": runs, "nightly": NIGHTLY}))
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path, filter=anonymous)
