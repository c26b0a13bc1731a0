"""Self-critical sequence training (SCST): a second stage that maximises the CIDEr-D of the model's own captions.

Shapes: I images, k captions for each image, L tokens at most.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rsic.data.dataset import Words
from rsic.data.tokenizer import Tokenizer
from rsic.decoding.search import beam, greedy, sample
from rsic.metrics.cider import Cider
from rsic.metrics.ngrams import Ints
from rsic.models.base import Cells, Images, Model
from rsic.spec.settings import TrialConfig
from rsic.training.batching import mixed_precision, pack


class Reward:
    """CIDEr-D that counts the end token as a word. Without it, models learn to stop at "with a"."""

    def __init__(
        self, references: Sequence[Sequence[Words]], tokenizer: Tokenizer, as_scored: Callable[[Words], Words] = tuple
    ) -> None:
        self.tokenizer, self._end, self._as_scored = tokenizer, (tokenizer.token(tokenizer.end),), as_scored
        self._cider = Cider([[words + self._end for words in image] for image in references])

    def __call__(self, captions: Tensor, images: Ints) -> Tensor:
        """[I, k, L] to [I, k]. A caption that was truncated at L tokens has no end token."""
        rows = captions.flatten(0, 1).tolist()
        decode, end = self.tokenizer.decode, self.tokenizer.end
        candidates = [self._as_scored(decode(row)) + self._end * (row[-1] == end) for row in rows]
        scores = self._cider.scores(candidates, images.repeat(captions.shape[1]))
        return torch.as_tensor(scores, dtype=torch.float32, device=captions.device).view(captions.shape[:2])


def log_likelihoods(
    model: Model, features: Tensor | Cells, captions: Tensor, tokenizer: Tokenizer, precision: str | None = "fp32"
) -> Tensor:
    """[I, k, L] to [I, k], with a gradient. As in sampling, banned tokens have probability 0."""
    tokens = F.pad(captions.flatten(0, 1), (1, 0), value=tokenizer.start).cpu().numpy()
    steps = 1 + (tokens[:, 1:-1] != tokenizer.end).sum(axis=1)
    order = np.argsort(-steps, kind="stable")
    batch = pack(features, order // captions.shape[1], tokens.ravel(), order * tokens.shape[1], steps[order])
    # The model is in eval mode, in which cuDNN's nn.LSTM and nn.GRU have no backward pass.
    with mixed_precision(batch, precision), torch.backends.cudnn.flags(enabled=False):
        logits = model(batch).logits
    allowed = logits.float().index_fill(1, batch.targets.new_tensor(tokenizer.banned), -torch.inf)
    log_p = batch.sum_by_caption(-F.cross_entropy(allowed, batch.targets, reduction="none"))
    return log_p[order.argsort()].view(captions.shape[:2])


class SelfCritical:
    def __init__(self, config: TrialConfig, images: Images, reward: Reward) -> None:
        assert config.scst_batch_size and config.scst_captions and config.scst_learning_rate
        self._config, self._images, self._reward, self._tokenizer = config, images, reward, reward.tokenizer
        self._batch_size, self._k, self._rate = config.scst_batch_size, config.scst_captions, config.scst_learning_rate

    def learning_rate(self, epoch: int, batch: int) -> float:
        return self._rate

    def measures(self, model: Model, random: np.random.Generator) -> Iterator[tuple[int, dict[str, Tensor]]]:
        model.eval()  # without dropout, the model that is trained is the model that wrote the captions
        order = random.permutation(len(self._images))
        for images in np.split(order, range(self._batch_size, len(order), self._batch_size)):
            features = self._images[images]
            captions, is_real, rewards, baseline = self._rollout(model, features, images)
            log_p = log_likelihoods(model, features, captions, self._tokenizer, self._config.precision)
            loss = -((rewards - baseline) * log_p * is_real).sum() / is_real.numel()
            yield len(images), {"loss": loss, "reward": (rewards * is_real).sum() / is_real.sum()}

    @torch.no_grad()
    def _rollout(self, model: Model, features: Tensor | Cells, images: Ints) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Captions, [I, k, L]; which of them exist, and their rewards, [I, k]; and the baseline reward, [I, 1]."""
        encoded, tokenizer = model.encode(features), self._tokenizer
        limit = tokenizer.most_tokens(self._config.max_words)
        rows = torch.arange(len(images), device=features.device)
        if self._config.scst == "sample":
            samples = sample(model, encoded, rows.repeat_interleave(self._k), tokenizer, limit)
            rewards = self._reward(captions := samples.unflatten(0, (-1, self._k)), images)
            return captions, torch.ones_like(rewards), rewards, rewards.mean(dim=1, keepdim=True)
        captions, scores = beam(model, encoded, rows, tokenizer, limit, self._k)
        baseline = greedy(model, encoded, rows, tokenizer, limit)
        rewards = self._reward(torch.cat([captions, baseline[:, None]], dim=1), images)
        return captions, ~scores.isneginf(), rewards[:, :-1], rewards[:, -1:]
