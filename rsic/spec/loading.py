"""Loads a spec from a YAML file and `--set` overrides, and reports all of its mistakes at once."""

import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from rsic.errors import InputError, listing, suggestion
from rsic.spec.declaration import Trait, declared, having
from rsic.spec.registry import is_transformers_model, is_user_code, is_vision_language, parts_of
from rsic.spec.run_settings import Budget
from rsic.spec.schema import SETTINGS, Spec, with_weights_spread
from rsic.spec.settings import DECODING_SETTINGS
from rsic.spec.validation import plain_key
from rsic.spec.yaml_text import OWN_KEYS, read_settings, with_plain_keys
from rsic.store import StrPath

SpecLike = Spec | Mapping[str, Any] | StrPath
Overrides = Mapping[str, Any] | None

_PATHS, _COMPONENTS = having(Trait.PATH, SETTINGS), having(Trait.COMPONENT, SETTINGS)
_WITH_PATHS = (*_PATHS, *_COMPONENTS, "weights", "include", "exclude", "control", "outside")
# Other tools' names for the same settings, which are too different to be found as misspellings.
_KNOWN_AS = {"lr": "learning_rate", "batch": "batch_size", "bs": "batch_size", "scheduler": "early_stopping"}
_KNOWN_AS |= dict.fromkeys(("beam", "beams", "num_beams", "beam_size"), "beam_width")
_KNOWN_AS |= dict.fromkeys(("num_samples", "n_trials", "trials", "time_budget_s"), "budget")
_KNOWN_AS |= {"d_model": "hidden_size", "no_repeat_ngram_size": "no_repeat_ngram", "fine_tune": "adapt_epochs"}
_KNOWN_AS |= {"max_length": "max_words", "random_seed": "seed", "warmup_steps": "warmup_epochs", "encoder": "backbone"}
_KNOWN_AS |= {"hidden_dim": "hidden_size", "embedding_dim": "embedding_size", "dropout_rate": "dropout"}
_KNOWN_AS |= dict.fromkeys(("gpu", "gpus", "num_gpus"), "gpus_per_trial")

MOST_DATASETS = 100

_GENERIC_NAMES = ("dataset", "metadata", "captions", "annotations")
_EXAMPLE = "dataset: {ucm: data/ucm, mine: {dataset: my.csv, images: tiles}}"


def load_spec(source: SpecLike, overrides: Overrides = None, origin: str = "the spec") -> Spec:
    if len(specs := load_specs(source, overrides, origin)) > 1:
        raise InputError(
            f"the spec lists the datasets {', '.join(specs)}, but this command takes one at a time. "
            "Choose one: --set dataset=FOLDER."
        )
    return specs[""]


def load_specs(source: SpecLike, overrides: Overrides = None, origin: str = "the spec") -> dict[str, Spec]:
    """One spec for each dataset. An override may have a dotted key, or the value `default`."""
    if isinstance(source, Spec):
        source = source.model_dump(exclude_unset=True)
    if isinstance(source, Mapping):
        given = with_plain_keys(source, origin)
    else:
        name = re.sub(r"[^\w.-]+", "-", Path(source).stem).strip("._-")
        origin, given = str(source), {"name": name, **read_settings(Path(source))}
    # Dotted keys are applied last, because they change one entry of a value that another override may replace.
    for dotted, value in sorted((overrides or {}).items(), key=lambda override: "." in override[0]):
        key, _, inner = dotted.partition(".")
        outer = with_weights_spread(given).get(key := plain_key(key))
        given[key] = {**(outer if isinstance(outer, Mapping) else {}), inner: value} if inner else value
        if not inner and str(value).lower() == "default" and key in SETTINGS and key not in ("name", "dataset"):
            del given[key]
    specs = {}
    for name, part in _by_dataset(given, origin).items():
        spec = _checked(part, overrides, origin)
        specs[name] = _checked(part | {"name": f"{spec.name}.{name}"}, overrides, origin) if name else spec
    if isinstance(source, Mapping):
        return specs
    changed = [value for key, value in (overrides or {}).items() if plain_key(key.partition(".")[0]) in _WITH_PATHS]
    return {name: _with_paths_found(spec, Path(source), set(_paths_in(changed))) for name, spec in specs.items()}


def _checked(given: dict[str, Any], overrides: Overrides, origin: str) -> Spec:
    try:
        return Spec.model_validate(given)
    except ValidationError as error:
        overridden = plain_keys(overrides or {})
        problems = [_explain(problem, overridden) for problem in error.errors()]
        known = f"\nThe keys are {', '.join(sorted(SETTINGS))}." * any(p.endswith("unknown key.") for p in problems)
        raise InputError(f"{origin} is not valid:{listing(problems)}{known}") from None


def checked_settings(settings: Mapping[str, Any]) -> Spec:
    """Validates the options of a command that has no spec, but accepts some of a spec's keys."""
    return load_spec({"name": "none", "dataset": "none", **settings}, origin="an option")


def plain_keys(overrides: Mapping[str, Any]) -> set[str]:
    """The spec's keys that these overrides change."""
    return {plain_key(key.partition(".")[0]) for key in overrides}


def _paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _paths_in(each)
    else:
        text = str(value).strip()
        yield from (text, *([text.rpartition(":")[0]] if is_user_code(text) else parts_of(text)))


