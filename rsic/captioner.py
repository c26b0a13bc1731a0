"""A saved model at work: images in, captions out."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rsic.config import Decoding
from rsic.data.fields import IMAGE_SUFFIXES
from rsic.errors import InputError, log_note
from rsic.reading_ahead import read_ahead
from rsic.retrieval.index import Index
from rsic.retrieval.memory import need_faiss
from rsic.retrieval.similarity import Similarity
from rsic.saved_model import SavedModel
from rsic.store import Bucket
from rsic.vision.bottom_up import regions_of_size
from rsic.vision.features import SHARD_IMAGES, Array, regions_and_their_mean
from rsic.vision.images import READERS, decode, inspect_file, resize
from rsic.vision.rendering import BadImage
from rsic.vision.sources import Paths, Source, find_sources
from rsic.writer import Writer, check_device, needs_memory

if TYPE_CHECKING:
    import torch

MOST_LISTED = 100

Record = dict[str, Any]


@dataclass(frozen=True)
class Details:
    """What is told besides the caption."""

    confidence: bool = False
    words: int = 0
    nearest: int = 0


@dataclass(frozen=True)
class Records:
    """They are made while they are read, once."""

    _records: Iterator[Record]
    _count: int

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def __len__(self) -> int:
        return self._count


class Captioner:
    def __init__(
        self, saved: SavedModel, note: Callable[[str], None] = log_note, device: "str | torch.device" = "auto"
    ) -> None:
        """The weights are read when they are first needed."""
        self.saved, self.note = saved, cache(note)  # each note is told once
        self._device = device
        self.config, self.vocabulary, self.decoding = saved.config, saved.vocabulary, saved.decoding

    def caption(self, images: Paths) -> list[str]:
        """A caption for each file, PIL image or array, and each image of a folder. `bottom-up` reads `.npz` files."""
        captions = []
        for record in self.describe(images):
            if "error" in record:
                raise InputError(f"{record['image']} {record['error']}. Mend it, or leave it out.")
            captions.append(record["caption"])
        return captions

    def describe(self, images: Paths, *, confidence: bool = False, words: int = 0, nearest: int = 0) -> Records:
        """The records of `rsic caption --json`. That of an unreadable image has an `error` and no `caption`."""
        for name, number in {"words": words, "nearest": nearest}.items():
            if not 0 <= number <= MOST_LISTED:
                raise InputError(f"{name} is {number}. Give a number from 0 to {MOST_LISTED}.")
        if words and not self.config.is_trained:
            raise InputError("words: consensus chooses whole captions, and has no steps. Ask for the nearest images.")
        suffixes = (".npz",) if self.saved.backbone.is_precomputed else IMAGE_SUFFIXES
        sources = find_sources(images, suffixes, self.note)
        return Records(self._records(sources, Details(confidence, words, nearest)), len(sources))

    def describe_arrays(self, images: Sequence[NDArray[Any]], digests: Sequence[str], details: Details) -> list[Record]:
        """From pixels at the backbone's size, or from regions, with the `sampling_digest` of each."""
        with self.saved.blamed():
            extract, write = self._extract, self._writer
        found = extract(images)
        arrays = {role: found[kind] for role, kind in self.config.kinds.items()}
        retrieved = self._index.nearest(arrays["pooled"], arrays.get("sketches")) if self.config.search else None
        captions = write(arrays, np.arange(len(images)), retrieved, self.decoding, digests)
        records: list[Record] = [{"caption": " ".join(words)} for words in captions]
        if details.confidence or details.words:
            explained = write.explain(arrays, retrieved, captions, self.decoding, details.words)
            for record, (confidence, steps) in zip(records, explained, strict=True):
                record |= {"confidence": round(confidence, 4)} if details.confidence else {}
                record |= {"steps": steps} if details.words else {}
        if details.confidence or details.nearest:
            rows, cosines = self._similarity.nearest(arrays["pooled"], max(details.nearest, 1))
            for record, near, alike in zip(records, rows.tolist(), cosines.tolist(), strict=True):
                if details.confidence:
                    record |= {"similarity": round(alike[0], 4), "unfamiliar": alike[0] < self._least_familiar}
                if details.nearest:
                    record["nearest"] = list(map(self._training_image, near, alike))
        return records

    def sampling_digest(self, content: Any) -> str:
        """The hash of an image's bytes seeds its sample. A model that does not sample is spared it."""
        return hashlib.sha256(content).hexdigest() if self.decoding.temperature else ""

    def _records(self, sources: list[Source], details: Details) -> Iterator[Record]:
        # Readers of a disk only compete with the backbone; those of a bucket mostly wait.
        is_remote = any(isinstance(source.files, Bucket) for source in sources)
        with ThreadPoolExecutor(READERS if is_remote else min(os.cpu_count() or 1, READERS)) as pool:
            read = zip(sources, read_ahead(pool, self._read, sources, 2 * SHARD_IMAGES), strict=True)
            while batch := list(islice(read, SHARD_IMAGES)):
                whole = [found for _, found in batch if not isinstance(found, BadImage)]
                images, digests = [image for image, _ in whole], [digest for _, digest in whole]
                described = iter(self.describe_arrays(images, digests, details) if whole else ())
                for source, found in batch:
                    told = {"error": str(found)} if isinstance(found, BadImage) else next(described)
                    yield {"image": source.label, **told}

    def _read(self, source: Source) -> tuple[NDArray[Any], str] | BadImage:
        if source.data is None:
            return inspect_file(source.files, self._input, source.name)
        try:
            return self._input(source.data)
        except BadImage as error:
            return error

    def _input(self, data: bytes) -> tuple[NDArray[Any], str]:
        backbone, digest = self.saved.backbone, self.sampling_digest(data)
        if backbone.is_precomputed:
            return regions_of_size(backbone.feature_size, data), digest
        return resize(decode(data, self.saved.rendering, self.note), backbone.side), digest

    def _training_image(self, row: int, cosine: float) -> Record:
        memory = self.saved.memory
        named = {"id": memory.image_ids[row], "image": memory.files[row] if memory.files else None}
        return named | {"similarity": round(cosine, 4), "captions": list(map(" ".join, memory.captions[row]))}

    @cached_property
    def _extract(self) -> Callable[[Sequence[NDArray[Any]]], dict[str, Array]]:
        if (backbone := self.saved.backbone).is_precomputed:
            return regions_and_their_mean
        from rsic.device import choose_device
        from rsic.vision.extractor import Extractor

        weights = {part: self.saved.weights(part) for part in backbone.files}
        extractor = Extractor(backbone, weights, self.config.kinds.values(), choose_device(self._device))
        return lambda images: extractor(np.stack(images))

    @cached_property
    def _writer(self) -> Writer:
        saved = self.saved
        memory = saved.memory if needs_memory(self.config, self.decoding) else None
        return Writer(
            self.config, saved.model, saved.weights("model"), saved.widths, self.vocabulary, memory, self._device
        )

    @cached_property
    def _index(self) -> Index:
        return Index(self.saved.memory)

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.saved.memory.features)

    @cached_property
    def _least_familiar(self) -> float:
        return self.saved.least_familiar or self._similarity.least_familiar()


