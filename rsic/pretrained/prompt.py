"""What a vision-language model reads before a caption. Training, captioning and the export all take it from here."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from rsic.errors import InputError
from rsic.pretrained.files import BaseModel
from rsic.pretrained.loading import LOCAL, blaming
from rsic.pretrained.tokenizer import PretrainedTokenizer

INSTRUCTION = "Describe this aerial image in one sentence."
# Without a chat template, a model continues its prompt. So the prompt is empty, unless the model knows a task by name.
TASKS = {"paligemma": "caption en", "florence2": "<CAPTION>"}
# For a tower that takes any size.
USUAL_SIDE = 448

_REPLY = "REPLY-7f3a"
_CONTEXT_CHARACTERS = 16


@dataclass(frozen=True)
class Prompt:
    config: Any
    processor: Any
    side: int
    instruction: str
    own_side: int | None
    """The size that the tower was trained at. None if it takes any size."""

    @classmethod
    def of(cls, base: BaseModel, side: int | None, instruction: str | None) -> "Prompt":
        with base.opened(has_weights=False) as folder, blaming(base, "has no processor that transformers can load"):
            config = transformers.AutoConfig.from_pretrained(folder, **LOCAL)
            processor = transformers.AutoProcessor.from_pretrained(folder, **LOCAL)
            if not isinstance(processor, transformers.ProcessorMixin):  # a pair of an encoder and a decoder has none
                parts = transformers.AutoImageProcessor, transformers.AutoTokenizer
                pair = transformers.TrOCRProcessor  # type: ignore[attr-defined]
                processor = pair(*(part.from_pretrained(folder, **LOCAL) for part in parts))
            own_side = _own_side(processor.image_processor)
            _resize(processor, side := side or own_side or USUAL_SIDE)
        for token in (each.content for each in processor.tokenizer.added_tokens_decoder.values() if each.special):
            if token in (instruction or "") and processor.chat_template:
                raise InputError(f"prompt: it holds {token}, which rsic adds where the model needs it. Remove that.")
        if instruction and config.model_type == "vision-encoder-decoder":
            raise InputError(f"prompt: {base.name} reads only the image. Remove the prompt.")
        usual = INSTRUCTION if processor.chat_template else TASKS.get(config.model_type, "")
        return cls(config, processor, side, instruction or usual, own_side)

    @cached_property
    def text(self) -> str:
        """The instruction within the chat template, up to where the reply begins."""
        return self._chat(add_generation_prompt=True) if self.processor.chat_template else self.instruction

    def tokenizer(self) -> PretrainedTokenizer:
        """The chat template shows what comes between the prompt and a reply, and which token ends a reply."""
        tokenizer, language = self.processor.tokenizer, self.config.get_text_config(decoder=True)
        ends = [tokenizer.sep_token_id if self._is_bert else None, tokenizer.eos_token_id, language.eos_token_id]
        context, lead = "", " " * bool(self.text and self.config.model_type not in TASKS)
        if self.processor.chat_template:
            before, _, after = self._chat({"role": "assistant", "content": [_text(_REPLY)]}).rpartition(_REPLY)
            special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
            ends = [each for each in tokenizer(after, add_special_tokens=False)["input_ids"] if each in special] + ends
            context, lead = self.text[-_CONTEXT_CHARACTERS:], " " * (before.endswith(" ") and self.text[-1] != " ")
        end = next(each for each in ends if each is not None)
        return PretrainedTokenizer(tokenizer, end, language.vocab_size, context, lead)

    def inputs(self, images: Sequence[NDArray[np.uint8]]) -> dict[str, Tensor]:
        """For images of [side, side, 3]. All rows have one length, so nothing is padded."""
        pictures = [Image.fromarray(image) for image in images]
        if self.config.model_type == "vision-encoder-decoder":
            return dict(self.processor.image_processor(pictures, return_tensors="pt"))
        bos = self.processor.tokenizer.bos_token
        found = self.processor(
            images=[[picture] for picture in pictures] if self.processor.chat_template else pictures,
            text=[self.text] * len(pictures),
            add_special_tokens=not (bos and self.text.startswith(bos)),
            return_tensors="pt",
        )
        return {name: value for name, value in found.items() if name != "labels"}

    def open_ended(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """BERT's tokenizer closes a text with its end token, where the decoder must go on."""
        if not self._is_bert or "input_ids" not in inputs:
            return inputs
        ids = inputs["input_ids"][:, :-1].clone()
        if self.config.model_type == "blip":  # its own `generate` does the same
            ids[:, 0] = self.config.text_config.bos_token_id
        return inputs | {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    @property
    def _is_bert(self) -> bool:
        return self.processor.tokenizer.sep_token == "[SEP]"

    def _chat(self, *replies: dict[str, Any], **options: bool) -> str:
        question = {"role": "user", "content": [{"type": "image"}, _text(self.instruction)]}
        return self.processor.apply_chat_template([question, *replies], tokenize=False, **options)


@lru_cache(maxsize=4)
def prompt_of(base: BaseModel, side: int | None, instruction: str | None) -> Prompt:
    """None is the model's own size, or its usual instruction."""
    return Prompt.of(base, side, instruction)


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _own_side(images: Any) -> int | None:
    settings = images.to_dict()
    size = settings.get("max_image_size") or (settings.get("do_center_crop") and settings["crop_size"])
    size = size or settings.get("size") or {}
    return None if _counts_pixels(settings) else size.get("height") or min(size.values(), default=None)


def _counts_pixels(settings: dict[str, Any]) -> bool:
    """Qwen's processors take any size, between two numbers of pixels."""
    return "merge_size" in settings


def _resize(processor: Any, side: int) -> None:
    """One crop of this size, resized as rsic resizes. By default, a processor may enlarge a tile and cut it up."""
    settings, own = processor.image_processor.to_dict(), _own_side(processor.image_processor)
    changes: dict[str, Any] = {"resample": Image.Resampling.BILINEAR, "do_image_splitting": False}
    changes |= {"do_pan_and_scan": False, "crop_to_patches": False}
    for key in ("size", "crop_size", "max_image_size"):
        changes[key] = dict.fromkeys(settings.get(key) or (), side**2 if _counts_pixels(settings) else side) or None
    if own and "max_image_size" in settings:
        processor.image_seq_len = processor.image_seq_len * side**2 // own**2
    changed = settings | {key: value for key, value in changes.items() if key in settings}
    processor.image_processor = type(processor.image_processor).from_dict(changed)
