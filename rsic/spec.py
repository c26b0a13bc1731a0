"""The typed experiment spec, and its expansion into trials."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from rsic.components import LOSSES, MODELS, is_user_code
from rsic.errors import suggestion

MOST_TRIALS = 10_000

T = TypeVar("T")
Scalar = bool | int | float | str | None


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _no_repeats(values: list[T]) -> list[T]:
    if not values:
        raise ValueError("is empty. Give a value, or leave the key out.")
    if len(set(values)) < len(values):
        raise ValueError("has a value that stands twice. Remove one.")
    return values


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number.")
    return value


def _scalar(value: object) -> object:
    if not isinstance(value, Scalar) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("should be a finite number, a text, true, false or null.")
    return value


def _folded(value: object) -> object:
    """Names ignore letter case; paths do not."""
    is_name = isinstance(value, str) and ":" not in value and "/" not in value
    return str(value).strip().lower() if is_name else value


def _off_is_none(value: object) -> object:
    return "none" if value is None or value is False else _folded(value)


def _one_of(table: Mapping[str, str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in table and not is_user_code(name):
            hint = suggestion("pce" if name in ("ce", "xe", "cross_entropy") else name, table)
            raise ValueError(f"is not one of {', '.join(table)} or FILE.py:NAME.{hint}")
        return name

    return check


def _folder_name(name: str) -> str:
    if not (name[:1].isalnum() and len(name.encode()) <= 200 and all(c.isalnum() or c in "._-" for c in name)):
        raise ValueError(
            "must start with a letter or digit and hold only those and . _ - (no spaces; 200 bytes at most)."
        )
    return name


Axis = Annotated[list[T], Field(max_length=MOST_TRIALS), BeforeValidator(_as_list), AfterValidator(_no_repeats)]
Whole = Annotated[int, BeforeValidator(_no_truth_value)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_no_truth_value)]
Count = Annotated[Whole, Field(ge=1, le=1_000_000)]
Width = Annotated[Whole, Field(ge=1, le=16_384)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, BeforeValidator(_folded)]
Arguments = dict[str, Axis[Annotated[Scalar, BeforeValidator(_scalar)]]]


@dataclass(frozen=True)
class TrialConfig:
    """One point of a sweep. `Spec` says what each setting means."""

    model: str
    backbone: str
    loss: str
    gamma: float | None
    loss_args: dict[str, Scalar]
    model_args: dict[str, Scalar]
    embedding_size: int
    hidden_size: int
    min_word_count: int
    max_words: int
    batch_size: int
    learning_rate: float
    epochs: int
    precision: str
    seed: int

    @property
    def is_control(self) -> bool:
        """Whether this is ordinary cross entropy, which `tce` with a gamma of 0 is too."""
        return self.loss == "pce" or self.gamma == 0

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def without_seed(self) -> dict[str, Any]:
        return {name: value for name, value in self.as_dict().items() if name != "seed"}


@dataclass(frozen=True)
class Decoding:
    """How a trained model writes its captions. It is no part of a trial's key."""

    max_words: int
    beam_width: int = 1
    length_penalty: float = 0.0


