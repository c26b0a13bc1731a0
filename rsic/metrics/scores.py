"""The scores that a run reports for one split."""

from collections.abc import Sequence
from typing import Any

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.rouge.rouge import Rouge

from rsic.data.dataset import Words
from rsic.metrics.cider import Cider


def score_captions(candidates: Sequence[Words], references: Sequence[Sequence[Words]]) -> dict[str, Any]:
    """Corpus scores of `candidates[i]` against `references[i]`. A score that is None has its reason beside it."""
    truth = {i: [" ".join(words) for words in image] for i, image in enumerate(references)}
    guess = {i: [" ".join(words)] for i, words in enumerate(candidates)}
    bleu, _ = Bleu(4).compute_score(truth, guess, verbose=0)
    return {
        **{f"bleu{n}": float(score) for n, score in enumerate(bleu, 1)},
        "meteor": None,
        "meteor_reason": "this version of rsic does not compute METEOR",
        "rouge_l": float(Rouge().compute_score(truth, guess)[0]),
        "cider": float(Cider(references).scores(candidates).mean()),
        "spice": None,
        "spice_reason": "this version of rsic does not compute SPICE",
    }
