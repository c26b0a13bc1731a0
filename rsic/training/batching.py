"""Captions as arrays, cut into batches with no padding."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from rsic.data.dataset import Words
from rsic.data.vocabulary import END, START, Vocabulary
from rsic.metrics.ngrams import Ints
from rsic.models.base import Batch, Cells, Images


def pack(features: Tensor | Cells, image_of: Ints, words: Ints, first: Ints, steps: Ints) -> Batch:
    """Caption `b` reads `steps[b]` of `words` from `first[b]` on, each before its target. They come longest first."""
    step = np.arange(steps[0])[:, None]
    is_running = step < steps
    positions = (first + step)[is_running]
    return Batch.of(features, image_of, words[positions], words[positions + 1], is_running.sum(axis=1).tolist())


class TrainingCaptions:
    def __init__(
        self, captions: Sequence[Sequence[Words]], images: Images, vocabulary: Vocabulary, max_words: int
    ) -> None:
        """`captions[i]` describe image `i`."""
        encoded = [[START, *vocabulary.encode(words[:max_words]), END] for image in captions for words in image]
        self._images = images
        self._image_of = np.repeat(np.arange(len(captions)), [len(image) for image in captions])
        self._words = np.array([number for caption in encoded for number in caption])
        self._steps = np.array([len(caption) - 1 for caption in encoded])
        self._first = np.cumsum(self._steps + 1) - (self._steps + 1)

    def __len__(self) -> int:
        return len(self._steps)

    def shuffled(self, batch_size: int, random: np.random.Generator, by: str = "caption") -> Iterator[Batch]:
        """Every caption once. By `image`, an image's captions follow each other."""
        if by == "image":
            order = random.permutation(len(self._images))[self._image_of].argsort(kind="stable")
        else:
            order = random.permutation(len(self))
        return (self.batch(order[first : first + batch_size]) for first in range(0, len(self), batch_size))

    def batch(self, chosen: Ints) -> Batch:
        chosen = chosen[np.argsort(-self._steps[chosen], kind="stable")]
        images, image_of = np.unique(self._image_of[chosen], return_inverse=True)
        return pack(self._images[images], image_of, self._words, self._first[chosen], self._steps[chosen])
