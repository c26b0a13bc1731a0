"""`max_words`, from the training captions."""

import numpy as np

from rsic.expansion import USUAL_WORDS
from rsic.spec import MOST_WORDS, Spec
from rsic.store import Json
from rsic.training.split import Split

# A stray paragraph among thousands of sentences would make every untrained model decode for that long.
WHOLE_SHARE = 0.999


def with_length_limit(spec: Spec, train: Split) -> Spec:
    """The spec with the default `max_words` for these captions, unless it has its own."""
    if spec.max_words:
        return spec
    needed = int(np.quantile(_lengths(train), WHOLE_SHARE, method="higher"))
    return spec.model_copy(update={"max_words": [min(max(needed, USUAL_WORDS), MOST_WORDS)]})


def cut_captions(spec: Spec, train: Split) -> Json | None:
    limit, lengths = min(spec.max_words), _lengths(train)
    cut = sum(length > limit for length in lengths)
    return {"max_words": limit, "training": cut, "of": len(lengths)} if cut else None


def _lengths(train: Split) -> list[int]:
    return [len(words) for image in train.captions for words in image]
