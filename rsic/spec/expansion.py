"""From a spec's lists to its trials. A setting multiplies the models that obey it; one that none obeys is refused."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from rsic.spec import registry
from rsic.spec.registry import is_user_code
from rsic.spec.settings import TrialConfig, what_is_set

MOST_TRIALS = 10_000
USUAL_WORDS = 30
"""The default `max_words`, until the training captions show that they need more."""

Axes = Mapping[str, Any]
"""The spec's list for each field of `TrialConfig`; empty for a model's default."""

_KEYS = [field.name for field in fields(TrialConfig)]
_OF_EVERY_MODEL = ("model", "min_word_count", "max_words")
# These say what a trial is, so each model must fit one of the listed values. Unlisted, it takes the first that fits.
_CHOICES: dict[str, Sequence[Any]] = {
    "backbone": (),
    "plugin": ("none",),
    "features": ("pooled", "grid", "regions"),
    "views": (1,),
    "adapt_epochs": (0,),
    "scst": ("none",),
}
# `--set` often narrows a sweep past these, so where they reach nothing they get a note and no error.
DEPENDENT = {
    "gamma": "no trial uses tce",
    "loss_args": "no loss is a FILE.py:NAME",
    "model_args": "no model is a FILE.py:NAME",
    "adapt_learning_rate": "adapt_epochs is 0",
    **{key: "scst is none" for key in _KEYS if key.startswith("scst_")},
}


def expand(axes: Axes, preset: str, chosen: Mapping[str, Any] = {}, place: int = 0) -> Iterator[TrialConfig]:
    chosen = dict(chosen)
    for position, key in enumerate(_KEYS[place:], place):
        values = _values(key, axes, chosen, preset)
        if len(values) > 1:
            for value in values:
                yield from expand(axes, preset, chosen | {key: value}, position + 1)
            return
        chosen.update(zip([key], values, strict=False))
    yield TrialConfig(**chosen)


def refuse_the_unobeyed(axes: Axes, trials: Sequence[TrialConfig], preset: str) -> None:
    problems = []
    for key, by_model in _missed(axes, trials, preset).items():
        unreached = [value for value in axes[key] if all(value in by_model.get(model, ()) for model in axes["model"])]
        if unreached and key in _CHOICES:
            problems.append(_refusal(key, unreached[0], trials[0].as_dict(), is_mixed=False))
        elif unreached:
            problems.append(f"{key}: {_who(axes, trials)} has no such setting. Remove it, as --set {key}=default does.")
    _refuse(problems)


def refuse_the_impossible(trials: Sequence[TrialConfig]) -> None:
    problems = [] if trials else ["exclude: it leaves no trial. Remove an entry."]
    for trial in trials:
        if trial.heads and trial.hidden_size and trial.hidden_size % trial.heads:
            problems.append(
                f"heads: {trial.heads} does not divide hidden_size {trial.hidden_size}. Change one of them."
            )
        if trial.folds and trial.adapt_epochs:
            problems.append("folds: an adapted backbone has seen every fold's captions. Remove folds or adapt_epochs.")
    if len({trial.folds for trial in trials}) > 1:
        problems.append(
            "folds: it ranks the sweep, so all trials need the same. Give one value, and no model but consensus."
        )
    _refuse(problems)


def matches(trial: TrialConfig, entry: Axes) -> bool:
    return all(getattr(trial, key) in values for key, values in entry.items())


def without(trials: Sequence[TrialConfig], excluded: Sequence[Axes]) -> list[TrialConfig]:
    """A first stage stays for as long as its SCST does."""
    kept = [trial for trial in trials if not any(matches(trial, entry) for entry in excluded)]
    needed = {repr(stage) for trial in kept for stage in (trial, trial.first_stage)}
    return [trial for trial in trials if repr(trial) in needed]


def partly_obeyed(axes: Axes, trials: Sequence[TrialConfig], preset: str) -> list[str]:
    """For each group of models, a sentence that names the settings which pass them by."""
    groups: dict[str, list[str]] = {}
    for key, by_model in _missed(axes, trials, preset).items():
        values = dict.fromkeys(str(value) for values in by_model.values() for value in values)
        groups.setdefault(", ".join(by_model), []).append(f"{key} {', '.join(values)}" if key in _CHOICES else key)
    return [f"not applied to {models}: {'; '.join(settings)}." for models, settings in groups.items()]


def reaches(key: str, trials: Sequence[TrialConfig]) -> bool:
    return any(key in what_is_set(trial) for trial in trials)


def _refuse(problems: list[str]) -> None:
    if problems:
        raise ValueError("\n  ".join(dict.fromkeys(problems)))


def _values(key: str, axes: Axes, trial: Mapping[str, Any], preset: str) -> Sequence[Any]:
    """Empty if the trial does not obey the key."""
    listed = axes[key]
    if key == "max_words":
        return listed or [USUAL_WORDS]
    if key in _OF_EVERY_MODEL:
        return listed
    if key.endswith("_args"):
        arguments = listed if is_user_code(trial.get(key.removesuffix("_args"), "")) else {}
        rows = itertools.islice(itertools.product(*arguments.values()), MOST_TRIALS + 1)
        return [dict(zip(arguments, row, strict=True)) for row in rows]
    if key not in _CHOICES:
        obeyed = registry.defaults(trial, preset)
        return (listed or [obeyed[key]]) if key in obeyed else []
    fitting = [value for value in listed or _CHOICES[key] if not registry.obstacle(key, value, trial)]
    if not fitting:
        raise ValueError(_refusal(key, listed[0], trial, is_mixed=len(axes["model"]) > 1))
    if key == "scst":  # its first stage is a trial too
        return list(dict.fromkeys(["none", *fitting]))
    return fitting if listed else fitting[:1]


def _refusal(key: str, value: Any, trial: Mapping[str, Any], is_mixed: bool) -> str:
    fitting = next((other for other in _CHOICES[key] if not registry.obstacle(key, other, trial)), None)
    advice = "Name another." if fitting is None else f"Set it to {fitting}, or choose another model or backbone."
    if is_mixed and fitting is not None:
        advice = f"If it is meant for the other models, list both: {key}: [{fitting}, {value}]."
    return f"{key}: {value} cannot be obeyed, because {registry.obstacle(key, value, trial)}. {advice}"


def _missed(axes: Axes, trials: Sequence[TrialConfig], preset: str) -> dict[str, dict[str, list[Any]]]:
    """For each key, and each model that leaves some of its listed values out, those values."""
    taken: dict[tuple[str, str], set[Any]] = {}
    keys = [key for key in _KEYS if axes[key] and key not in (*_OF_EVERY_MODEL, *DEPENDENT, "seed")]
    for trial in trials:
        obeyed = registry.defaults(vars(trial), preset)
        for key in keys:
            if key in obeyed or key in _CHOICES:
                taken.setdefault((key, trial.model), set()).add(getattr(trial, key))
    missed: dict[str, dict[str, list[Any]]] = {}
    for key, model in itertools.product(keys, axes["model"]):
        if values := [value for value in axes[key] if value not in taken.get((key, model), ())]:
            missed.setdefault(key, {})[model] = values
    return missed


def _who(axes: Axes, trials: Sequence[TrialConfig]) -> str:
    def name(model: str) -> str:
        used = dict.fromkeys(trial.plugin for trial in trials if trial.model == model)
        return f"{model} with plugin {', '.join(used)}" if registry.recipe_of(model).has_plugin else model

    features = " or ".join(dict.fromkeys(trial.features for trial in trials))
    return f"{' or '.join(map(name, axes['model']))}, on {features} features,"
