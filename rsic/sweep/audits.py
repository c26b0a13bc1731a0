"""A run's audit, computed once for a dataset's contents."""

from typing import Any

from rsic.auditing.report import audit_dataset
from rsic.data.dataset import Dataset
from rsic.store import key_of
from rsic.sweep.groups import Grouping
from rsic.sweep.progress import Progress

FORMAT = 1


def stored_audit(dataset: Dataset, grouping: Grouping, progress: Progress) -> dict[str, Any]:
    store, files, images = grouping.store, grouping.files, list(map(vars, dataset.images))
    file = f"audits/{key_of(FORMAT, images, dataset.tokeniser, files.digests, files.has_pixels, grouping.file)}.json"
    if (audit := store.read_record(file, FORMAT)) is None:
        progress.stage("Auditing the dataset")
        rows = [grouping.row_of[image.id] for image in dataset.images]
        audit = {"format": FORMAT, **audit_dataset(dataset, grouping.pictures[rows] if files.has_pixels else None)}
        store.write_json(file, audit)
    for finding in audit["findings"]:
        progress.note(finding)
    return audit
