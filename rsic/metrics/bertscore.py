"""BERTScore's F1 against the best reference, from torchmetrics. It has no IDF weights and no baseline rescaling."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import PurePath
from typing import Any

import numpy as np

from rsic.data.dataset import Words
from rsic.data.ptb import as_text
from rsic.errors import Note, count
from rsic.metrics.base import ExternalMetric
from rsic.metrics.ngrams import Floats
from rsic.pretrained.files import BaseModelRequest
from rsic.spec.registry import repository_and_revision
from rsic.store import Store, cache_folder

# The layers that Zhang et al. (2020) chose. Any other encoder gives its last layer.
LAYERS = {"roberta-large": 17, "roberta-base": 10, "bert-base-uncased": 9, "bert-large-uncased": 18}
LAYERS |= {"distilbert-base-uncased": 5, "bert-base-multilingual-cased": 9, "xlm-roberta-base": 9}
MOST_TOKENS = 512
_CAPTIONS_KEPT = 4_096


class BertScore(ExternalMetric):
    def __init__(self, encoder: str, store: Store | None, note: Note) -> None:
        """The encoder is kept in the store or, if there is none, in this machine's cache."""
        super().__init__()
        request, store = BaseModelRequest(encoder, "bertscore"), store or cache_folder("encoders")
        self._base, self._note = request.stored(store) or request.fetch(store), note
        self._name = PurePath(repository_and_revision(encoder)[0]).name
        self._embedded = lru_cache(_CAPTIONS_KEPT)(self._embed)  # every system is scored against the same references

    @property
    def signature(self) -> str:
        weights, layer = (self._base.commit or self._base.identity)[:8], LAYERS.get(self._name, "last")
        return f"bertscore:{self._name}@{weights}+layer-{layer}+torchmetrics-{version('torchmetrics')}"

    def check(self) -> None:
        """The encoder was checked when it was fetched. It is loaded only if a score is not stored yet."""

    def statistics(self, candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> Floats:
        """A row for each image: its F1, and 1. An empty caption scores 0."""
        texts = {as_text(words) for image in (candidates, *references) for words in image}
        if cut := sum(len(self._encoder[0](text, verbose=False)["input_ids"]) > MOST_TOKENS for text in texts):
            self._note(f"BERTScore reads only the first {MOST_TOKENS} tokens of {count(cut, 'caption')}.")
        scores = [
            max(self._f1(words, reference) for reference in set(image)) if words else 0.0
            for words, image in zip(candidates, references, strict=True)
        ]
        return np.column_stack([scores, np.ones(len(scores))])

    def _f1(self, *pair: Words) -> float:
        """One pair in each call, because torchmetrics 1.9 mixes up a batch's pairs when it sorts them by length."""
        import torch
        from torchmetrics.functional.text.bert import bert_score

        tokenizer, network = self._encoder
        ids = (tokenizer(as_text(words), truncation=True, max_length=MOST_TOKENS)["input_ids"] for words in pair)
        candidate, reference = (
            {"input_ids": (t := torch.tensor([each])), "attention_mask": torch.ones_like(t)} for each in ids
        )
        stand_in: Any = torch.nn.Identity()
        stand_in.config = network.config

        def embedded(_: Any, batch: dict[str, torch.Tensor]) -> torch.Tensor:
            return self._embedded(tuple(batch["input_ids"][0].tolist())).clone()

        with torch.random.fork_rng(devices=[]):  # its data loader draws a seed
            found: Any = bert_score(candidate, reference, model=stand_in, user_forward_fn=embedded)
        return float(found["f1"])

    def _embed(self, ids: tuple[int, ...]) -> Any:
        import torch

        layers = self._encoder[1](input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
        return layers[LAYERS.get(self._name, -1)]

    @cached_property
    def _encoder(self) -> tuple[Any, Any]:
        import torch
        import transformers

        from rsic.pretrained.loading import LOCAL, blaming, check_complete

        with self._base.opened() as folder, blaming(self._base, "cannot be loaded"), torch.random.fork_rng(devices=[]):
            network, found = transformers.AutoModel.from_pretrained(
                folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **LOCAL
            )
            check_complete(self._base, found["missing_keys"])
            # As in the authors' code, RoBERTa's first word gets the space that its other words have.
            return transformers.AutoTokenizer.from_pretrained(folder, add_prefix_space=True, **LOCAL), network.eval()
