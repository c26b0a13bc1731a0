"""Writing a run's `best/`: a folder that stands alone."""

from dataclasses import asdict

from rsic.config import Decoding
from rsic.retrieval.memory import Memory
from rsic.store import Store
from rsic.training.record import TrialRecord
from rsic.training.task import Task
from rsic.vision.backbones import Backbone
from rsic.vision.features import open_arrays, widths_of
from rsic.vision.images import PREPROCESSING

FORMAT = 1


def save_model(
    store: Store,
    folder: str,
    task: Task,
    record: TrialRecord,
    backbone: Backbone,
    memory: Memory | None,
    decoding: Decoding,
) -> None:
    """`model.json` goes first and returns last, so it never describes another model's weights."""
    for name in ("model.json", "backbone.safetensors", "classifier.safetensors", "index.json", "index.safetensors"):
        store.delete(f"{folder}/{name}")
    backbone = backbone if "classes" in task.features else backbone.without_classifier()
    for part, file in {"model": record.best_file, **backbone.files}.items():
        store.write(f"{folder}/{part}.safetensors", store.read(file))
    if memory:
        memory.save(store, folder)
    description = {
        "format": FORMAT,
        "trial": task.key,
        "epoch": record.best_epoch,
        "config": task.config.as_dict(),
        "model": asdict(task.model),
        "backbone": asdict(backbone),
        "widths": widths_of(open_arrays(store, task.features)),
        "preprocessing": PREPROCESSING,
        "decoding": asdict(decoding),
        "vocabulary": record.read_vocabulary(store),
    }
    store.write_json(f"{folder}/model.json", description)
