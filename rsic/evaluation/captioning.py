"""A trial's captions of the held-out images, from its best epoch. They are stored apart from their scores."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

import numpy as np

from rsic.data.dataset import Words
from rsic.data.tokenizer import Vocabulary
from rsic.retrieval.lookup import Lookup
from rsic.spec.settings import Decoding, what_is_set
from rsic.store import Store, key_of
from rsic.training.records import Task, TrialRecord
from rsic.training.writer import Writer, needs_memory
from rsic.vision.features import open_arrays, stored_digests, widths_of

if TYPE_CHECKING:
    import torch


FORMAT = 1

Captions = dict[str, list[str]]
"""For each split, a caption of each image."""

_IN_EVERY_KEY = ("beam_width", "length_penalty")


def words_of(caption: str) -> Words:
    """As the model wrote them: a word may hold a no-break space."""
    return tuple(filter(None, caption.split(" ")))


@dataclass(frozen=True)
class Captioning:
    store: Store
    task: Task
    record: TrialRecord
    decoding: Decoding
    features: Mapping[str, str]
    """For each role, the key of the features of the images to caption."""
    rows: Mapping[str, list[int]]
    """For each split, where its images lie in those features."""

    def stored(self) -> Captions | None:
        captions = {split: texts for split in self.rows if (texts := self._stored(split)) is not None}
        return captions if len(captions) == len(self.rows) else None

    def writer(self, device: "str | torch.device" = "auto") -> Writer:
        """With the trial's stored model."""
        config, widths = self.task.config, widths_of(open_arrays(self.store, self.features))
        weights = self.store.read(self.record.best_file)
        vocabulary = Vocabulary(self.record.read_vocabulary(self.store))
        memory = Lookup(self.store, self.task).memory() if needs_memory(config, self.decoding) else None
        return Writer(config, self.task.model, weights, widths, vocabulary, memory, device)

    def compute(self, device: "str | torch.device" = "auto", writer: Writer | None = None) -> Captions:
        arrays, lookup, config = open_arrays(self.store, self.features), Lookup(self.store, self.task), self.task.config
        writer = writer or self.writer(device)
        nearest = lookup.nearest(self.features) if config.search else None
        digests = stored_digests(self.store, self.features["pooled"]) if self.decoding.temperature else None
        captions = {}
        for split, rows in self.rows.items():
            if (texts := self._stored(split)) is None:
                texts = list(map(" ".join, writer(arrays, np.array(rows), nearest, self.decoding, digests or ())))
                self.store.write_json(self._file(split), {"format": FORMAT, "captions": texts})
            captions[split] = texts
        return captions

    def _stored(self, split: str) -> list[str] | None:
        record = self.store.read_record(self._file(split), FORMAT)
        return record["captions"] if record else None

    def _file(self, split: str) -> str:
        decoding = what_is_set(self.decoding) | {key: asdict(self.decoding)[key] for key in _IN_EVERY_KEY}
        seeding = ["seeded by image"] * bool(self.decoding.temperature)
        key = key_of(FORMAT, self.record.best_epoch, self.features["pooled"], self.rows[split], decoding, *seeding)
        return self.record.file(f"captions-{key}.json")
