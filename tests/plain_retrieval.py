"""Zhao et al.'s captioner and a beam search, written the plain way. rsic must equal them, and is timed against them.

Captions are padded, each one brings its own copy of the image and of the retrieved captions, and nothing is cached.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

from tests.zoo import END, START, UNKNOWN


class Attend(nn.Module):
    def __init__(self, width, heads, dropout):
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)

    def forward(self, queries, source, residual, **masks):
        return self.norm(
            residual + self.dropout(self.attention(queries, source, source, need_weights=False, **masks)[0])
        )


class Feed(nn.Module):
    def __init__(self, width, inner, dropout):
        super().__init__()
        self.widen, self.narrow = nn.Linear(width, inner), nn.Linear(inner, width)
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(width)

    def forward(self, x):
        return self.norm(x + self.dropout(self.narrow(F.relu(self.widen(x)))))


class PlainRetrieval(nn.Module):
    def __init__(self, config, features, vocabulary):
        super().__init__()
        width, dropout = config.hidden_size, config.dropout

        def stack(attentions):
            return nn.ModuleList(
                nn.ModuleList(
                    [Attend(width, config.heads, dropout) for _ in range(attentions)]
                    + [Feed(width, config.feed_forward_size, dropout)]
                )
                for _ in range(config.layers)
            )

        self.projection, self.output = nn.Linear(features, width), nn.Linear(width, vocabulary)
        self.retrieved_embedding, self.embedding = nn.Embedding(vocabulary, width), nn.Embedding(vocabulary, width)
        self.encoder, self.denoiser, self.decoder = stack(1), stack(1), stack(3)
        angles = torch.arange(config.max_words + 1)[:, None] * torch.exp(
            torch.arange(0, width, 2) * -math.log(1e4) / width
        )
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1), persistent=False)

    def encode(self, cells, is_real, retrieved):
        """[B, C, F], [B, C] and [B, captions, words] to V, T and the mask of their padding."""
        visual, padding = self.projection(cells), None if is_real.all() else ~is_real
        for attend, feed in self.encoder:
            visual = feed(attend(visual, visual, visual, key_padding_mask=padding))
        text = (self.retrieved_embedding(retrieved) + self.positions[: retrieved.shape[2]]).flatten(1, 2)
        text_padding, residual = retrieved.flatten(1) == END, 0  # T0 has a row for each word, so it is no residual
        for attend, feed in self.denoiser:
            text = residual = feed(attend(visual, text, residual, key_padding_mask=text_padding))
            text_padding = padding
        return visual, text, padding

    def decode(self, words, visual, text, padding):
        x = self.embedding(words) + self.positions[: words.shape[1]]
        later = nn.Transformer.generate_square_subsequent_mask(words.shape[1], words.device)
        for own, over_visual, over_text, feed in self.decoder:
            x = own(x, x, x, attn_mask=later, is_causal=True)
            x = over_visual(x, visual, x, key_padding_mask=padding)
            x = feed(over_text(x, text, x, key_padding_mask=padding))
        return x

    def forward(self, cells, is_real, retrieved, words):
        return self.output(self.decode(words, *self.encode(cells, is_real, retrieved)))

    @torch.no_grad()
    def beam(self, cells, is_real, retrieved, max_words, width, length_penalty=0.0):
        """For one image, which is encoded once."""
        encoded = self.encode(cells[None], is_real[None], retrieved[None])

        def next_log_p(prefixes):
            shared = (None if part is None else part.expand(len(prefixes), *part.shape[1:]) for part in encoded)
            return self.output(self.decode(torch.tensor(prefixes, device=cells.device), *shared)[:, -1]).log_softmax(1)

        return plain_beam(next_log_p, max_words, width, length_penalty)


def plain_beam(next_log_p, max_words, width, length_penalty=0.0):
    """Pairs of a score and a caption, best first. A caption that has ended keeps its place until it is outscored."""
    beams = [(0.0, [START])]
    for _ in range(max_words):
        if not (live := [(score, words) for score, words in beams if words[-1] != END]):
            break
        log_p = next_log_p([words for _, words in live])
        log_p[:, [START, UNKNOWN]] = -math.inf
        gains, children = (part.tolist() for part in log_p.topk(min(width, log_p.shape[1])))
        beams = [(score, words) for score, words in beams if words[-1] == END]
        for (score, words), row, offers in zip(live, gains, children, strict=True):
            beams += [
                (score + gain, [*words, word]) for gain, word in zip(row, offers, strict=True) if gain > -math.inf
            ]
        beams = sorted(beams, reverse=True)[:width]
    return sorted(((score / (len(words) - 1) ** length_penalty, words[1:]) for score, words in beams), reverse=True)


def for_each_caption(batch):
    """A batch's cells, their mask and the retrieved captions, as a loader of single captions would give them."""
    return [part[batch.image_of] for part in (batch.features.values, batch.features.is_real, batch.features.retrieved)]


