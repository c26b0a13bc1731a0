"""One trial's resolved settings. `Spec` says what each one means."""

from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from rsic.spec.registry import BOTTOM_UP, is_trained, recipe_of

Scalar = bool | int | float | str | None


@dataclass(frozen=True, kw_only=True)
class TrialConfig:
    """A setting that the model does not obey keeps its default here. Later settings may depend on earlier ones."""

    model: str
    loss: str | None = None
    gamma: float | None = None
    label_smoothing: float = 0.0
    model_args: dict[str, Scalar] = field(default_factory=dict)
    loss_args: dict[str, Scalar] = field(default_factory=dict)
    backbone: str
    plugin: str = "none"
    features: str = "pooled"
    grid_size: int | None = None
    views: int = 1
    search: str | None = None
    adapt_epochs: int = 0
    adapt_learning_rate: float | None = None
    embedding_size: int | None = None
    hidden_size: int | None = None
    layers: int | None = None
    heads: int | None = None
    feed_forward_size: int | None = None
    dropout: float | None = None
    coverage_weight: float | None = None
    entropy_weight: float | None = None
    kernel_scale: float | None = None
    ridge: float | None = None
    folds: int | None = None
    min_word_count: int
    max_words: int
    batch_size: int | None = None
    batch_by: str = "caption"
    learning_rate: float | None = None
    warmup_epochs: float = 0.0
    epochs: int | None = None
    precision: str | None = None
    scst: str = "none"
    scst_epochs: int | None = None
    scst_learning_rate: float | None = None
    scst_batch_size: int | None = None
    scst_captions: int | None = None
    seed: int | None = None

    @property
    def is_control(self) -> bool:
        """Whether this is ordinary cross entropy, which `tce` with a gamma of 0 is too."""
        return self.loss == "pce" or self.gamma == 0

    @property
    def is_trained(self) -> bool:
        return is_trained(self.model)

    @property
    def stage_epochs(self) -> int:
        """Of this trial's own stage. A fit counts as one."""
        return self.scst_epochs or self.epochs or 1

    @property
    def first_stage(self) -> "TrialConfig | None":
        """The trial that SCST starts from."""
        unset: dict[str, Any] = {f.name: f.default for f in fields(self) if f.name.startswith("scst")}
        return None if self.scst == "none" else replace(self, **unset)

    @property
    def vision(self) -> str:
        """Names the backbone as it is used: with its adaptation and views, if any."""
        adapted = f" adapt_epochs={self.adapt_epochs} at {self.adapt_learning_rate}" if self.adapt_epochs else ""
        return self.backbone + adapted + f" views={self.views}" * (self.views > 1)

    @property
    def kinds(self) -> dict[str, str]:
        """The kind of features in each role that the model has. Baselines need the pooled ones of every trial."""
        kinds = {"pooled": "pooled"}
        if self.features != "pooled":
            kinds["cells"] = f"{self.features}{self.grid_size or ''}"
        if recipe_of(self.model).needs_classes:
            kinds["classes"] = "classes"
        if self.search and self.backbone != BOTTOM_UP:
            kinds["sketches"] = "sketches"
        return kinds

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
    no_repeat_ngram: int = 0
    temperature: float = 0.0
    rerank: str = "none"


def what_is_set(settings: TrialConfig | Decoding) -> dict[str, Any]:
    """The settings that enter a key. Defaults stay out, so that a new setting leaves old keys alone."""
    values = {f.name: (getattr(settings, f.name), f.default) for f in fields(settings)}
    return {name: value for name, (value, default) in values.items() if value not in (default, {})}
