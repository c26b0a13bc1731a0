"""A pretrained model as a trial: zero-shot, or with LoRA. Its loop, losses and decoding are any decoder's."""

import hashlib
import math
from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers

from rsic.data.splits import Split
from rsic.data.subwords import tokens_per_word
from rsic.data.tokenizer import Tokenizer, words_of
from rsic.device import cache_few_kernels, full_gpu_reported, merge_freed_memory
from rsic.errors import InputError
from rsic.metrics.cider import Cider
from rsic.models.adapted import Adapted
from rsic.models.prefix import Prefix
from rsic.models.vision_language import FastVisionLanguage, PlainVisionLanguage
from rsic.pretrained.files import BaseModel
from rsic.pretrained.loading import LOCAL, blaming, check_fits, load_network
from rsic.pretrained.prompt import Prompt, prompt_of
from rsic.pretrained.tokenizer import PretrainedTokenizer
from rsic.pretrained.tower import bytes_of, drop, tower_of
from rsic.spec.settings import Decoding, TrialConfig
from rsic.training.decoder import DecoderTrial
from rsic.training.records import Task
from rsic.training.trial import ImageInputs


class PretrainedTrial(DecoderTrial):
    samples_for_search = 4  # decoding is costly here

    @classmethod
    def new_tokenizer(cls, task: Task, train: Split) -> Tokenizer:
        tokenizer = cls.load_tokenizer(task.config, {"tokens_per_word": 1.0}, task.base)
        tokenizer.tokens_per_word = tokens_per_word(tokenizer.encode, train, task.config.max_words)
        return tokenizer

    @classmethod
    def load_tokenizer(cls, config: TrialConfig, stored: Any, base: BaseModel | None = None) -> Tokenizer:
        assert base
        tokenizer = tokenizer_of(base) if config.language_model else _prompt(config, base).tokenizer()
        tokenizer.tokens_per_word = stored["tokens_per_word"]
        return tokenizer

    def prepare(self, task: Task, train: Split, val: Split, images: ImageInputs) -> None:
        self._val, self._val_images = val, replace(images, rows=np.array(val.rows))
        if not self.config.is_zero_shot:
            merge_freed_memory()
            cache_few_kernels()
            super().prepare(task, train, val, images)
            self._check_batch_fits(train)

    @full_gpu_reported()
    def train_epoch(self, epoch: int) -> dict[str, float | None]:
        measures: dict[str, float | None] = {"loss": None}
        if not self.config.is_zero_shot:
            measures |= self.trainer.train_epoch(epoch) | {"val_loss": self.trainer.validation_loss()}
        captions = super().caption(self._val_images, greedy := Decoding(self.config.max_words))
        self._validated[self._case(self._val_images, greedy)] = captions
        scored = [self._val.as_scored(words_of(text), self.tokenizer) for text in captions]
        return measures | {"val_cider": float(Cider(self._val.captions).scores(scored).mean())}

    def caption(self, images: ImageInputs, decoding: Decoding) -> list[str]:
        """Decoding is costly here, so the best epoch's validation captions are not written twice."""
        known = self._validated.get(self._case(images, decoding)) if self._validated else None
        return known or super().caption(images, decoding)

    def _case(self, images: ImageInputs, decoding: Decoding) -> Hashable:
        return hashlib.sha256(self.export()).digest(), images.rows.tobytes(), decoding

    @cached_property
    def _validated(self) -> dict[Hashable, list[str]]:
        return {}

    def checkpoint(self) -> bytes | None:  # type: ignore[override]
        return None if self.config.is_zero_shot else super().checkpoint()

    def build_model(self) -> Adapted:
        config, base = self.config, self._base
        network = load_network(base, reads_images=not config.language_model)
        model: Adapted
        if config.language_model:
            cells = self.widths.get("cells")
            model = Prefix(network, cells or self.widths["pooled"], bool(cells), config.lora_rank)
        elif base.is_fast:
            model = FastVisionLanguage(network, _prompt(config, base), config.lora_rank)
            drop(network, tower_of(network))
        else:
            model = PlainVisionLanguage(network, _prompt(config, base), config.lora_rank)
        most = self.tokenizer.most_tokens(config.max_words)
        if model.prompt_tokens + most > (context := getattr(self._sizes(model), "max_position_embeddings", math.inf)):
            raise InputError(
                f"{base.name} reads at most {context:,} tokens. The prompt has {model.prompt_tokens:,}, and a caption "
                f"may have {most:,}. Lower max_words."
            )
        check_fits(base, bytes_of(model) * (base.is_large or self.device.type == "cuda"), self.device)
        return model

    @cached_property
    def _base(self) -> BaseModel:
        assert self.base
        return self.base

    def _sizes(self, model: Any) -> Any:
        return model.network.config.get_text_config(decoder=True)

    def _check_batch_fits(self, train: Split) -> None:
        """An estimate of what the backward pass keeps, for a batch of captions of the mean length."""
        model: Any = self.model
        config, sizes, captions = self.config, self._sizes(model), [text for image in train.typed for text in image]
        rows = min(config.batch_size or 1, len(captions))
        words = sum(map(len, map(words_of, captions))) / len(captions)
        predicted = rows * self.tokenizer.tokens_per_word * min(words, config.max_words)
        shares_prompts = config.batch_by == "image" and not isinstance(model, PlainVisionLanguage)
        prompts = math.ceil(rows * len(train.rows) / len(captions)) if shares_prompts else rows
        inner = getattr(sizes, "intermediate_size", None) or 4 * sizes.hidden_size
        per_token = sizes.num_hidden_layers * (10 * sizes.hidden_size + 3 * inner) * model.network.dtype.itemsize
        logits = 4 * torch.float32.itemsize * len(self.tokenizer)
        needed = (prompts * model.prompt_tokens + predicted) * per_token + predicted * logits
        check_fits(
            self._base, int(needed), self.device, f"That is for a batch of {rows:,} captions: lower batch_size. "
        )


def _prompt(config: TrialConfig, base: BaseModel) -> Prompt:
    return prompt_of(base, config.image_size, config.prompt)


def tokenizer_of(base: BaseModel) -> PretrainedTokenizer:
    with base.opened(has_weights=False) as folder, blaming(base, "has no tokenizer that transformers can load"):
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
        size = transformers.AutoConfig.from_pretrained(folder, **LOCAL).get_text_config().vocab_size
    return PretrainedTokenizer(tokenizer, tokenizer.eos_token_id, size)