def plain_loss(logits, targets, is_word):
    return F.cross_entropy(logits[is_word], targets[is_word], reduction="sum") / len(targets)


def plain_scst(plain, cells, reward, k, max_words):
    """The loss of `k` samples for each image against their mean reward. Each step decodes the whole captions again."""
    images = [part.repeat_interleave(k, dim=0) for part in (cells.values, cells.is_real, cells.retrieved)]
    marks = torch.tensor([START, UNKNOWN], device=cells.device)
    words = torch.full((len(images[0]), 1), START, device=cells.device)
    with torch.no_grad():
        encoded = plain.encode(*images)
        while words.shape[1] <= max_words and (words[:, -1] != END).any():
            logits = plain.output(plain.decode(words, *encoded)[:, -1]).index_fill(1, marks, -math.inf)
            words = torch.cat([words, logits.softmax(1).multinomial(1).masked_fill(words[:, -1:] == END, END)], dim=1)
    rewards = reward(words[:, 1:].unflatten(0, (-1, k)))
    log_p = plain(*images, words[:, :-1]).index_fill(2, marks, -math.inf).log_softmax(2).gather(2, words[:, 1:, None])
    log_p = (log_p[:, :, 0] * (words[:, :-1] != END)).sum(1)
    return -((rewards - rewards.mean(1, keepdim=True)).flatten() * log_p).mean()


def plain_twin(model, config):
    """The plain model with the weights, device and mode of rsic's."""
    plain = PlainRetrieval(config, model.encoder.projection.in_features, model.output.out_features)
    plain.load_state_dict(as_plain(model.state_dict(), config.layers))
    return plain.to(model.output.weight.device).train(model.training)


def as_plain(tensors, layers):
    """rsic's weights, or their gradients, under the plain model's names."""
    found = {"embedding.weight": tensors["embedding.weight"]}
    found["retrieved_embedding.weight"] = tensors["denoiser.embedding.weight"]
    sources = {"projection.": ["encoder.projection"], "output.": ["output"]}
    for n in range(layers):
        denoiser = f"denoiser.layers.{n - 1}" if n else "denoiser.first"
        for theirs, ours, attentions in [
            (f"encoder.{n}", f"encoder.layers.{n}", ["attention"]),
            (f"denoiser.{n}", denoiser, ["attention"]),
            (f"decoder.{n}", f"layers.{n}", ["own", "sources.0", "sources.1"]),
        ]:
            for place, name in enumerate(f"{ours}.{attention}" for attention in attentions):
                sources[f"{theirs}.{place}.attention.in_proj_"] = [f"{name}.query", f"{name}.keys_and_values"]
                sources[f"{theirs}.{place}.attention.out_proj."] = [f"{name}.output"]
                sources[f"{theirs}.{place}.norm."] = [f"{name}.norm"]
            for part in ("widen", "narrow", "norm"):
                sources[f"{theirs}.{len(attentions)}.{part}."] = [f"{ours}.feed_forward.{part}"]
    for prefix, names in sources.items():
        found |= {
            prefix + kind: torch.cat([tensors[f"{name}.{kind}"] for name in names]) for kind in ("weight", "bias")
        }
    return found
