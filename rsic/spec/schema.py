"""The typed experiment spec."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from rsic.errors import suggestion
from rsic.spec import expansion, ranges
from rsic.spec.expansion import MOST_TRIALS
from rsic.spec.ranges import Point, Range
from rsic.spec.registry import BOTTOM_UP, DETECTOR, LOSSES, MODELS, ZHAO_SHARED, are_zhaos, is_trained, is_user_code
from rsic.spec.settings import Decoding, Scalar, TrialConfig

T = TypeVar("T")
MOST_WORDS = 1_000
Text = Annotated[str, Field(min_length=1)]

DECODING_KEYS = ("beam_width", "length_penalty", "no_repeat_ngram", "temperature", "rerank")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _numbers(value: object) -> object:
    """A list, or `4,3,2` as on a command line."""
    return value.strip("[]").replace(",", " ").split() if isinstance(value, str) else _as_list(value)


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


def _none_as_unset(value: Any) -> Any:
    return None if _off_is_none(value) == "none" else value


def _one_of(table: Mapping[str, str]) -> Callable[[str], str]:
    def check(name: str) -> str:
        if name not in table and not is_user_code(name):
            hint = suggestion("pce" if name in ("ce", "xe", "cross_entropy") else name, table)
            raise ValueError(f"is not one of {', '.join(table)} or FILE.py:NAME.{hint}")
        return name

    return check


def _trial_keys(entry: dict[str, T]) -> dict[str, T]:
    known = [key for key in TrialConfig.__annotations__ if not key.endswith("_args")]
    for key in entry:
        if key not in known:
            raise ValueError(f'names "{key}", which is no setting of a trial.{suggestion(key, known)}')
    return entry


def _column_role(role: str) -> str:
    if role not in (roles := ("image", "caption", "split", "id")):
        raise ValueError(f"is not one of {', '.join(roles)}.{suggestion(role, roles)}")
    return role


def _one_or_three(bands: list[int]) -> list[int]:
    if len(bands) not in (1, 3):
        raise ValueError("should be three bands, as [4, 3, 2], or one for grey.")
    return bands


def _low_and_high(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("should be a low value and a higher one, as [0, 3000].")
    return ends


def _a_group_of_views(views: int) -> int:
    if views not in (1, 2, 4, 8):
        raise ValueError("should be 1, 2 (a half turn), 4 (quarter turns) or 8 (with their mirror images).")
    return views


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
Name = Annotated[Text, BeforeValidator(_folded)]
Arguments = dict[str, Axis[Annotated[Scalar, BeforeValidator(_scalar)]]]
Exclusion = Annotated[
    dict[Name, Axis[Annotated[Scalar, BeforeValidator(_scalar), BeforeValidator(_folded)]]], AfterValidator(_trial_keys)
]
Positive = Annotated[Real, Field(gt=0)]
Weight = Annotated[Real, Field(ge=0)]
_NAMED, _OPTIONAL = BeforeValidator(_folded), BeforeValidator(_off_is_none)


class Budget(BaseModel):
    """When a search draws no more. Trials that have begun go on to their end."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    trials: Annotated[Whole, Field(ge=1, le=MOST_TRIALS)] | None = None
    minutes: Positive | None = None


