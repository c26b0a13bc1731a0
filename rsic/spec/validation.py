"""Pydantic models built from the declarations of the settings."""

import math
import os
import re
from collections.abc import Mapping
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, create_model

from rsic.errors import suggestion
from rsic.spec import ranges
from rsic.spec.declaration import REQUIRED, Scalar, Setting, Trait, declared
from rsic.spec.expansion import MOST_TRIALS
from rsic.spec.registry import MODELS, is_user_code, is_vision_language
from rsic.spec.run_settings import Budget, Files, Pattern
from rsic.spec.selection import Entry
from rsic.spec.settings import ARGUMENTS, TRIAL_SETTINGS

T = TypeVar("T")
_LARGEST_INTEGER = 1_000_000
_SYNONYMS = dict.fromkeys(("ce", "xe", "cross_entropy"), "pce")


def as_list(value: object) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _numbers(value: object) -> object:
    """A list, or `4,3,2` as on a command line."""
    return value.strip("[]").replace(",", " ").split() if isinstance(value, str) else as_list(value)


def _no_repeats(values: list[T]) -> list[T]:
    if not values:
        raise ValueError("is empty. Write a value, or leave the key out.")
    if len(set(values)) < len(values):
        raise ValueError("lists a value twice. Remove one.")
    return values


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number.")
    return value


def _scalar(value: object) -> object:
    if not isinstance(value, Scalar) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("should be a finite number, a string, true, false or null.")
    return value


def _lower_case(value: object) -> object:
    """Names ignore letter case. Paths do not."""
    is_name = isinstance(value, str) and ":" not in value and "/" not in value
    return str(value).strip().lower() if is_name else value


def _off_as_none(value: object) -> object:
    """YAML reads `off` and `no` as False."""
    return "none" if value is None or value is False else _lower_case(value)


def _checked(setting: Setting, value: Any) -> Any:
    takes_code = Trait.COMPONENT in setting.traits
    takes_hub = setting.choices is MODELS
    is_open = (takes_code and is_user_code(value)) or (takes_hub and is_vision_language(value))
    if setting.choices and value not in setting.choices and not is_open:
        names = [str(choice) for choice in setting.choices]
        *others, last = names + ["the hub's OWNER/MODEL", "./FOLDER"] * takes_hub + ["FILE.py:NAME"] * takes_code
        hint = suggestion(_SYNONYMS.get(value, str(value)), names)
        hint = f" For that folder, write ./{value}." if takes_hub and os.path.isdir(value) else hint  # noqa: PTH112
        raise ValueError(f"should be {', '.join(others)} or {last}.{hint}")
    if setting.check:
        setting.check(value)
    return value


def _nested(entry: object) -> dict[str, Any]:
    """An entry with plain keys, and with `loss_args.focus` inside `loss_args`."""
    if not isinstance(entry, Mapping) or not entry:
        raise ValueError("should name settings of a trial, such as {loss: tce, gamma: 0.1}.")
    found: dict[str, Any] = {}
    for dotted, value in entry.items():
        outer, dot, inner = str(dotted).partition(".")
        if (key := plain_key(outer)) not in TRIAL_SETTINGS or (dot and key not in ARGUMENTS):
            hint = suggestion(key, TRIAL_SETTINGS)
            raise ValueError(f'has the key "{dotted}", which is not a setting of a trial.{hint}')
        if key in ARGUMENTS and not (dot or (isinstance(value, Mapping) and value)):
            raise ValueError(f"should name the arguments in {key}, such as {{{key}: {{focus: 2}}}}.")
        if key in found and key not in ARGUMENTS:
            raise ValueError(f'sets "{key}" twice. Remove one.')
        found[key] = found.get(key, {}) | ({inner: value} if dot else dict(value)) if key in ARGUMENTS else value
        if any(isinstance(each, Mapping) for each in (found[key].values() if key in ARGUMENTS else [value])):
            raise ValueError(f"has a range for {key}. Write a value or a list.")
    return found


@cache
def _entry_model(checks_values: bool) -> type[BaseModel]:
    if checks_values:
        return model_of("Entry", TRIAL_SETTINGS)
    any_values = _Axis[Annotated[_Scalar, BeforeValidator(_lower_case)]]
    fields: dict[str, Any] = dict.fromkeys(TRIAL_SETTINGS, (any_values, None))
    fields |= dict.fromkeys(ARGUMENTS, (dict[str, _Axis[_Scalar]], None))
    return create_model("Pattern", **fields)


