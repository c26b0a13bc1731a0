"""Cross-validation of `consensus` within the training split."""

from dataclasses import replace

import numpy as np

from rsic.config import Decoding, TrialConfig
from rsic.data.dataset import Words
from rsic.data.vocabulary import Vocabulary
from rsic.errors import InputError, count
from rsic.metrics.cider import Cider
from rsic.metrics.ngrams import Ints
from rsic.retrieval.consensus import Consensus
from rsic.retrieval.memory import Memory
from rsic.training.split import Split

# Neighbours in a caption file are often tiles of one scene. Dealt singly, each would be scored beside its twin.
RUN_OF_IMAGES = 10
NEGLIGIBLE_SHARE = 0.01


def fold_of_each(images: int, folds: int) -> Ints:
    """Runs of neighbours are dealt to the folds in turn."""
    return np.arange(images) // min(RUN_OF_IMAGES, images // folds) % folds


def with_fold_groups(train: Split, groups: list[int], folds: int) -> Split:
    """With its groups, if they are common enough to raise a cross-validated score."""
    distinct, images = len(set(groups)), len(groups)
    if folds > distinct:
        whole = f" in {count(distinct, 'group')} of overlapping images or copies" * (distinct < images)
        raise InputError(
            f"folds: the training split has {count(images, 'image')}{whole}. Give that many folds, or fewer."
        )
    return replace(train, groups=groups) if images - distinct > NEGLIGIBLE_SHARE * images else train


def cross_validated_cider(memory: Memory, config: TrialConfig, groups: list[int] | None) -> float:
    """Of all the training images, each captioned by a fit that has not seen its fold."""
    assert config.folds and config.kernel_scale and config.ridge
    groups = groups or list(range(len(memory.captions)))
    fold_of, captions = fold_of_each(max(groups) + 1, config.folds)[groups], dict[int, Words]()
    for fold in range(config.folds):
        held_out, rest = np.flatnonzero(fold_of == fold), np.flatnonzero(fold_of != fold)
        seen = Memory([], [memory.captions[image] for image in rest.tolist()], memory.features[rest])
        vocabulary = Vocabulary.of((words for image in seen.captions for words in image), config.min_word_count)
        model = Consensus(seen, config.kernel_scale, config.ridge)
        chosen = model.choose(memory.features[held_out], vocabulary, Decoding(config.max_words))
        captions |= zip(held_out.tolist(), chosen, strict=True)
    return float(Cider(memory.captions).scores([captions[image] for image in range(len(captions))]).mean())
