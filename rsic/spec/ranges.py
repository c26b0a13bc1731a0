"""A range in place of a setting's list, as in `gamma: {uniform: [0, 0.5]}`."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from rsic.errors import suggestion
from rsic.spec.settings import TrialConfig

Point = dict[str, float]
"""One draw: a value of each ranged setting."""

KINDS = ("uniform", "loguniform", "integers")
# Features and the vocabulary are made before the first draw, so no setting that changes them is here.
REAL = ["gamma", "learning_rate", "warmup_epochs", "dropout", "coverage_weight", "entropy_weight"]
REAL += ["label_smoothing", "kernel_scale", "ridge", "scst_learning_rate"]
WHOLE = ["embedding_size", "hidden_size", "layers", "feed_forward_size", "batch_size", "epochs", "scst_epochs"]

_ARGUMENTS = ("loss_args", "model_args")


@dataclass(frozen=True)
class Range:
    kind: str
    low: float
    high: float

    def rounded(self, value: float) -> float:
        """To three digits of the range or of the value, which a label can show and a paper can quote."""
        if self.kind == "integers":
            return int(value)
        span = self.high - self.low
        scale = min(value, span) if self.kind == "loguniform" else span
        return float(min(max(round(value, 2 - math.floor(math.log10(scale))), self.low), self.high))


def as_ends(key: str, value: Any) -> Any:
    """A spec's value, with each range as the list of its ends."""
    if not isinstance(value, Mapping):
        return value
    if key in _ARGUMENTS:
        return {name: _ends(each, KINDS) if isinstance(each, Mapping) else each for name, each in value.items()}
    if key in (*REAL, *WHOLE):
        return _ends(value, KINDS[:2] if key in REAL else KINDS[2:])
    if key in TrialConfig.__annotations__:
        raise ValueError(f"is no value or list. A range suits only {', '.join([*REAL, *WHOLE, *_ARGUMENTS])}.")
    return value


def kinds_in(given: Mapping[str, Any]) -> dict[str, str]:
    """Of the ranges among settings that `as_ends` has passed."""
    return {name: _plain(next(iter(value))) for name, value in sorted(_rangeable(given)) if isinstance(value, Mapping)}


def value_of(settings: Mapping[str, Any], name: str) -> Any:
    """None for a trial that lacks it."""
    key, _, argument = name.partition(".")
    return settings[key].get(argument) if argument else settings.get(key)


def replaced(settings: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `settings` that these values change."""
    changed: dict[str, Any] = {}
    for name, value in values.items():
        key, _, argument = name.partition(".")
        changed[key] = {**changed.get(key, settings[key]), argument: value} if argument else value
    return changed


def _rangeable(given: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    yield from ((key, given.get(key)) for key in (*REAL, *WHOLE))
    for key in _ARGUMENTS:
        yield from ((f"{key}.{name}", value) for name, value in given.get(key, {}).items())


def _ends(given: Mapping[Any, Any], kinds: tuple[str, ...]) -> list[float]:
    kind, ends = next(iter(given.items()), ("", None))
    if len(given) != 1 or (kind := _plain(kind)) not in kinds:
        forms = " or ".join(f"{{{name}: [LOW, HIGH]}}" for name in kinds)
        raise ValueError(f"is not a range of this setting. Write {forms}.{suggestion(_plain(kind), kinds)}")
    types, noun = ((int,), "whole numbers") if kind == "integers" else ((int, float), "numbers")
    if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(type(end) in types for end in ends)):
        raise ValueError(f"needs two {noun}, as in {{{kind}: [LOW, HIGH]}}.")
    if not ends[0] < ends[1]:
        raise ValueError("must go from a lower number to a higher one.")
    if kind == "loguniform" and ends[0] <= 0:
        raise ValueError("must start above 0. Give the values themselves, as in [1e-5, 1e-2], and not their exponents.")
    return list(ends)


def _plain(kind: object) -> str:
    return re.sub(r"[-_\s]", "", str(kind).lower())
