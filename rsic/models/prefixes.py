"""The distinct beginnings of a batch's captions.

Captions of one image that start alike give a decoder the same state until they part, so it computes each beginning
once. The indices are worked out on the host, and a GPU is never asked how many there are.
Shapes: B captions, N words and P prefixes, both in step order, D distinct words.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rsic.device import send
from rsic.metrics.ngrams import Ints


@dataclass(frozen=True)
class Prefixes:
    of_word: Tensor
    """[N], the prefix that each input word ends."""
    owners: Tensor
    """[P], one of the N words that end each prefix."""
    parents: Tensor
    """[P], the prefix that is a word shorter; 0 in the first step, which has none."""
    image_of: Tensor
    """[P]."""
    words: Tensor
    """[D]."""
    word_of: Tensor
    """[P], each prefix's last word among `words`."""
    counts: list[int]
    """How many there are in each step."""
    most_of_an_image: int

    @classmethod
    def of(cls, image_of: Ints, inputs: Ints, running: list[int], device: torch.device) -> "Prefixes":
        """From the fields of a `Batch`."""
        is_running = np.arange(len(image_of)) < np.array(running)[:, None]  # [steps, B]
        word_at = np.full(is_running.shape, -1)
        word_at[is_running] = np.arange(len(inputs))
        table = np.vstack([image_of, np.where(is_running, inputs[word_at], -1)])
        # Sorted, captions that start alike are neighbours, and a prefix is new once two neighbours have parted.
        order = np.lexsort(table[::-1])
        word_at, is_running = word_at[:, order], is_running[:, order]
        is_new = np.logical_or.accumulate(np.diff(table[:, order], prepend=-1) != 0)[1:] & is_running
        prefix_at = is_new.cumsum().reshape(is_new.shape) - 1
        parents = np.vstack([np.zeros_like(order), prefix_at[:-1]])[is_new]
        of_word, owners = prefix_at[is_running][word_at[is_running].argsort()], word_at[is_new]
        images = image_of[order][is_new.nonzero()[1]]
        columns = send([of_word, owners, parents, images, *np.unique(inputs[owners], return_inverse=True)], device)
        return cls(*columns, is_new.sum(axis=1).tolist(), int(np.bincount(images).max()))  # type: ignore[call-arg,arg-type]
