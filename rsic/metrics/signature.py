"""What must be the same for two scores to be ranked together."""

from collections.abc import Sequence
from importlib.metadata import version

from rsic.data.dataset import Words
from rsic.store import key_of


def signature(references: Sequence[Sequence[Words]], tokeniser: str, out_of: int | None = None) -> str:
    """`out_of` is the size of the set, if `references` is a subset. Ids, order and file format are no part of it."""
    digest = key_of(sorted(sorted(map(" ".join, image)) for image in references))
    subset = f"|subset-of:{out_of}" if out_of and out_of > len(references) else ""
    return f"rsic:{version('rsic')}|tokeniser:{tokeniser}|references:{digest}|images:{len(references)}{subset}"
