"""Search ranges, which replace a setting's list, such as `gamma: {uniform: [0, 0.5]}`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rsic.errors import letters_of, suggestion
from rsic.spec.declaration import Trait, having
from rsic.spec.settings import ARGUMENTS, TRIAL_SETTINGS

Point = dict[str, float]
"""One sampled configuration: a value for each setting that has a range."""

KINDS = ("uniform", "loguniform", "integers")

_SEARCHABLE = having(Trait.SEARCHABLE, TRIAL_SETTINGS)


@dataclass(frozen=True)
class Range:
    kind: str
    low: float
    high: float

    def rounded(self, value: float) -> float:
        """Rounded to three significant digits of the range or the value, so that a label can show it exactly."""
        if self.kind == "integers":
            return int(value)
        span = self.high - self.low
        scale = min(value, span) if self.kind == "loguniform" else span
        return float(min(max(round(value, 2 - math.floor(math.log10(scale))), self.low), self.high))


def kinds_for(key: str) -> tuple[str, ...]:
    if key not in _SEARCHABLE:
        return KINDS if key in ARGUMENTS else ()
    return KINDS[2:] if TRIAL_SETTINGS[key].type in (int, int | None) else KINDS[:2]


def as_limits(key: str, value: Any) -> Any:
    """A spec's value for a setting of a trial, with each range replaced by the list of its two limits."""
    if not isinstance(value, Mapping):
        return value
    if key in ARGUMENTS:
        return {name: _limits(each, KINDS) if isinstance(each, Mapping) else each for name, each in value.items()}
    if key not in _SEARCHABLE:
        raise ValueError(
            f"should be a value or a list. Only these accept a range: {', '.join([*_SEARCHABLE, *ARGUMENTS])}."
        )
    return _limits(value, kinds_for(key))


def kinds_in(given: Mapping[str, Any]) -> dict[str, str]:
    """The kind of each range in settings that have been validated."""
    values = {key: given.get(key) for key in _SEARCHABLE}
    values |= {f"{key}.{name}": value for key in ARGUMENTS for name, value in given.get(key, {}).items()}
    return {name: letters_of(next(iter(value))) for name, value in sorted(values.items()) if isinstance(value, Mapping)}


def value_of(settings: Mapping[str, Any], name: str) -> Any:
    """The value for a name that may be dotted, or None if the trial lacks it."""
    key, _, argument = name.partition(".")
    return settings[key].get(argument) if argument else settings.get(key)


def replaced(settings: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `settings` that these values change, with the changes applied."""
    changed: dict[str, Any] = {}
    for name, value in values.items():
        key, _, argument = name.partition(".")
        changed[key] = {**changed.get(key, settings[key]), argument: value} if argument else value
    return changed


def _limits(given: Mapping[Any, Any], kinds: tuple[str, ...]) -> list[float]:
    kind, limits = next(iter(given.items()), ("", None))
    if len(given) != 1 or (kind := letters_of(kind)) not in kinds:
        forms = " or ".join(f"{{{name}: [LOW, HIGH]}}" for name in kinds)
        raise ValueError(f"is not a valid range for this setting. Write {forms}.{suggestion(kind, kinds)}")
    types, noun = ((int,), "integers") if kind == "integers" else ((int, float), "numbers")
    if not (isinstance(limits, list | tuple) and len(limits) == 2 and all(type(end) in types for end in limits)):
        raise ValueError(f"needs two {noun}, such as {{{kind}: [LOW, HIGH]}}.")
    if not limits[0] < limits[1]:
        raise ValueError("must go from a lower number to a higher one.")
    if kind == "loguniform" and limits[0] <= 0:
        raise ValueError("must start above 0. Write the values themselves, such as [1e-5, 1e-2], not their exponents.")
    return list(limits)
