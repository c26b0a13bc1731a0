"""How a setting is declared. Validation, expansion, keys, labels, the CSV and docs/spec.md read the declarations."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import Enum, auto
from typing import Any

from rsic.spec.registry import is_pretrained, recipe_of

Scalar = bool | int | float | str | None
Values = Mapping[str, Any]
"""Values by the setting's name."""

REQUIRED: Any = MISSING


class Trait(Enum):
    SEARCHABLE = auto()  # It accepts a range, so it must not change the features or vocabulary, which come first.
    MODEL_ARGUMENT = auto()  # The models that use it receive it as a keyword argument.
    PER_MEMBER = auto()  # Fused trials may differ in it, so it must change neither the model's shape nor the batches.
    STRUCTURAL = auto()  # Each model must support one of the listed values: see `expansion.conflict`.
    LABELLED = auto()  # A label shows it whenever it is set, and not only where trials differ in it.
    SHARED = auto()  # A sweep has one default for it, which is `zhao` only if all trained models are from Zhao et al.
    COMPONENT = auto()  # It is a name in any letter case, or the user's own `FILE.py:NAME`.
    PATH = auto()  # `--set` does not parse it as YAML, and a relative path is also looked up beside the spec.
    PER_DATASET = auto()  # Each dataset of a spec may have its own value.
    EVALUATE = auto()  # `rsic evaluate` can change it, because it needs no new training.
    ACCEPTS_NONE = auto()  # The value `none` turns it off.


@dataclass(frozen=True)
class Condition:
    """Which trials use a setting. In `TrialConfig`, the test sees only the settings declared above that one."""

    text: str
    test: Callable[[Values], object]
    note: str | None = None
    """If no trial uses a setting that the spec sets, the user gets this note. Without a note, that is an error."""


def models(*names: str) -> Condition:
    return Condition(", ".join(f"`{name}`" for name in names), lambda trial: trial["model"] in names)


@dataclass(frozen=True)
class Setting:
    default: Any
    traits: tuple[Trait, ...]
    unset: Any
    """The value in a trial that does not use it, or that was stored before it existed. Keys leave this value out."""
    zhao: Any = None  # The default for the models of Zhao et al., if it differs.
    pretrained: Any = None  # The default for a pretrained model, if it differs. No preset changes it.
    small: Any = None  # The default with `preset: small`, if it differs.
    default_text: str | None = None  # Describes a default that is computed at run time.
    used_by: Condition | None = None  # Without a condition, every trial uses the setting.
    choices: Collection[Any] = ()
    ge: float | None = None
    gt: float | None = None
    le: float | None = None  # An integer with no upper bound is limited to 1,000,000.
    lt: float | None = None
    check: Callable[[Any], None] | None = None  # Raises a ValueError for other invalid values.
    type: Any = None  # The field's annotation, which `declared` fills in.

    @property
    def is_optional(self) -> bool:
        """Whether a spec may set it although no trial uses it."""
        return bool(self.used_by and self.used_by.note)

    def is_used(self, trial: Values) -> bool:
        return self.used_by is None or bool(self.used_by.test(trial))

    def default_for(self, model: str, preset: str) -> Any:
        if self.pretrained is not None and is_pretrained(model):
            return self.pretrained
        if preset == "small" and self.small is not None:
            return self.small
        return self.zhao if self.zhao is not None and recipe_of(model).is_zhaos else self.default


def setting(default: Any, *traits: Trait, **options: Any) -> Any:
    """A dataclass field for a setting. The options are those of `Setting`, and the field's docstring describes it."""
    declaration = Setting(default, traits, unset := options.pop("unset", default), **options)
    if isinstance(unset, dict | list):
        return field(default_factory=unset.copy, metadata={"setting": declaration})
    return field(default=unset, metadata={"setting": declaration})


def declared(settings: Any) -> dict[str, Setting]:
    return {f.name: replace(f.metadata["setting"], type=f.type) for f in fields(settings) if f.metadata}


def having(trait: Trait, settings: Mapping[str, Setting]) -> tuple[str, ...]:
    return tuple(name for name, each in settings.items() if trait in each.traits)
