"""What a model made of a caption, step by step. Shapes: I images, L steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from rsic.data.dataset import Words
from rsic.data.tokeniser import as_text
from rsic.data.vocabulary import END, START, Vocabulary
from rsic.decoding.rules import forbid
from rsic.models.base import Images, Model


@torch.no_grad()
def replay(
    model: Model, images: Images, captions: Sequence[Words], vocabulary: Vocabulary, max_words: int, top: int
) -> list[tuple[float, list[dict[str, Any]]]]:
    """For each caption: the geometric mean of its steps' probabilities and, if `top` is not 0, the steps.

    A caption's last step writes its end, unless `max_words` cut it off.
    """
    numbers = [[*vocabulary.encode(words), END][:max_words] for words in captions]
    written = pad_sequence([torch.tensor(row) for row in numbers], batch_first=True).to(images.device)  # [I, L]
    state = model.eval().start(model.encode(images[np.arange(len(images))]))
    chosen, likeliest, before = [], [], torch.full_like(written[:, 0], START)
    for words in written.T:
        logits, state = model.step(state, before)
        log_p = forbid(logits.float().log_softmax(dim=1), written[:, :0])
        chosen.append(log_p.gather(1, words[:, None])[:, 0])
        best, best_words = log_p.topk(min(top, len(vocabulary) - 2))
        likeliest.append((best_words.tolist(), best.exp().tolist()))
        before = words
    found = []
    for image, (row, log_ps) in enumerate(zip(numbers, torch.stack(chosen, dim=1).cpu(), strict=True)):
        steps = [
            _word(vocabulary, word, p)
            | {"likeliest": [_word(vocabulary, *each) for each in zip(rivals[image], shares[image], strict=True)]}
            for word, p, (rivals, shares) in zip(row if top else (), log_ps.exp().tolist(), likeliest, strict=False)
        ]
        found.append((log_ps[: len(row)].mean().exp().item(), steps))
    return found


def _word(vocabulary: Vocabulary, number: int, probability: float) -> dict[str, Any]:
    return {"word": as_text((vocabulary.words[number],)), "probability": round(probability, 4)}
