"""Naming trials by their settings, as `include`, `exclude` and `control` do, and finding each trial's control."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rsic.spec.registry import LOSSES, MODELS
from rsic.spec.settings import ARGUMENTS, TrialConfig

Entry = dict[str, Any]
"""A list of values for some settings of a trial. `loss_args` and `model_args` have a list for each argument."""

_BUILT_IN = {*LOSSES, *MODELS}


def matches(trial: TrialConfig, entry: Mapping[str, Any]) -> bool:
    def has(key: str, values: Any) -> bool:
        if (
            key in ("loss", "model")
            and (name := (getattr(trial, key) or "").rpartition(":")[2].lower()) not in _BUILT_IN
        ):
            return getattr(trial, key) in values or name in values  # a label shows only the function's name
        if key not in ARGUMENTS:
            return getattr(trial, key) in values
        given = getattr(trial, key)
        return all(argument in given and given[argument] in each for argument, each in values.items())

    return all(has(key, values) for key, values in entry.items())


def with_first_stages(kept: Sequence[TrialConfig], trials: Sequence[TrialConfig]) -> list[TrialConfig]:
    """Those of `trials` that are kept, or that a kept SCST trial starts from."""
    needed = {repr(stage) for trial in kept for stage in (trial, trial.first_stage)}
    return [trial for trial in trials if repr(trial) in needed]


def without(trials: Sequence[TrialConfig], excluded: Sequence[Entry]) -> list[TrialConfig]:
    return with_first_stages([trial for trial in trials if not any(matches(trial, each) for each in excluded)], trials)


def as_text(entry: Entry) -> str:
    flat = {key: values for key, values in entry.items() if key not in ARGUMENTS}
    flat |= {name: values for key in ARGUMENTS for name, values in entry.get(key, {}).items()}
    return ", ".join(f"{key}: {' or '.join(map(str, values))}" for key, values in flat.items())


def is_control(config: TrialConfig, control: Entry | None) -> bool:
    if not control:
        return config.is_cross_entropy
    # `pce` is also `tce` with a gamma of 0, but `{loss: tce}` alone does not mean it.
    form = replace(config, loss="tce", gamma=0.0) if config.is_cross_entropy and "gamma" in control else _plain(config)
    return matches(form, control)


def controls_of(configs: Sequence[TrialConfig], control: Entry | None) -> dict[int, int | None]:
    """For the index of each configuration that needs a control, the index of that control, or None if it has none.

    By default, a loss is tested against `pce` with otherwise equal settings. With `control`, every other configuration
    is tested against the control that differs from it in the fewest settings, unless several are equally near.
    """
    are_controls = [is_control(config, control) for config in configs]
    if not control:
        places = {_but_the_loss(config): place for place, config in enumerate(configs) if are_controls[place]}
        others = ((place, config) for place, config in enumerate(configs) if config.loss and not are_controls[place])
        return {place: places.get(_but_the_loss(config)) for place, config in others}
    codes, candidates = _coded(configs), np.flatnonzero(are_controls)
    of_controls = codes[candidates]

    def nearest(place: int) -> int | None:
        distances = (of_controls != codes[place]).sum(axis=1)
        found = candidates[distances == distances.min()]
        return int(found[0]) if (codes[found] == codes[found[0]]).all() else None

    return {
        place: nearest(place) if len(candidates) else None for place, is_one in enumerate(are_controls) if not is_one
    }


def _plain(config: TrialConfig) -> TrialConfig:
    return replace(config, loss="pce", gamma=None) if config.is_cross_entropy else config


def _but_the_loss(config: TrialConfig) -> str:
    return repr(replace(config, loss=None, gamma=None, loss_args={}, seed=None))


def _coded(configs: Sequence[TrialConfig]) -> np.ndarray:
    """A row for each configuration, and a column of numbered values for each setting that varies."""
    rows: list[dict[Any, Any]] = [vars(_plain(config)) | {"seed": None} for config in configs]
    rows = [row | {(key, name): value for key in ARGUMENTS for name, value in row[key].items()} for row in rows]
    columns = []
    for name in dict.fromkeys(name for row in rows for name in row if name not in ARGUMENTS):
        numbers: dict[object, int] = {}
        column = [numbers.setdefault(row.get(name), len(numbers)) for row in rows]
        columns += [column] * (len(numbers) > 1)
    return np.array(columns, dtype=np.int32).reshape(len(columns), len(rows)).T
