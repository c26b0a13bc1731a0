"""A saved model: images in, captions out. It holds its backbone, preprocessing, vocabulary and index."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from rsic.components import Component
from rsic.config import Decoding, TrialConfig
from rsic.data.vocabulary import Vocabulary
from rsic.errors import InputError
from rsic.metrics.ngrams import Ints
from rsic.retrieval.memory import Memory, need_faiss
from rsic.saved_model import FORMAT
from rsic.store import Folder, open_store
from rsic.vision.backbones import Backbone
from rsic.vision.feature_set import Reader, open_reader
from rsic.vision.features import SHARD_IMAGES, Array
from rsic.writer import Writer, needs_memory


@dataclass(frozen=True)
class Captioner:
    config: TrialConfig
    vocabulary: Vocabulary
    decoding: Decoding
    read: Reader
    find_nearest: Callable[[Array, Array | None], Ints] | None
    write: Writer

    def caption(self, images: Sequence[str | os.PathLike[str]] | str | os.PathLike[str]) -> list[str]:
        """One caption for each image file, decoded as its run did. A `bottom-up` model reads `.npz` files."""
        given = list(images) if isinstance(images, Iterable) and not isinstance(images, str) else [images]
        if others := [image for image in given if not isinstance(image, str | os.PathLike)]:
            raise InputError(f"caption takes paths of files, and not {type(others[0]).__name__}. Save the image first.")
        paths = map(str, given)
        captions = []
        while names := list(islice(paths, SHARD_IMAGES)):
            found = self.read(Folder(Path()), names)
            arrays = {role: found[kind] for role, kind in self.config.kinds.items()}
            nearest = self.find_nearest(arrays["pooled"], arrays.get("sketches")) if self.find_nearest else None
            captions += self.write(arrays, np.arange(len(names)), nearest, self.decoding)
        return [" ".join(words) for words in captions]


def load(address: str | os.PathLike[str], trust_code: bool = False) -> Captioner:
    """Open a run's `best/`, from a folder or S3. A user's own model or backbone is code, and runs only if trusted."""
    store = open_store(address)
    saved = store.read_record("model.json", FORMAT)
    if saved is None:
        raise InputError(f"{store.address('model.json')} does not exist. Give a run's best/ folder.")
    component = Component(**saved["model"])
    backbone = Backbone(**saved["backbone"] | {"component": Component(**saved["backbone"]["component"])})
    if not trust_code and (component.source is not None or backbone.component.source is not None):
        raise InputError(f"{store.address('model.json')} holds its author's code. Read it, then pass trust_code=True.")
    config, vocabulary = TrialConfig(**saved["config"]), Vocabulary(saved["vocabulary"])
    decoding = Decoding(**saved.get("decoding", {"max_words": config.max_words}))
    try:
        weights = {part: store.read(f"{part}.safetensors") for part in ("model", *backbone.files)}
    except FileNotFoundError as error:
        raise InputError(f"{error} does not exist. Copy the whole folder.") from None
    memory, find_nearest = Memory.load(store) if needs_memory(config, decoding) else None, None
    if memory and config.search:
        need_faiss()
        from rsic.retrieval.index import Index

        find_nearest = Index(memory).nearest
    widths = saved.get("widths", {"pooled": backbone.feature_size})
    writer = Writer(config, component, weights["model"], widths, vocabulary, memory)
    return Captioner(
        config, vocabulary, decoding, open_reader(backbone, weights, config.kinds.values()), find_nearest, writer
    )
