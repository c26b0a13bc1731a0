"""CIDEr-D averaged over images with any weights. It is linear in the references, so no table of pairs is ever whole."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from rsic.data.dataset import Words
from rsic.metrics.cider import Cider, Entries, agreements
from rsic.metrics.ngrams import Floats, Ints

_VALUES_AT_ONCE = 2**23


class ExpectedCider:
    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        self._cider = Cider(references)
        entries = self._cider.of_images()
        self._kinds, self._worth = entries.kinds, _table(entries, len(references))

    def scores(self, candidates: Sequence[Words], images: Ints, weights: Floats) -> Floats:
        """`weights @ G`, where `G[i, c]` is the score of `candidates[c]` against `images[i]`."""
        ours, theirs = self._cider.of_candidates(candidates), self._worth[images]
        used, columns = np.unique(theirs.indices, return_inverse=True)
        by_image = csr_array((theirs.data, columns, theirs.indptr), (len(images), len(used))).T.tocsr()
        our_kind, their_kind, agreement = agreements(ours.kinds, self._kinds[:, used])
        between = csr_array((agreement, (our_kind, their_kind)), (ours.kinds.shape[1], len(used)))
        by_candidate = _table(ours, len(candidates))
        at_once = max(_VALUES_AT_ONCE // max(between.shape), 1)
        parts = np.split(weights, range(at_once, len(weights), at_once))
        return np.concatenate([(by_candidate @ (between @ (by_image @ part.T))).T for part in parts])


def _table(entries: Entries, rows: int) -> csr_array:
    return csr_array((entries.value, (entries.row, entries.kind)), (rows, entries.kinds.shape[1]))
