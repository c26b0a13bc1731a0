"""A trial's model, with all that it needs to turn features into captions. `consensus` needs no torch."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rsic.data.dataset import Words
from rsic.data.tokenizer import Vocabulary
from rsic.metrics.ngrams import Ints
from rsic.retrieval.memory import Memory
from rsic.spec.registry import MODELS, RECIPES, Component
from rsic.spec.settings import Decoding, TrialConfig
from rsic.vision.features import Array

if TYPE_CHECKING:
    import torch

    from rsic.training.batching import Inputs


_HIGHEST_CIDER = 10


def needs_memory(config: TrialConfig, decoding: Decoding) -> bool:
    return bool(config.search) or not config.is_trained or decoding.rerank != "none"


def check_device(device: str) -> None:
    """Refuse a bad one before any work. The default is spared the import of torch."""
    if device != "auto":
        from rsic.device import choose_device

        choose_device(device)


class Writer:
    def __init__(
        self,
        config: TrialConfig,
        model: Component,
        weights: bytes,
        widths: Mapping[str, int],
        vocabulary: Vocabulary,
        memory: Memory | None,
        device: "str | torch.device" = "auto",
    ) -> None:
        self._config, self._vocabulary, self._memory = config, vocabulary, memory
        self._consensus: Any = None
        if config.is_trained:
            import safetensors.torch

            from rsic.device import choose_device, full_gpu_reported
            from rsic.training.loop import build_model

            self._device = choose_device(device)
            self.model = build_model(model, config, widths, len(vocabulary))
            self.model.load_state_dict(safetensors.torch.load(weights))
            with full_gpu_reported():
                self.model.to(self._device)

    def __call__(
        self,
        arrays: Mapping[str, Array],
        rows: Ints,
        nearest: Ints | None,
        decoding: Decoding,
        digests: Sequence[str] = (),
    ) -> list[Words]:
        """Captions of these rows of `arrays`.

        For every row of `arrays`, `nearest` has the training image that is retrieved, and `digests` the hash that
        seeds a sample.
        """
        if not self._config.is_trained:
            return self._fitted().choose(arrays["pooled"][rows], self._vocabulary, decoding)
        from rsic.decoding.captions import write_candidates
        from rsic.device import full_gpu_reported

        seeds = [int(digests[row][:8], 16) for row in rows] if decoding.temperature else []
        inputs = self._inputs(arrays, rows, nearest)
        with full_gpu_reported():
            candidates = list(write_candidates(self.model, inputs, self._vocabulary, decoding, seeds))
        if decoding.rerank == "none":
            return [captions[0] for captions in candidates]
        expected = self._fitted().expected(arrays["pooled"][rows], candidates)
        return [captions[np.argmax(scores.round(9))] for captions, scores in zip(candidates, expected, strict=True)]

    def explain(
        self, arrays: Mapping[str, Array], nearest: Ints | None, captions: Sequence[Words], decoding: Decoding, top: int
    ) -> list[tuple[float, list[dict[str, Any]]]]:
        """For a caption of each row: the confidence, from 0 to 1, and each step with its `top` likeliest words."""
        if not self._config.is_trained:
            expected = self._fitted().expected(arrays["pooled"], [[words] for words in captions])
            return [(float(np.clip(score / _HIGHEST_CIDER, 0, 1)), []) for (score,) in expected]
        from rsic.decoding.captions import replay
        from rsic.device import full_gpu_reported

        inputs = self._inputs(arrays, np.arange(len(captions)), nearest)
        with full_gpu_reported():
            return replay(self.model, inputs, captions, self._vocabulary, decoding.max_words, top)

    def _inputs(self, arrays: Mapping[str, Array], rows: Ints, nearest: Ints | None) -> "Inputs":
        from rsic.training.batching import Inputs, Retrieved

        retrieved = None
        if nearest is not None and self._memory:
            retrieved = Retrieved(nearest, self._memory.captions, self._vocabulary, self._config.max_words)
        return Inputs(arrays, rows, self._device, retrieved)

    def _fitted(self) -> Any:
        """With the trial's own kernel or, to rank a beam, the default one. Fitting is quicker than reading a fit."""
        if self._consensus is None:
            kernel = {key: getattr(self._config, key) or value for key, value in RECIPES["consensus"].settings.items()}
            self._consensus = Component("consensus").load(MODELS)(self._memory, **kernel)
        return self._consensus
