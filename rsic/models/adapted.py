"""A frozen pretrained network with LoRA adapters, and the fast path for any decoder that continues a prompt.

In the fast path each image has one row: its prompt, and then its captions as a prefix tree. A token attends only to
the prompt and to its ancestors, and its position is its depth. So the prompt is computed once for all the captions.

Shapes: I images, P prompt tokens, T tokens in a row, B captions, D the network's width, K the vocabulary's size.
"""

import warnings
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import DynamicCache
from transformers.pytorch_utils import Conv1D

from rsic.models.base import Batch, Model, Output, State, send
from rsic.pretrained.adapter import ALPHA_PER_RANK, PEFT_PREFIX

# Decoding takes as many captions at once as have this many prompt tokens, whose keys and values it must hold.
PROMPT_TOKENS_AT_ONCE = 4_096
# The largest difference in logits that is put down to rounding, as a share of their range.
_ROUNDING = {torch.float32: 1e-4, torch.bfloat16: 3e-2}


class Adapted(Model[Any]):
    """Its state is only what is trained. The adapters have the names that peft gives them in its own files."""

    prompt_tokens: int

    def __init__(self, network: Any, rank: int | None) -> None:
        super().__init__()
        self.network = network
        if rank:
            add_adapters(network, rank)

    def train(self, mode: bool = True) -> "Adapted":
        """The frozen network keeps its dropout off, so the captions of an image can share their prefixes."""
        return super().train(False)

    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        return {
            name.replace("network.", PEFT_PREFIX, 1).replace(".default.", "."): weights.detach()
            for name, weights in self.named_parameters()
            if weights.requires_grad
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:  # type: ignore[override]
        own = self.state_dict()
        if {name: each.shape for name, each in own.items()} != {name: each.shape for name, each in state.items()}:
            raise ValueError("its tensors are not those of this model's adapters")
        for name, weights in own.items():
            weights.copy_(state[name])


def add_adapters(network: Any, rank: int) -> None:
    """On each linear layer of the language model's attention."""
    import peft

    decoder = set(network.get_decoder().modules())
    targets = [
        name
        for name, module in network.named_modules()
        if module in decoder
        and isinstance(module, nn.Linear | Conv1D)
        and ("attn" in name or "attention" in name.lower())
        if not any(part in name for part in ("image_encoder.", "vision_"))
    ]
    with warnings.catch_warnings(action="ignore"):  # peft says that it has noticed GPT-2's transposed weights
        peft.inject_adapter_in_model(
            peft.LoraConfig(r=rank, lora_alpha=ALPHA_PER_RANK * rank, target_modules=targets), network
        )
    for weights in network.parameters():
        if weights.requires_grad:  # small updates would be lost in bf16
            weights.data = weights.data.float()


def merge_adapters(network: Any) -> None:
    from peft.tuners.lora import LoraLayer

    for name, layer in [(name, each) for name, each in network.named_modules() if isinstance(each, LoraLayer)]:
        layer.merge()
        network.set_submodule(name, layer.get_base_layer())
    vars(network).pop("peft_config", None)


class Layout(NamedTuple):
    """How the decoder reads a prompt. It is the same for every image."""

    positions: Tensor
    """[1, P], or [axes, 1, P] where an image's tokens have a row and a column."""
    sees: Tensor
    """[P, P], whether a token attends to another."""

    @classmethod
    def causal(cls, length: int, device: torch.device) -> "Layout":
        positions = torch.arange(length, device=device)
        return cls(positions[None], positions[:, None] >= positions)


class Prompted(Adapted):
    @abstractmethod
    def prompt(self, features: Any) -> tuple[Tensor, Layout]:
        """The embeddings, [I, P, D], and their layout."""

    def forward(self, batch: Batch) -> Output:
        prompt, layout = self.prompt(batch.features)
        (images, length, _), prefixes = prompt.shape, batch.prefixes
        # The root of a tree, which holds the start token, is the prompt's last token.
        columns, depths, sees = _tree(prefixes.image_of, prefixes.parents, prefixes.counts, images)
        tokens = batch.inputs.new_zeros(depths.shape).index_put_(
            (prefixes.image_of, columns), batch.inputs[prefixes.owners]
        )
        rows = torch.cat([prompt, self._embed(tokens[:, 1:])], dim=1)
        mask = F.pad(layout.sees, (0, tokens.shape[1] - 1) * 2).repeat(images, 1, 1)
        mask[:, length:, :length], mask[:, length:, length:] = True, sees[:, 1:, 1:]
        order = _continued(Layout.causal(length, rows.device).positions, depths[:, 1:])
        hidden = self._decode(rows, _continued(layout.positions, depths[:, 1:]), mask, order)
        places = prefixes.image_of * rows.shape[1] + columns + (length - 1)
        logits = self._logits(hidden.flatten(0, 1).index_select(0, places))
        return Output(logits.index_select(0, prefixes.of_word))

    def encode(self, features: Any) -> State:
        """The last prompt token's output and position, and each layer's keys and values."""
        prompt, layout = self.prompt(features)
        (images, length, _), cache = prompt.shape, DynamicCache()
        positions = _continued(layout.positions, layout.positions.new_zeros(images, 0))
        order = Layout.causal(length, prompt.device).positions
        hidden = self._decode(prompt, positions, layout.sees[None], order, cache)
        return hidden[:, -1], positions[..., -1].movedim(-1, 0), *_tensors_of(cache)

    def start(self, encoded: State) -> State:
        return encoded

    def step(self, state: State, tokens: Tensor) -> tuple[Tensor, State]:
        """The first step reads no token, because the prompt's output predicts the first one. It empties that."""
        hidden, position, *cached = state
        if hidden.shape[1]:
            return self._logits(hidden), (hidden[:, :0], position, *cached)
        cache: Any = DynamicCache()
        position = position + 1
        for number, (keys, values) in enumerate(zip(cached[::2], cached[1::2], strict=True)):
            cache.update(keys[:, :, :0], values[:, :, :0], number)
            cache.layers[number].keys, cache.layers[number].values = keys, values  # `update` would copy them
        order = Layout.causal(length := cached[0].shape[2] + 1, tokens.device).positions
        mask = torch.ones(1, 1, length, dtype=torch.bool, device=tokens.device)
        output = self._decode(self._embed(tokens[:, None]), position.movedim(0, -1)[..., None], mask, order, cache)
        return self._logits(output[:, 0]), (hidden, position, *_tensors_of(cache))

    def agrees_with(self, expected: Tensor, features: Tensor, caption: list[int]) -> bool:
        """Whether a caption gets these logits, step by step and in a tree, beside a branch that it must not see."""
        in_tree = self(batch_of(features, [caption[0], *caption[:0:-1]], caption)).logits[1::2]
        stepped = torch.cat([logits for logits, _ in self.steps(batch_of(features, caption))])
        error = max(float((found - expected).abs().max()) for found in (in_tree, stepped))
        return error <= _ROUNDING[self.network.dtype] * float(expected.max() - expected.min())

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(tokens)

    def _logits(self, hidden: Tensor) -> Tensor:
        logits = self.network.get_output_embeddings()(hidden).float()
        cap = getattr(self.network.config, "final_logit_softcapping", None)  # Gemma 2
        return (logits / cap).tanh() * cap if cap else logits

    def _decode(self, rows: Tensor, positions: Tensor, sees: Tensor, order: Tensor, cache: Any = None) -> Tensor:
        """`sees` is [I, queries, keys]. `order`, [I, keys], counts the tokens before each one, for a sliding window."""
        decoder, config = self.network.get_decoder(), self.network.config.get_text_config()

        def additive(allowed: Tensor) -> Tensor:
            return rows.new_zeros(allowed.shape).masked_fill_(~allowed, torch.finfo(rows.dtype).min)[:, None]

        mask: Any = additive(sees)
        if window := getattr(config, "sliding_window", None):
            near = additive(sees & (order[:, -rows.shape[1] :, None] - order[:, None] < window))
            mask = {"full_attention": mask, "sliding_attention": near} if hasattr(config, "layer_types") else near
        options = {"cache": cache, "use_cache": cache is not None}
        return decoder(inputs_embeds=rows, attention_mask=mask, position_ids=positions, **options).last_hidden_state


def batch_of(features: Tensor, *captions: list[int]) -> Batch:
    """Captions of one length, for one image. The targets have no meaning."""
    inputs = np.array([[0, *ids] for ids in captions]).T.ravel()
    return Batch.of(
        features, np.zeros(len(captions), np.int64), inputs, inputs, [len(captions)] * (len(captions[0]) + 1)
    )


def _tree(image_of: Tensor, parents: Tensor, counts: list[int], images: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each prefix's column in its image's tree; each column's depth, [I, C]; and what it attends to, [I, C, C]."""
    image, parent = image_of.cpu().numpy(), parents.cpu().numpy()
    sizes, columns = np.bincount(image, minlength=images), np.empty_like(image)
    columns[image.argsort(kind="stable")] = np.arange(len(image)) - np.repeat(sizes.cumsum() - sizes, sizes)
    depths, sees = np.zeros((images, sizes.max()), np.int64), np.tile(np.eye(sizes.max(), dtype=bool), (images, 1, 1))
    for depth, level in enumerate(np.split(np.arange(len(image)), np.cumsum(counts)[:-1])[1:], 1):
        depths[image[level], columns[level]] = depth
        sees[image[level], columns[level]] |= sees[image[level], columns[parent[level]]]
    return *send([columns, depths], image_of.device), send([sees], image_of.device)[0]  # type: ignore[return-value]


def _continued(positions: Tensor, depths: Tensor) -> Tensor:
    """A prompt's positions, [..., 1, P], followed by those of tokens at these depths, [I, C]."""
    prompt = positions.expand(*positions.shape[:-2], len(depths), -1)
    return torch.cat([prompt, prompt[..., -1:] + depths], dim=-1)


def _tensors_of(cache: Any) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
