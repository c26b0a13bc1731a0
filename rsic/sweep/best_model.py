"""What a run puts into its saved model."""

from dataclasses import replace

from rsic.saved_model import save_model
from rsic.sweep.plan import Plan
from rsic.training.lookup import Lookup
from rsic.training.record import TrialRecord
from rsic.training.task import Task


def has_current_model(plan: Plan, folder: str) -> bool:
    """Whether saving the same trial again would change nothing."""
    return plan.store.exists(f"{folder}/model.json")


def save_best(plan: Plan, folder: str, task: Task, record: TrialRecord) -> None:
    backbone, decoding = plan.features[task.config.vision].backbone, plan.spec.decoding(task.config.max_words)
    memory = replace(Lookup(plan.store, task).memory(), files=plan.training_files)
    save_model(plan.store, folder, task, record, backbone, plan.images.rendering, memory, decoding)
