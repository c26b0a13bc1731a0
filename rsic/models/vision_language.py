"""A pretrained vision-language model as a captioner: the fast path, the plain path, and the test between them.

Shapes: I images, B captions, L caption tokens, P prompt tokens, D the language model's width.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rsic.data.tokenizer import Tokenizer
from rsic.errors import describe
from rsic.models.adapted import PROMPT_TOKENS_AT_ONCE, Adapted, Layout, Prompted, batch_of
from rsic.models.base import Batch, Output, OwnSearch, State
from rsic.pretrained.prompt import Prompt
from rsic.pretrained.tower import image_tokens, inputs_for, intercepted, packed, unpacked, with_captions
from rsic.spec.settings import Decoding


class FastVisionLanguage(Prompted):
    """It reads the stored output of the vision tower, [I, tokens, D]."""

    def __init__(self, network: Any, prompt: Prompt, rank: int | None) -> None:
        super().__init__(network, rank)
        # The model itself shows how it lays out its prompt: it is run without the image, as far as its decoder.
        inputs = inputs_for(network, prompt, np.zeros((1, prompt.side, prompt.side, 3), np.uint8))
        text = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
        with torch.no_grad():
            seen = intercepted(network.get_decoder(), network, text | {"use_cache": False}, is_before=True)
        layout, mask = Layout.causal(length := inputs["input_ids"].shape[1], network.device), seen.get("attention_mask")
        mask = mask["full_attention"] if isinstance(mask, dict) else mask
        has_mask = mask is not None and mask.ndim == 4
        self.embeddings, self.is_image = (
            torch.nn.Buffer(seen["inputs_embeds"]),
            torch.nn.Buffer(inputs["input_ids"] == network.config.image_token_id),
        )
        self.positions = torch.nn.Buffer(layout.positions if seen.get("position_ids") is None else seen["position_ids"])
        self.sees = torch.nn.Buffer(
            (mask if mask.dtype == torch.bool else mask == 0)[0, 0] if has_mask else layout.sees
        )
        self.prompt_tokens, self.rows_at_once = length, max(PROMPT_TOKENS_AT_ONCE // length, 1)

    def prompt(self, features: Tensor) -> tuple[Tensor, Layout]:
        rows = self.embeddings.expand(len(features), -1, -1)
        return rows.masked_scatter(self.is_image[..., None], features.to(rows.dtype)), Layout(self.positions, self.sees)


class PlainVisionLanguage(Adapted, OwnSearch):
    """transformers' own `forward`, with a row for each caption, and its `generate`. It reads pixels, [I, S, S]."""

    def __init__(self, network: Any, prompt: Prompt, rank: int | None) -> None:
        super().__init__(network, rank)
        self._prompt, self._end = prompt, prompt.tokenizer().end
        ids = prompt.inputs([np.zeros((prompt.side, prompt.side, 3), np.uint8)]).get("input_ids")
        self.prompt_tokens = 1 if ids is None else ids.shape[1]
        self.rows_at_once = min(max(PROMPT_TOKENS_AT_ONCE // self.prompt_tokens, 1), 16)

    def forward(self, batch: Batch) -> Output:
        steps = torch.cat([batch.inputs.new_full((rows,), step) for step, rows in enumerate(batch.running)])
        # Padding comes last, so no token of a caption attends to it.
        ids = batch.inputs.new_full((len(batch.image_of), len(batch.running)), self._end)
        ids[batch.caption_of, steps] = batch.inputs
        return Output(self._logits(batch.features[batch.image_of], ids[:, 1:])[batch.caption_of, steps].float())

    def encode(self, features: Tensor) -> State:
        return (features,)

    def start(self, encoded: State) -> State:
        return encoded[0], encoded[0].new_zeros(len(encoded[0]), 0, dtype=torch.int64)

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """It has no cache. Only SCST and word probabilities use it."""
        pixels, ids = state[0], torch.cat([state[1], tokens[:, None]], dim=1)
        return self._logits(pixels, ids[:, 1:])[:, -1].float(), (pixels, ids)

    def search(
        self, features: Tensor, tokenizer: Tokenizer, decoding: Decoding, seeds: Sequence[int]
    ) -> list[list[Any]]:
        if not decoding.temperature:
            return self._generate(features, tokenizer, decoding)
        found = []
        for pixels, seed in zip(features.split(1), seeds, strict=True):
            with torch.random.fork_rng(devices=[pixels.device] * pixels.is_cuda):
                torch.manual_seed(seed)
                found += self._generate(pixels, tokenizer, decoding)
        return found

    def _generate(self, features: Tensor, tokenizer: Tokenizer, decoding: Decoding) -> list[list[Any]]:
        inputs = inputs_for(self.network, self._prompt, unpacked(features))
        set_generation(self.network, tokenizer, decoding, decoding.beam_width)
        # BLIP's `generate` writes into its input, so the prompt's length is read from a copy.
        before = with_captions(self.network, self._prompt, inputs, None)
        rows, ids = self.network.generate(**inputs), before.get("decoder_input_ids", before.get("input_ids"))
        captions = [[*row, tokenizer.end] for row in rows[:, ids.shape[1] :].tolist()]  # type: ignore[union-attr]
        captions, width = [row[: row.index(tokenizer.end)] for row in captions], decoding.beam_width
        return [captions[first : first + width] for first in range(0, len(captions), width)]

    def _logits(self, features: Tensor, ids: Tensor) -> Tensor:
        """[B, L + 1, K], for caption tokens [B, L]."""
        inputs = with_captions(
            self.network, self._prompt, inputs_for(self.network, self._prompt, unpacked(features)), ids
        )
        return self.network(**inputs, use_cache=False).logits[:, -ids.shape[1] - 1 :]


def set_generation(network: Any, tokenizer: Tokenizer, decoding: Decoding, returned: int = 1) -> None:
    """Make `generate` decode as rsic does. The model's own defaults, such as sampling, are replaced."""
    own = network.generation_config
    options: dict[str, Any] = {"do_sample": bool(decoding.temperature), "num_beams": decoding.beam_width}
    if decoding.temperature:
        options |= {"temperature": decoding.temperature, "top_k": 0}
    if decoding.beam_width > 1:
        options |= {"length_penalty": decoding.length_penalty, "num_return_sequences": returned}
    settings = type(own)(
        bos_token_id=own.bos_token_id,
        decoder_start_token_id=own.decoder_start_token_id,
        eos_token_id=tokenizer.end,
        pad_token_id=tokenizer.end,
        suppress_tokens=list(tokenizer.banned),
        max_new_tokens=tokenizer.most_tokens(decoding.max_words),
        no_repeat_ngram_size=decoding.no_repeat_ngram,
        **options,
    )
    for module in network.modules():  # BLIP generates with its decoder's settings
        if getattr(module, "generation_config", None) is not None:
            module.generation_config = settings


@torch.no_grad()
def why_not_fast(network: Any, prompt: Prompt) -> str | None:
    """Run both paths on a test image and two captions. None if they agree. It raises if the plain path fails."""
    pixels = np.random.default_rng(0).integers(0, 256, (1, prompt.side, prompt.side, 3), np.uint8)
    tokenizer, plain = prompt.tokenizer(), PlainVisionLanguage(network, prompt, None)
    caption = tokenizer.encode(("a", "road", "near", "trees"))[:3]
    expected = plain(batch_of(torch.as_tensor(packed(pixels)), caption)).logits
    try:
        fast, tokens = FastVisionLanguage(network, prompt, None), image_tokens(network, prompt, pixels)
        is_equal = fast.agrees_with(expected, tokens, caption)
    except Exception as error:
        return f"its language model does not take image tokens as a prompt ({describe(error)[:120]})"
    return None if is_equal else "its logits differ when captions share a prompt"