def _with_paths_found(spec: Spec, file: Path, typed: set[str]) -> Spec:
    """A relative path is read from the working directory or the spec's folder, whichever has it.

    A path that exists in both is an error, unless it was `typed` as an override: then the working directory is used.
    """

    def found(key: str, path: str) -> str:
        here, beside = Path(path), file.expanduser().parent / path
        if not os.path.exists(beside):  # noqa: PTH110  # unlike Path.exists, it does not raise for an unreadable folder
            return path
        if not os.path.exists(here):  # noqa: PTH110
            return str(beside)
        if path.strip() in typed or here.samefile(beside):
            return path
        raise InputError(
            f"{file}: {key}: {path} is both in the working directory ({here.absolute()}) and beside the spec "
            f"({beside.absolute()}). Write the full path of the one that you mean, in the spec or with --set."
        )

    def named(key: str, name: str) -> str:
        if is_user_code(name):
            path, _, attribute = name.rpartition(":")
            return f"{found(key, path)}:{attribute}"
        if key in ("model", "language_model") and is_vision_language(name):
            return found(key, name)
        if key != "backbone":
            return name
        parts = parts_of(name) or [name]
        located = [found(key, part) if is_transformers_model(part) else part for part in parts]
        return name if located == parts else "+".join(located)

    def within(entry: Mapping[str, Any]) -> dict[str, Any]:
        own = {key: values for key, values in entry.items() if key in _COMPONENTS}
        return {**entry, **{key: [named(key, v) if isinstance(v, str) else v for v in own[key]] for key in own}}

    paths = {
        **{key: found(key, path) for key in _PATHS if (path := getattr(spec, key))},
        **{key: [named(key, name) for name in getattr(spec, key)] for key in _COMPONENTS},
        "include": list(map(within, spec.include)),
        "exclude": list(map(within, spec.exclude)),
        "control": spec.control and within(spec.control),
        "outside": {name: [found("outside", path) for path in files] for name, files in spec.outside.items()},
        "weights": {
            named("backbone", name): w if w.lower() in ("pretrained", "random") else found("weights", w)
            for name, w in spec.weights.items()
        },
    }
    return spec.model_copy(update={key: value for key, value in paths.items() if value != getattr(spec, key)})


def _explain(problem: Mapping[str, Any], overridden: set[str]) -> str:
    place = ".".join(part for part in problem["loc"] if isinstance(part, str))
    message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not place:
        return message
    flag = "--set " if problem["loc"][0] in overridden else ""
    if problem["type"] == "extra_forbidden":
        keys = [f"budget.{key}" for key in declared(Budget)] if problem["loc"][1:] else sorted(SETTINGS)
        hint = suggestion(_KNOWN_AS.get(place, place), keys) or suggestion(re.sub("^(num|n|max)_", "", place), keys)
        inner = f" The keys are {', '.join(keys)}." if problem["loc"][1:] else ""
        return f"{flag}{place}: unknown key.{hint or inner}"
    if problem["type"] == "model_type":
        return f"{flag}{place}: write {{trials: 20}}, {{minutes: 90}} or both."
    if problem["type"] == "missing":
        return f"{place}: missing. Add it to the spec, or pass --set {place}=VALUE."
    value = problem["input"]
    shown = (
        "an empty value" if value is None else reprlib.repr(value) if isinstance(value, list | dict) else repr(value)
    )
    hint = " Write decimals with a point, and a list as [a, b]." if isinstance(value, str) and "," in value else ""
    if hint and not re.search(r"\d,\d", value):
        message, hint = message.partition(" Did you mean")[0], " Write a list as [a, b]."
    if place in DECODING_SETTINGS and isinstance(value, list):
        hint = " A run takes one value. `rsic evaluate` scores it with another value, without training again."
    return f"{flag}{place}: {shown[:120]} {message}{'' if message.endswith(('.', '?')) else '.'}{hint}"


def _by_dataset(given: Mapping[str, Any], origin: str) -> dict[str, dict[str, Any]]:
    """Unvalidated settings by dataset name. A single dataset has the name "", and its run keeps the spec's name."""
    listed = given.get("dataset")
    if not isinstance(listed, list | tuple | Mapping):
        return {"": dict(given)}
    if not 0 < len(listed) <= MOST_DATASETS:
        raise InputError(f"{origin}: dataset has {len(listed):,} entries. List 1 to {MOST_DATASETS}.")
    named = listed.items() if isinstance(listed, Mapping) else ((None, entry) for entry in listed)
    parts: dict[str, dict[str, Any]] = {}
    for key, entry in named:
        own = dict(entry) if isinstance(entry, Mapping) else {"dataset": entry}
        if others := [str(key) for key in own if key not in OWN_KEYS]:
            hint = suggestion(others[0], OWN_KEYS)
            raise InputError(f'{origin}: a dataset has no key "{others[0]}". Write {_EXAMPLE}.{hint}')
        if not isinstance(own.get("dataset"), str):
            raise InputError(f"{origin}: an entry of dataset has no path. Write {_EXAMPLE}.")
        name = re.sub(r"[^\w-]+", "-", _name_of(own["dataset"]) if key is None else str(key)).strip("_-")
        if not name or name.casefold() in map(str.casefold, parts):
            raise InputError(f'{origin}: {own["dataset"]} has no name of its own ("{name}"). Name each: {_EXAMPLE}.')
        parts[name] = {**given, **own}
    if len(parts) == 1:
        return {"": parts[name]}
    # UCM and Sydney both have a 1.tif, so with a shared folder one dataset would read the other's images.
    if shared := [key for key in ("images", "bottom_up", "outside") if given.get(key)]:
        raise InputError(f"{origin}: {shared[0]} cannot serve several datasets. Set it for each: {_EXAMPLE}.")
    return parts


def _name_of(address: str) -> str:
    path = PurePosixPath(address)
    return path.parent.name if path.stem.lower() in _GENERIC_NAMES and path.parent.name else path.stem
