"""The choices that a user makes for a report's table: its columns, its rows and their names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rsic.errors import InputError, letters_of, suggestion
from rsic.metrics.registry import METRICS


def column_titles() -> dict[str, str]:
    """By each column's key."""
    scores = {name: metric.title for name, metric in METRICS.items()}
    others = {"cider_interval": "CIDEr interval", "copied": "copied"}
    return {"folds_cider": "cross-val CIDEr", "val_cider": "val CIDEr"} | scores | others


@dataclass(frozen=True)
class Layout:
    columns: Sequence[str] = ()
    """Keys of `column_titles`. Without any, each format has its own."""
    names: Mapping[str, str] = field(default_factory=dict)
    """The names to show, by a row's own name."""
    best: bool = False
    """Only the configuration that each run chose."""
    published: bool = True
    baselines: bool = True
    booktabs: bool = False


def columns_named(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """By key or by title, in any letter case."""
    titles = column_titles()
    known = {letters_of(name): key for key, title in titles.items() for name in (key, title)}
    names = [name.strip() for each in ([given] if isinstance(given, str) else given or ()) for name in each.split(",")]
    for name in (name for name in names if letters_of(name) not in known):
        raise InputError(f'--columns: "{name}" is not one of {", ".join(titles)}.{suggestion(name, titles)}')
    return tuple(dict.fromkeys(known[letters_of(name)] for name in names))
