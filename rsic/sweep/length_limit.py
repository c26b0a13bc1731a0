"""`max_words`, from the training captions."""

import numpy as np

from rsic.config import TrialConfig
from rsic.expansion import USUAL_WORDS
from rsic.spec import MOST_WORDS, Spec
from rsic.store import Json
from rsic.training.split import Split

# A stray paragraph among thousands of sentences would make every untrained model decode for that long.
WHOLE_SHARE = 0.999


def default_length(train: Split) -> int:
    return min(max(int(np.quantile(_lengths(train), WHOLE_SHARE, method="higher")), USUAL_WORDS), MOST_WORDS)


def trials_at_length(spec: Spec, default: int) -> list[TrialConfig]:
    return spec.model_copy(update={"max_words": spec.max_words or [default]}).trials()


def cut_captions(train: Split, limit: int) -> Json | None:
    lengths = _lengths(train)
    cut = sum(length > limit for length in lengths)
    return {"max_words": limit, "training": cut, "of": len(lengths)} if cut else None


def _lengths(train: Split) -> list[int]:
    return [len(words) for image in train.captions for words in image]
