"""Captioning many images by the method that `Decoding` names, and the token probabilities of given captions."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from rsic.data.dataset import Words
from rsic.data.ptb import as_text
from rsic.data.tokenizer import Tokenizer
from rsic.decoding.search import beam, forbid, sample
from rsic.models.base import Images, Model, OwnSearch
from rsic.spec.settings import Decoding

# A transformer caches megabytes of keys and values for each image.
IMAGES_AT_ONCE = 256


def write_captions(model: Model, images: Images, tokenizer: Tokenizer, decoding: Decoding) -> list[Words]:
    return [captions[0] for captions in write_candidates(model, images, tokenizer, decoding)]


@torch.no_grad()
def write_candidates(
    model: Model, images: Images, tokenizer: Tokenizer, decoding: Decoding, seeds: Sequence[int] = ()
) -> Iterator[list[Words]]:
    """For each image, the captions of its beam, best first, or its only caption. Each image has its own seed."""
    model.eval()
    at_once = min(max(model.rows_at_once // decoding.beam_width, 1), IMAGES_AT_ONCE)
    most_tokens = tokenizer.most_tokens(decoding.max_words)
    for start in range(0, len(images), at_once):
        features = images[np.arange(start, min(start + at_once, len(images)))]
        batch_seeds = (seeds or range(len(images)))[start : start + at_once] if decoding.temperature else ()
        if isinstance(model, OwnSearch):
            for beam_ids in model.search(features, tokenizer, decoding, batch_seeds):
                yield list(map(tokenizer.decode, beam_ids))
            continue
        rows = torch.arange(len(features), device=images.device)
        arguments = model, model.encode(features), rows, tokenizer, most_tokens
        if decoding.beam_width > 1:
            beams, scores = beam(*arguments, decoding.beam_width, decoding.length_penalty, decoding.no_repeat_ngram)
            sizes = (~scores.isneginf()).sum(dim=1).clamp(min=1).tolist()
            yield from (list(map(tokenizer.decode, ids[:n])) for ids, n in zip(beams.tolist(), sizes, strict=True))
        else:
            generators = [torch.Generator().manual_seed(seed) for seed in batch_seeds]
            captions = sample(*arguments, decoding.temperature, decoding.no_repeat_ngram, generators)
            yield from ([tokenizer.decode(ids)] for ids in captions.tolist())


@torch.no_grad()
def token_probabilities(
    model: Model, images: Images, captions: Sequence[Words], tokenizer: Tokenizer, max_words: int, top: int
) -> list[tuple[float, list[dict[str, Any]]]]:
    """For each caption: the geometric mean of its tokens' probabilities and, unless `top` is 0, a record of each step.

    A caption's last token is the end token, unless `max_words` truncated the caption.
    """

    def entry(token_id: int, probability: float) -> dict[str, Any]:
        return {"word": as_text((tokenizer.token(token_id),)), "probability": round(probability, 4)}

    encoded = [[*tokenizer.encode(words), tokenizer.end][: tokenizer.most_tokens(max_words)] for words in captions]
    targets = pad_sequence(list(map(torch.tensor, encoded)), True, tokenizer.end).to(images.device)  # [I, L]
    state = model.eval().start(model.encode(images[np.arange(len(images))]))
    chosen, likeliest, previous = [], [], torch.full_like(targets[:, 0], tokenizer.start)
    for tokens in targets.T:
        logits, state = model.step(state, previous)
        log_p = forbid(logits.float().log_softmax(dim=1), tokenizer, targets[:, :0])
        chosen.append(log_p.gather(1, tokens[:, None])[:, 0])
        best, best_tokens = log_p.topk(min(top, len(tokenizer) - len(tokenizer.banned)))
        likeliest.append((best_tokens.tolist(), best.exp().tolist()))
        previous = tokens
    found = []
    for image, (ids, log_ps) in enumerate(zip(encoded, torch.stack(chosen, dim=1).cpu(), strict=True)):
        steps = [
            entry(token, p) | {"likeliest": list(map(entry, top_ids[image], top_ps[image]))}
            for token, p, (top_ids, top_ps) in zip(ids if top else (), log_ps.exp().tolist(), likeliest, strict=False)
        ]
        found.append((log_ps[: len(ids)].mean().exp().item(), steps))
    return found
