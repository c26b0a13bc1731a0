"""A run's audit, computed once for a dataset's contents."""

from typing import Any

from rsic.auditing.report import audit_dataset
from rsic.data.dataset import Dataset
from rsic.store import Store, key_of
from rsic.sweep.image_files import ImageFiles
from rsic.sweep.progress import Progress
from rsic.vision.images import unusable_images

FORMAT = 1


def stored_audit(store: Store, dataset: Dataset, files: ImageFiles, progress: Progress) -> dict[str, Any]:
    """The audit decodes every image, so a damaged one is refused here."""
    rendering, images = files.rows.rendering, list(map(vars, dataset.images))
    file = f"audits/{key_of(FORMAT, images, dataset.tokeniser, files.digests, *rendering.key)}.json"
    if (audit := store.read_record(file, FORMAT)) is None:
        progress.stage("Auditing the dataset")
        audit = {"format": FORMAT, **audit_dataset(dataset, rendering, reads_images=files.has_pixels)}
        if audit["unreadable_images"]:
            raise unusable_images(dataset.files, audit["unreadable_images"])
        store.write_json(file, audit)
    for finding in audit["findings"]:
        progress.note(finding)
    return audit