class Spec(BaseModel):
    """An experiment. A list makes an axis of the sweep. A default of `[]` stands for each model's own, in `recipes`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True)

    name: Annotated[str, AfterValidator(_folder_name)]
    """The run's folder in the store."""
    dataset: Text
    """A folder, a caption file or an s3:// address. A file may list several: see `dataset_axis`."""
    images: Text | None = None
    """The folder of the images, if they are not within the dataset's."""
    columns: dict[Annotated[Name, AfterValidator(_column_role)], Axis[Text]] = {}
    """A table's columns, where their names are unusual. `caption` may list several."""
    split_seed: Annotated[Whole, Field(ge=0, lt=2**32)] = 0
    """Draws the splits that the dataset lacks."""
    split_by: Text | None = None
    """A column of the caption file. Images with one value in it stay in one drawn split, and are resampled together."""
    validate_on: Annotated[Literal["val", "test", "train"], _NAMED] = "val"
    """The dataset's split that the run chooses on. `train` sets a tenth of that split aside."""
    test_on: Annotated[Literal["test", "val"], _NAMED] = "test"
    """The dataset's split that the run reports as its test."""
    bands: Annotated[list[Count], BeforeValidator(_numbers), AfterValidator(_one_or_three)] | None = None
    """Those that are red, green and blue, counted from 1; or one, for grey. By default, each file says."""
    stretch: Annotated[list[Real], BeforeValidator(_numbers), AfterValidator(_low_and_high)] | None = None
    """The values that become black and white, in images of more than 8 bits. By default, from the training split."""
    text: Annotated[Literal["tokens", "raw"], _NAMED] = "tokens"
    """Which text of a Karpathy file is trained and scored on. `raw` goes through the PTB tokeniser."""
    preset: Annotated[Literal["paper", "small"], _NAMED] = "paper"
    """The defaults: those of each model's paper, or smaller ones that two cores finish."""

    model: Axis[Annotated[Name, AfterValidator(_one_of(MODELS))]] = ["lstm"]
    """The captioner."""
    plugin: Axis[Annotated[Literal["none", "v", "vt"], _OPTIONAL]] = []
    """What stands before `nic`, `adaptive` or `updown`: the visual encoder, or that and the de-noising module."""
    backbone: Axis[Name] = ["resnet18"]
    """What turns an image into features."""
    weights: dict[Name, Text] = {}
    """For each backbone: `pretrained` (if not listed), `random` or a file. One value alone serves every backbone."""
    bottom_up: Text | None = None
    """The folder of `.npz` files that the backbone `bottom-up` reads."""
    detector_size: Annotated[Whole, Field(ge=32, le=2_048)] = 800
    """The side in pixels of the images that `faster-rcnn` reads."""
    features: Axis[Annotated[Literal["pooled", "grid", "regions"], _NAMED]] = []
    """What the model reads of an image."""
    grid_size: Axis[Annotated[Whole, Field(ge=1, le=64)]] = []
    """Cells along a side of the grid, which is averaged down to that. By default, the backbone's own."""
    views: Axis[Annotated[Whole, AfterValidator(_a_group_of_views)]] = []
    """Pooled features are the mean over this many of an image's flips and turns."""
    search: Axis[Annotated[Literal["exact", "approximate"], _NAMED]] = []
    """How the nearest training image is found."""
    adapt_epochs: Axis[Annotated[Whole, Field(ge=0, le=10_000)]] = []
    """Passes over the training images that adapt the backbone to their captions, before features are extracted."""
    adapt_learning_rate: Axis[Positive] = []
    """The highest step size of that adaptation."""

    loss: Axis[Annotated[Name, AfterValidator(_one_of(LOSSES))]] = []
    """What training minimises for each word."""
    gamma: Axis[Annotated[Real, Field(ge=0, lt=1)]] = []
    """The margin of `tce`. It multiplies no other loss."""
    label_smoothing: Axis[Annotated[Real, Field(ge=0, lt=1)]] = []
    """The share of each word's loss that asks for an even spread over the vocabulary."""
    loss_args: Arguments = {}
    """Keyword arguments of a user's own loss."""
    model_args: Arguments = {}
    """Keyword arguments of a user's own model."""
    embedding_size: Axis[Width] = []
    """Values in an LSTM decoder's word embedding."""
    hidden_size: Axis[Width] = []
    """Values in an LSTM's state, and a transformer's width."""
    layers: Axis[Annotated[Whole, Field(ge=1, le=128)]] = []
    """In each of the transformer's stacks."""
    heads: Axis[Width] = []
    """In each of the transformer's attentions."""
    feed_forward_size: Axis[Width] = []
    """Values within the transformer's feed-forward sublayers."""
    dropout: Axis[Annotated[Real, Field(ge=0, lt=1)]] = []
    """The share of values that is dropped in training."""
    coverage_weight: Axis[Weight] = []
    """Of soft attention's loss for not looking at each cell once."""
    entropy_weight: Axis[Weight] = []
    """Of hard attention's entropy bonus."""
    kernel_scale: Axis[Annotated[Positive, Field(le=1_000)]] = []
    """The `g` of the kernel of `consensus`."""
    ridge: Axis[Annotated[Real, Field(ge=1e-6)]] = []
    """Its `lambda`."""
    folds: Axis[Annotated[Whole, Field(ge=2, le=100)]] = []
    """Rank a sweep of `consensus` by cross-validation within the training split, over this many folds."""
    min_word_count: Axis[Count] = Field(
        default_factory=lambda given: [ZHAO_SHARED["min_word_count"] if are_zhaos(given["model"]) else 1]
    )
    """Words that the training split holds fewer times become unknown."""
    max_words: Axis[Annotated[Whole, Field(ge=1, le=MOST_WORDS)]] = []
    """Training captions are cut, and decoding ends, after this many words. By default, from the training captions."""
    batch_size: Axis[Count] = []
    """Captions in a batch."""
    batch_by: Axis[Annotated[Literal["caption", "image"], _NAMED]] = []
    """What is shuffled. With `image`, an image's captions share a batch, and it is encoded once for them."""
    learning_rate: Axis[Positive] = []
    """Adam's step size."""
    warmup_epochs: Axis[Weight] = []
    """The step size rises in a line from 0 over this many epochs."""
    epochs: Axis[Count] = []
    """Passes over every training caption."""
    precision: Axis[Annotated[Literal["fp32", "bf16", "auto"], _NAMED]] = []
    """The type of training's matrix products. `auto` is bf16 where the trials' device has it natively."""
    seed: Axis[Annotated[Whole, Field(ge=0, lt=2**32)]] = []
    """Sets the first weights and the order of the captions. Early stopping judges the first seed."""

    scst: Axis[Annotated[Literal["none", "beam", "sample"], _OPTIONAL]] = []
    """A second, self-critical stage: on a beam's captions against the greedy one, or on samples against their mean."""
    scst_epochs: Axis[Count] = []
    """Its passes over the training images."""
    scst_learning_rate: Axis[Positive] = []
    """Its step size."""
    scst_batch_size: Axis[Count] = []
    """Images in its batches."""
    scst_captions: Axis[Annotated[Whole, Field(ge=2, le=256)]] = []
    """Captions that it writes for each image. One alone would be its own baseline."""

    exclude: Annotated[list[Exclusion], Field(max_length=100), BeforeValidator(_as_list)] = []
    """A trial is left out if it has one of the listed values for every key of an entry."""

    temperature: Annotated[Real, Field(ge=0, le=100)] = 0.0
    """Above 0, the scored captions are sampled at this temperature."""
    beam_width: Annotated[Whole, Field(ge=1, le=256)] = Field(
        default_factory=lambda given: (
            ZHAO_SHARED["beam_width"] if are_zhaos(given["model"]) and not given["temperature"] else 1
        )
    )
    """For the scored captions and the saved model; 1 is greedy. The best epoch is always found greedily."""
    length_penalty: Annotated[Real, Field(ge=0, le=10)] = 0.0
    """A beam's log-probability is divided by its length to this power."""
    no_repeat_ngram: Annotated[Whole, Field(ge=0, le=1_000)] = 0
    """No run of this many words stands twice in a caption. 0 allows any."""
    rerank: Annotated[Literal["none", "consensus"], _OPTIONAL] = "none"
    """Whether a beam's captions are ranked by their expected CIDEr, in place of their likelihood."""
    test: bool = True
    """Whether the test split is captioned and scored."""
    meteor: bool = True
    """Whether METEOR is computed, where Java is installed."""
    spice: bool = True
    """Whether SPICE is computed, where its files are installed."""
    keep_training_data: bool = False
    """Whether the saved model holds the training images' names and captions, which `--nearest` shows."""

    budget: Budget | None = None
    """For a spec with a range: the most `trials` in all, or `minutes` of training, or both."""
    early_stopping: Annotated[Literal["asha", "none"], _OPTIONAL] = "asha"
    """Whether trials that fall behind are stopped."""
    grace_epochs: Count | None = None
    """No trial is stopped before this epoch. By default, a tenth of `epochs`, within the limits of `halving`."""
    cpus: Count | None = None
    """Cores for a Ray that rsic starts itself. By default, all that the process may use."""
    cpus_per_trial: Count | None = None
    """Cores, and so threads, for each trial. By default one, or an equal share where trials are fewer than cores."""
    gpus_per_trial: Annotated[Real, Field(ge=0, le=1)] | None = None
    """The share of one GPU for each trial. By default, 0.25 where there are GPUs."""
    epoch_timeout_minutes: Annotated[Positive | None, BeforeValidator(_none_as_unset)] = None
    """A trial fails if one epoch takes longer."""
    node_timeout_minutes: Positive = 20
    """The run fails if it has waited this long for a node that can hold its work."""

    _ranged: dict[str, str] = PrivateAttr({})
    """The kind of each range. The setting's list holds its two ends, so all that checks a list checks them."""

    @field_validator("*", mode="before")
    @classmethod
    def _ends_of_a_range(cls, value: Any, info: ValidationInfo) -> Any:
        return ranges.as_ends(str(info.field_name), value)

    @model_validator(mode="before")
    @classmethod
    def _spread_weights(cls, given: Any) -> Any:
        return with_weights_spread(given)

    @model_validator(mode="after")
    def _check_trials(self) -> "Spec":
        trials = list(itertools.islice(expansion.expand(vars(self), self.preset), MOST_TRIALS + 1))
        if len(trials) > MOST_TRIALS:
            raise ValueError(
                f"the lists multiply to more than {MOST_TRIALS:,} trials. Shorten them or split the sweep."
            )
        expansion.refuse_the_unobeyed(vars(self), trials, self.preset)
        expansion.refuse_the_impossible(expansion.without(trials, self.exclude))
        if BOTTOM_UP in self.backbone and not self.bottom_up:
            raise ValueError(f"backbone: {BOTTOM_UP} reads a .npz file for each image. Add bottom_up: FOLDER.")
        return self

    @model_validator(mode="after")
    def _check_splits(self) -> "Spec":
        if self.validate_on == self.test_on:
            raise ValueError(
                f"validate_on and test_on are both {self.test_on}, and a split that is chosen on tests nothing. "
                "Set one of them to the other split, or validate_on to train."
            )
        return self

    @model_validator(mode="after")
    def _check_decoding(self) -> "Spec":
        if self.temperature and self.beam_width > 1:
            raise ValueError("temperature: sampling uses no beam. Set beam_width to 1, or temperature to 0.")
        if self.rerank != "none" and self.beam_width == 1:
            raise ValueError("rerank: it chooses among a beam's captions. Set beam_width to 2 or more.")
        if (self.temperature or self.beam_width > 1) and not any(map(is_trained, self.model)):
            key = "temperature" if self.temperature else "beam_width"
            raise ValueError(f"{key}: consensus chooses whole captions, and neither samples nor searches. Remove it.")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _check_search(cls, given: Any, validate: Callable[[Any], "Spec"]) -> "Spec":
        spec = validate(given)
        if isinstance(given, Mapping):
            spec._ranged = ranges.kinds_in(given)
        if "hidden_size" in spec._ranged and any(trial.heads for trial in spec.trials()):
            raise ValueError("hidden_size: heads must divide it, which a range cannot promise. Give a list.")
        if spec.budget and not spec._ranged:
            raise ValueError(
                "budget: it bounds the draws from a range, as in gamma: {uniform: [0, 0.5]}, and this spec has none. "
                "Lists always run whole. Remove it, as --set budget=default does."
            )
        return spec

    @model_serializer(mode="wrap")
    def _without_the_models_defaults(self, serialise: Callable[["Spec"], dict[str, Any]]) -> dict[str, Any]:
        given = {key: value for key, value in serialise(self).items() if value != []}
        return given | ranges.replaced(given, {name: {r.kind: [r.low, r.high]} for name, r in self.ranges.items()})

    @property
    def ranges(self) -> dict[str, Range]:
        """By the setting's name, which is dotted for an argument of a user's code."""
        return {name: Range(kind, *ranges.value_of(vars(self), name)) for name, kind in self._ranged.items()}

    def at(self, point: Point) -> "Spec":
        """The grid that one draw from the ranges stands for."""
        grid = self.model_copy(update=ranges.replaced(vars(self), {name: [point[name]] for name in self._ranged}))
        grid._ranged = {}
        return grid

    def trials(self) -> list[TrialConfig]:
        """Each SCST trial comes after its first stage. Of a range, they have the two ends."""
        return expansion.without(list(expansion.expand(vars(self), self.preset)), self.exclude)

    def decoding(self, max_words: int) -> Decoding:
        settings = {key: getattr(self, key) for key in DECODING_KEYS}
        settings["length_penalty"] *= self.beam_width > 1
        return Decoding(max_words, **settings)

    def unused(self) -> list[str]:
        """Settings that were given but miss some trials, or all. They are no error: `--set` often narrows a sweep."""
        trials = list(expansion.expand(vars(self), self.preset))
        with_weights = set(self.backbone) - {BOTTOM_UP}
        notes = [
            f"weights.{name} has no effect: no trial loads them." for name in self.weights if name not in with_weights
        ]
        notes += [
            f"entry {number} of exclude has no effect: no trial has those settings."
            for number, entry in enumerate(self.exclude, 1)
            if not any(expansion.matches(trial, entry) for trial in trials)
        ]
        notes += expansion.partly_obeyed(vars(self), trials, self.preset)
        return self.unused_among(self.model_fields_set) + notes + self._yielded_defaults()

    def unused_among(self, keys: Collection[str]) -> list[str]:
        trials = self.trials()
        can_stop = self.early_stopping == "asha" and (self.grace_epochs or 0) < max(t.epochs or 0 for t in trials)
        reasons = {
            **{key: (expansion.reaches(key, trials), why) for key, why in expansion.DEPENDENT.items()},
            "seed": (any(map(is_trained, self.model)), "consensus draws nothing at random"),
            "bottom_up": (BOTTOM_UP in self.backbone, f"no backbone is {BOTTOM_UP}"),
            "detector_size": (DETECTOR in self.backbone, f"no backbone is {DETECTOR}"),
            "length_penalty": (self.beam_width > 1, "beam_width is 1"),
            "grace_epochs": (can_stop, "no trial can be stopped"),
        }
        notes = [f"{key} has no effect: {why}." for key, (used, why) in reasons.items() if key in keys and not used]
        searching = {
            "beam_width": self.beam_width > 1,
            "temperature": self.temperature,
            "rerank": self.rerank != "none",
        }
        if "consensus" in self.model and (missed := [key for key, is_on in searching.items() if is_on and key in keys]):
            notes.append(f"not applied to consensus: {'; '.join(missed)}.")
        return notes

    def _yielded_defaults(self) -> list[str]:
        """Adding a model can change the others' vocabulary, and so train them again."""
        zhaos = [model for model in self.model if are_zhaos([model])]
        changed = {key: value for key, value in ZHAO_SHARED.items() if key not in self.model_fields_set}
        if not (zhaos and changed) or are_zhaos(self.model):
            return []
        taken = " and ".join(f"{key} is 1 (not {value})" for key, value in changed.items())
        return [f"the models share one vocabulary and beam, so for {', '.join(zhaos)}, {taken}."]


def with_weights_spread(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """Unchecked settings, with a lone `weights` value repeated for each backbone."""
    if not isinstance(given.get("weights"), str):
        return given
    backbones: Any = _as_list(given.get("backbone", Spec.model_fields["backbone"].default))
    return {**given, "weights": {name: given["weights"] for name in backbones if isinstance(name, str)}}