class Spec(BaseModel):
    """An experiment. A list makes an axis of the sweep. The defaults are those of Li et al."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, validate_default=True, use_attribute_docstrings=True
    )

    name: Annotated[str, AfterValidator(_folder_name)]
    """The run's folder in the store."""
    dataset: Text
    """A folder, a caption file or an s3:// address."""
    text: Annotated[Literal["tokens", "raw"], BeforeValidator(_folded)] = "tokens"
    """Which text of a Karpathy file is trained and scored on. `raw` goes through the PTB tokeniser."""

    model: Axis[Annotated[Name, AfterValidator(_one_of(MODELS))]] = ["lstm"]
    """The captioner."""
    backbone: Axis[Name] = ["resnet18"]
    """The frozen network that turns an image into features."""
    weights: dict[Name, Text] = {}
    """For each backbone: `pretrained` (if not listed), `random` or a file. One value alone serves every backbone."""
    loss: Axis[Annotated[Name, AfterValidator(_one_of(LOSSES))]] = ["pce"]
    """What training minimises for each word."""
    gamma: Axis[Annotated[Real, Field(ge=0, lt=1)]] = [0.1]
    """The margin of `tce`. It multiplies no other loss."""
    loss_args: Arguments = {}
    """Keyword arguments of a user's own loss."""
    model_args: Arguments = {}
    """Keyword arguments of a user's own model."""
    embedding_size: Axis[Width] = [512]
    """Values in a word's embedding."""
    hidden_size: Axis[Width] = [512]
    """Values in the decoder's state."""
    min_word_count: Axis[Count] = [1]
    """Words that the training split holds fewer times become unknown."""
    max_words: Axis[Annotated[Whole, Field(ge=1, le=1_000)]] = [30]
    """Training captions are cut, and decoding ends, after this many words."""
    batch_size: Axis[Count] = [64]
    """Captions in a batch."""
    learning_rate: Axis[Annotated[Real, Field(gt=0)]] = [1e-4]
    """Adam's step size."""
    epochs: Axis[Count] = [50]
    """Passes over every training caption."""
    precision: Axis[Annotated[Literal["fp32", "bf16", "auto"], BeforeValidator(_folded)]] = ["fp32"]
    """The type of training's matrix products. `auto` is bf16 where this machine has it natively."""
    seed: Axis[Annotated[Whole, Field(ge=0, lt=2**32)]] = [0]
    """Sets the first weights and the order of the captions. Early stopping judges the first seed."""

    beam_width: Annotated[Whole, Field(ge=1, le=256)] = 1
    """For the scored captions and the saved model; 1 is greedy. The best epoch is always found greedily."""
    length_penalty: Annotated[Real, Field(ge=0, le=10)] = 0.0
    """A beam's log-probability is divided by its length to this power."""
    test: bool = True
    """Whether the test split is captioned and scored."""
    meteor: bool = True
    """Whether METEOR is computed, where Java is installed."""
    spice: bool = True
    """Whether SPICE is computed, where its files are installed."""

    early_stopping: Annotated[Literal["asha", "none"], BeforeValidator(_off_is_none)] = "asha"
    """Whether trials that fall behind are stopped."""
    grace_epochs: Count | None = None
    """No trial is stopped before this epoch. By default, 40% of `epochs`."""
    cpus: Count | None = None
    """Cores for a Ray that rsic starts itself. By default, all that the process may use."""
    cpus_per_trial: Count = 1
    """Cores, and so threads, for each trial."""
    gpus_per_trial: Annotated[Real, Field(ge=0, le=1)] | None = None
    """The share of one GPU for each trial. By default, 0.25 where there are GPUs."""

    @model_validator(mode="before")
    @classmethod
    def _spread_weights(cls, given: Any) -> Any:
        return with_weights_spread(given)

    @model_validator(mode="after")
    def _check_size(self) -> "Spec":
        if sum(1 for _ in itertools.islice(self._points(), MOST_TRIALS + 1)) > MOST_TRIALS:
            raise ValueError(
                f"the lists multiply to more than {MOST_TRIALS:,} trials. Shorten them or split the sweep."
            )
        return self

    def trials(self) -> list[TrialConfig]:
        return [TrialConfig(**point) for point in self._points()]

    def decoding(self, max_words: int) -> Decoding:
        return Decoding(max_words, self.beam_width, self.length_penalty if self.beam_width > 1 else 0.0)

    def unused(self) -> list[str]:
        """Settings that were given but reach no trial. They are no error: `--set` often narrows a sweep."""
        can_stop = self.early_stopping == "asha" and (self.grace_epochs or 0) < max(self.epochs)
        reasons = {
            "gamma": ("tce" in self.loss, "no trial uses tce"),
            "loss_args": (any(map(is_user_code, self.loss)), "no loss is a FILE.py:NAME"),
            "model_args": (any(map(is_user_code, self.model)), "no model is a FILE.py:NAME"),
            "length_penalty": (self.beam_width > 1, "beam_width is 1"),
            "grace_epochs": (can_stop, "no trial can be stopped"),
        }
        given = self.model_fields_set
        unused = {key: why for key, (used, why) in reasons.items() if key in given and not used}
        unused |= {
            f"weights.{name}": "no trial uses that backbone" for name in self.weights if name not in self.backbone
        }
        return [f"{key} has no effect: {why}." for key, why in unused.items()]

    def _points(self) -> Iterator[dict[str, Any]]:
        nested = ("model", "model_args", "loss", "gamma", "loss_args")
        plain = {key: getattr(self, key) for key in TrialConfig.__annotations__ if key not in nested}
        for model, loss in itertools.product(self.model, self.loss):
            for gamma in self.gamma if loss == "tce" else [None]:
                for model_args in _grid(self.model_args if is_user_code(model) else {}):
                    for loss_args in _grid(self.loss_args if is_user_code(loss) else {}):
                        chosen = dict(zip(nested, (model, model_args, loss, gamma, loss_args), strict=True))
                        yield from (chosen | point for point in _grid(plain))


def with_weights_spread(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Unchecked settings, with a lone `weights` value repeated for each backbone."""
    if not isinstance(given.get("weights"), str):
        return given
    backbones: Any = _as_list(given.get("backbone", Spec.model_fields["backbone"].default))
    return {**given, "weights": {name: given["weights"] for name in backbones if isinstance(name, str)}}


def _grid(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
