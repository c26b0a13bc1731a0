"""The captioner of Zhao et al. (`retrieval`), and its ablation V (`transformer`), which reads no retrieved captions.

An image's keys and values are projected once, and all the tokens of all its captions attend to them as one group.
Shapes: I images, B captions, N tokens in step order, C cells, D the model's width.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from rsic.models.base import Batch, Cells, Model, ModelSizes, Output, PerImage, State
from rsic.models.layers import Attention, Denoiser, FeedForward, Groups, VisualEncoder, sinusoids
from rsic.models.onednn import Linear


class _DecoderLayer(nn.Module):
    def __init__(self, sizes: ModelSizes, dropout: float, sources: int) -> None:
        super().__init__()
        self.own = Attention(sizes, dropout)
        self.sources = nn.ModuleList(Attention(sizes, dropout) for _ in range(sources))
        self.feed_forward = FeedForward(sizes, dropout)


class Transformer(Model[Cells]):
    def __init__(self, sizes: ModelSizes, dropout: float, retrieves: bool = False) -> None:
        super().__init__()
        self.encoder = VisualEncoder(sizes, dropout)
        self.denoiser = Denoiser(sizes, dropout) if retrieves else None
        self.embedding = nn.Embedding(sizes.vocabulary, sizes.hidden)
        self.layers: Any = nn.ModuleList(_DecoderLayer(sizes, dropout, 1 + retrieves) for _ in range(sizes.layers))
        self.output = Linear(sizes.hidden, sizes.vocabulary)

    def encode(self, features: Cells) -> State:
        visual = self.encoder(features)
        sources = [visual] if self.denoiser is None else [visual, self.denoiser(visual, features)]
        memories = (
            attention.keys_and_values(source)
            for layer in self.layers
            for attention, source in zip(layer.sources, sources, strict=True)
        )
        return (PerImage((features.is_real, *memories), torch.arange(len(features), device=features.device)),)

    def start(self, encoded: State) -> State:
        """The images, and each layer's empty key-value cache: [B, 0, 2D]."""
        (images,) = encoded
        return images, *(
            images.tensors[1].new_zeros(len(images.image_of), 0, 2 * self.output.in_features) for _ in self.layers
        )

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        images, *caches = state
        captions = Groups(torch.arange(len(tokens), device=tokens.device), len(tokens), 1)
        by_image = Groups.of(images.image_of, len(images.tensors[0]))
        position = tokens.new_full((1,), caches[0].shape[1])
        logits, caches = self._decode(tokens, position, captions, by_image, images.tensors, caches)
        return logits, (images, *caches)

    def forward(self, batch: Batch) -> Output:
        """A row for each prefix, so captions share the dropout masks of their common prefix."""
        (images,), prefixes = self.encode(batch.features), batch.prefixes
        captions = Groups.of(batch.caption_of, len(batch.image_of), len(batch.running))
        captions = replace(captions, shared=(prefixes.of_word, prefixes.owners))
        by_image = Groups.of(prefixes.image_of, len(batch.features), prefixes.most_of_an_image)
        tokens, positions = batch.inputs[prefixes.owners], captions.places[prefixes.owners] % captions.longest
        logits, _ = self._decode(tokens, positions, captions, by_image, images.tensors, caches=())
        return Output(logits.index_select(0, prefixes.of_word))

    def _decode(
        self,
        tokens: Tensor,
        positions: Tensor,
        captions: Groups,
        by_image: Groups,
        encoded: Sequence[Tensor],
        caches: Sequence[Tensor],
    ) -> tuple[Tensor, list[Tensor]]:
        """Decode complete captions or, with `caches`, one more token of each. Return logits and the new caches."""
        is_real, memories = encoded[0], iter(encoded[1:])
        rows, new_caches = self.embedding(tokens) + sinusoids(positions, self.output.in_features), []
        for number, layer in enumerate(self.layers):
            current = captions.pad(layer.own.keys_and_values(rows))
            new_caches.append(torch.cat([caches[number], current], dim=1) if caches else current)
            rows = layer.own.of_rows(rows, captions, new_caches[-1], is_causal=not caches)
            for attention in layer.sources:
                rows = attention.of_rows(rows, by_image, next(memories), is_real)
            rows = layer.feed_forward(rows)
        return self.output(rows), new_caches


class Retrieval(Transformer):
    def __init__(self, sizes: ModelSizes, dropout: float) -> None:
        super().__init__(sizes, dropout, retrieves=True)