def load(
    address: str | os.PathLike[str],
    trust_code: bool = False,
    *,
    beam_width: int | None = None,
    bands: Sequence[int] | str | None = None,
    stretch: Sequence[float] | str | None = None,
    device: str = "auto",
    note: Callable[[str], None] = log_note,
) -> Captioner:
    """Open a run's `best/`, from a folder or S3. A user's own model or backbone is code, and runs only if trusted.

    `beam_width`, `bands` and `stretch` are as in a spec, and take the place of the run's. `device` is `auto`,
    `cpu`, `cuda` or `cuda:N`.
    """
    from rsic.spec_file import checked_settings  # imports pydantic, which a bare GPU machine lacks

    check_device(device)
    given = {"beam_width": beam_width, "bands": bands, "stretch": stretch}
    asked = checked_settings({key: value for key, value in given.items() if value is not None})
    saved = SavedModel.open(address, trust_code)
    if saved.config.search == "approximate":
        need_faiss()
    decoding = saved.decoding if beam_width is None else _with_beam(saved, asked.beam_width)
    return Captioner(
        replace(saved, decoding=decoding, rendering=saved.rendering.changed(asked.bands, asked.stretch)), note, device
    )


def _with_beam(saved: SavedModel, width: int) -> Decoding:
    """A beam takes the place of the run's sampling."""
    if width > 1 and not saved.config.is_trained:
        raise InputError("beam_width: consensus chooses whole captions, and searches no beam. Leave it out.")
    return replace(
        saved.decoding, beam_width=width, temperature=0.0, rerank=saved.decoding.rerank if width > 1 else "none"
    )
