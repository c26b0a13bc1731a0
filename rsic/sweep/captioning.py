"""A trial's captions of the held-out images, from its best epoch. They are stored apart from their scores."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from rsic.spec import Decoding
from rsic.store import Store, key_of
from rsic.training.record import TrialRecord
from rsic.training.task import Task
from rsic.vision.features import open_features

if TYPE_CHECKING:
    import torch

FORMAT = 1

Captions = dict[str, list[str]]
"""For each split, a caption of each image."""


@dataclass(frozen=True)
class Captioning:
    store: Store
    task: Task
    record: TrialRecord
    decoding: Decoding
    rows: Mapping[str, list[int]]
    """For each split, where its images lie in the task's features."""

    def stored(self) -> Captions | None:
        captions = {split: texts for split in self.rows if (texts := self._stored(split)) is not None}
        return captions if len(captions) == len(self.rows) else None

    def compute(self, device: "torch.device") -> Captions:
        import safetensors.torch
        import torch

        from rsic.data.vocabulary import Vocabulary
        from rsic.decoding.captions import write_captions
        from rsic.training.loop import build_model

        features = open_features(self.store, self.task.features_key)
        vocabulary = Vocabulary(self.record.read_vocabulary(self.store))
        model = build_model(self.task.model, self.task.config, features.shape[1], len(vocabulary)).to(device)
        model.load_state_dict(safetensors.torch.load(self.store.read(self.record.best_file)))
        captions = {}
        for split, rows in self.rows.items():
            if (texts := self._stored(split)) is None:
                inputs = torch.as_tensor(features[rows], device=device)
                texts = [" ".join(words) for words in write_captions(model, inputs, vocabulary, self.decoding)]
                self.store.write_json(self._file(split), {"format": FORMAT, "captions": texts})
            captions[split] = texts
        return captions

    def _stored(self, split: str) -> list[str] | None:
        record = self.store.read_record(self._file(split), FORMAT)
        return record["captions"] if record else None

    def _file(self, split: str) -> str:
        key = key_of(FORMAT, self.record.best_epoch, self.task.features_key, self.rows[split], asdict(self.decoding))
        return self.record.file(f"captions-{key}.json")
