"""`prefix`: a backbone's stored features, projected into the prompt of a pretrained language model (as in ClipCap).

Shapes: I images, F features, P prompt tokens, D the language model's width.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsic.models.adapted import PROMPT_TOKENS_AT_ONCE, Layout, Prompted
from rsic.models.base import Cells

PREFIX_TOKENS = 8
"""Pooled features become this many tokens. Of a grid or of regions, each cell becomes one."""
USUAL_CELLS = 49


class Prefix(Prompted):
    def __init__(self, network: Any, features: int, has_cells: bool, rank: int | None) -> None:
        super().__init__(network, rank)
        embeddings = self._embed(torch.arange(min(network.get_input_embeddings().num_embeddings, 1_000))).float()
        width = embeddings.shape[1]
        self.projection = nn.Sequential(
            nn.LayerNorm(features),
            nn.Linear(features, width),
            nn.GELU(),
            nn.Linear(width, width * (1 if has_cells else PREFIX_TOKENS)),
        )
        # The prefix has the mean and the spread of the model's own words.
        self.mean, self.scale = nn.Parameter(embeddings.mean(0)), nn.Parameter(embeddings.std(0))
        self.prompt_tokens = 1 + (USUAL_CELLS if has_cells else PREFIX_TOKENS)
        # A language model parks its spare attention on the first token, so that one must be a token that it knows.
        self._first = getattr(network.config.get_text_config(), "bos_token_id", None) or 0
        self.rows_at_once = min(PROMPT_TOKENS_AT_ONCE // self.prompt_tokens, 128)

    def prompt(self, features: Tensor | Cells) -> tuple[Tensor, Layout]:
        """An absent region is all zeros, and so becomes one learned token."""
        values = self.projection(features.values if isinstance(features, Cells) else features)
        rows = F.layer_norm(values.view(len(values), -1, len(self.scale)), self.scale.shape, self.scale, self.mean)
        first = self._embed(torch.full((len(rows), 1), self._first, device=rows.device))
        rows = torch.cat([first, rows.to(first.dtype)], dim=1)
        return rows, Layout.causal(rows.shape[1], rows.device)


@torch.no_grad()
def check_language_model(network: Any) -> None:
    """Raise an error unless the fast path gives the logits of the model's own `forward`."""
    with torch.random.fork_rng(devices=[]):
        model, features, caption = Prefix(network, 4, False, None), torch.randn(1, 4), [5, 6, 7]
    rows = torch.cat([model.prompt(features)[0], network.get_input_embeddings()(torch.tensor([caption]))], dim=1)
    if not model.agrees_with(network(inputs_embeds=rows).logits[0, -len(caption) - 1 :], features, caption):
        raise ValueError("its logits differ when captions share a prefix")