def _entry(given: object, checks_values: bool = True) -> Entry:
    checked = _entry_model(checks_values).model_validate(nested := _nested(given))
    return {key: getattr(checked, key) for key in nested}


def _named_files(given: object) -> object:
    if not isinstance(given, Mapping):
        raise ValueError("should give each system a name, such as {BLIP-2: predictions.json}.")
    return {str(name).strip(): as_list(files) for name, files in given.items()}


def plain_key(key: object) -> str:
    return re.sub(r"[-\s]+", "_", str(key).strip().lower())


_Axis = Annotated[list[T], Field(max_length=MOST_TRIALS), BeforeValidator(as_list), AfterValidator(_no_repeats)]
_Integer = Annotated[int, BeforeValidator(_no_boolean)]
_Float = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_boolean)]
_Text = Annotated[str, Field(min_length=1)]
_Name = Annotated[_Text, BeforeValidator(_lower_case)]
_Scalar = Annotated[Scalar, BeforeValidator(_scalar)]
_Entry = Annotated[Any, BeforeValidator(lambda given: _entry(given))]
_Pattern = Annotated[Any, BeforeValidator(lambda given: _entry(given, checks_values=False))]
# How a spec writes each type that a setting may have.
_TYPES: dict[Any, Any] = {
    bool: bool,
    int: _Integer,
    float: _Float,
    str: _Text,
    list[int]: Annotated[list[Annotated[_Integer, Field(ge=1, le=_LARGEST_INTEGER)]], BeforeValidator(_numbers)],
    list[float]: Annotated[list[_Float], BeforeValidator(_numbers)],
    dict[str, str]: dict[_Name, _Text],
    dict[str, list[str]]: dict[_Name, _Axis[_Text]],
    dict[str, Scalar]: dict[str, _Axis[_Scalar]],
    Pattern: _Pattern,
    list[Entry]: Annotated[list[_Entry], Field(max_length=1_000), BeforeValidator(as_list)],
    list[Pattern]: Annotated[list[_Pattern], Field(max_length=100), BeforeValidator(as_list)],
    Files: Annotated[dict[Annotated[_Text, Field(max_length=100)], _Axis[_Text]], BeforeValidator(_named_files)],
}


def model_of(name: str, settings: Mapping[str, Setting]) -> type[BaseModel]:
    fields: dict[str, Any] = {key: _field(key, each) for key, each in settings.items()}
    return create_model(name, __config__=ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True), **fields)


def _field(key: str, setting: Setting) -> tuple[Any, Any]:
    """The annotation and the default."""
    kind, *others = get_args(setting.type) if get_origin(setting.type) in (UnionType, Union) else [setting.type]
    value, default = _one_value(kind, setting), setting.default
    if key in TRIAL_SETTINGS:
        if default != {}:
            # An empty list leaves the default to each trial, because it may depend on the model.
            value, default = _Axis[value], [default] if setting.unset is REQUIRED and default else []  # type: ignore[valid-type]
        return Annotated[value, BeforeValidator(partial(ranges.as_limits, key))], default
    if NoneType in others:
        value = value | None
    if Trait.ACCEPTS_NONE in setting.traits:
        value = Annotated[value, BeforeValidator(lambda given: None if _off_as_none(given) == "none" else given)]
    return value, ... if default is REQUIRED else default


def _one_value(kind: Any, setting: Setting) -> Any:
    if kind is Budget:
        model = model_of("Budget", declared(Budget))
        return Annotated[Any, BeforeValidator(lambda given: Budget(**vars(model.model_validate(given))))]
    bounds = {name: limit for name in ("ge", "gt", "le", "lt") if (limit := getattr(setting, name)) is not None}
    if kind is int and not (setting.choices or bounds.keys() & {"le", "lt"}):
        bounds["le"] = _LARGEST_INTEGER
    steps = [Field(**bounds), AfterValidator(partial(_checked, setting))]
    if setting.choices or Trait.COMPONENT in setting.traits:
        steps.append(BeforeValidator(_off_as_none if "none" in setting.choices else _lower_case))
    return Annotated[_TYPES[kind], *steps]
