"""Training captions as arrays, cut into batches with no padding."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsic.data.dataset import Words
from rsic.data.vocabulary import END, START, Vocabulary
from rsic.models.base import Batch


class TrainingCaptions:
    def __init__(
        self, captions: Sequence[Sequence[Words]], features: Tensor, vocabulary: Vocabulary, max_words: int
    ) -> None:
        """`captions[i]` describe the image whose features are `features[i]`."""
        encoded = [[START, *vocabulary.encode(words[:max_words]), END] for image in captions for words in image]
        self._features = features
        self._image_of = np.repeat(np.arange(len(captions)), [len(image) for image in captions])
        self._words = np.array([number for caption in encoded for number in caption])
        self._steps = np.array([len(caption) - 1 for caption in encoded])
        self._first = np.cumsum(self._steps + 1) - (self._steps + 1)

    def __len__(self) -> int:
        return len(self._steps)

    def shuffled(self, batch_size: int, random: np.random.Generator) -> Iterator[Batch]:
        """Every caption once."""
        order = random.permutation(len(self))
        return (self.batch(order[first : first + batch_size]) for first in range(0, len(self), batch_size))

    def batch(self, chosen: NDArray[np.int64]) -> Batch:
        chosen = chosen[np.argsort(-self._steps[chosen], kind="stable")]
        step = np.arange(self._steps[chosen[0]])[:, None]
        is_running = step < self._steps[chosen]
        positions = (self._first[chosen] + step)[is_running]
        images, image_of = np.unique(self._image_of[chosen], return_inverse=True)

        def tensor(numbers: NDArray[np.int64]) -> Tensor:
            return torch.as_tensor(numbers, device=self._features.device)

        return Batch(
            features=self._features[tensor(images)],
            image_of=tensor(image_of),
            inputs=tensor(self._words[positions]),
            targets=tensor(self._words[positions + 1]),
            running=is_running.sum(axis=1).tolist(),
        )
