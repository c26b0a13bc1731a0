"""Data that `rsic upload` put in the store, so that a spec with a laptop's path runs unchanged on a cluster."""

from collections.abc import Callable
from pathlib import Path

from rsic.data.layout import is_caption_file
from rsic.errors import InputError, suggestion
from rsic.spec import Spec
from rsic.store import Bucket, Store

FOLDER = "datasets"


def with_uploaded_data(spec: Spec, store: Store, note: Callable[[str], None]) -> Spec:
    """A relative path with nothing at it is looked for in the store, by its folder's name."""
    found = {}
    for key, given in (("dataset", spec.dataset), ("images", spec.images), ("bottom_up", spec.bottom_up)):
        if not given or "://" in given or (path := Path(given).expanduser()).is_absolute() or path.exists():
            continue
        folder, file = (path.parent.name, path.name) if is_caption_file(path.name) else (path.name, "")
        if folder in (uploads := store.folders(FOLDER)):
            found[key] = store.address(f"{FOLDER}/{folder}/{file}".rstrip("/"))
            note(f"{given} is not in the working directory, so its upload is read: {found[key]}")
        elif isinstance(store, Bucket) or uploads:
            raise InputError(
                f"{key}: {given} is not in the working directory, nor among the uploads in {store.address(FOLDER)}. "
                f"Run `rsic upload FOLDER` with this store where the data are, or pass --set {key}=FOLDER."
                + suggestion(folder, uploads)
            )
    return spec.model_copy(update=found)
