"""A backbone's description. Its weights lie in the store, and reach workers and later runs from there."""

from dataclasses import dataclass, replace
from typing import Any

from rsic.components import BOTTOM_UP, Component


@dataclass(frozen=True)
class Backbone:
    component: Component
    weights_digest: str
    side: int
    mean: list[float]
    std: list[float]
    feature_size: int
    classifier_digest: str | None = None
    """The classifier's weights are a file of their own, fetched only for a model that reads class scores."""
    classes: int | None = None
    architecture: dict[str, Any] | None = None
    """Of a name on the hub: what the hub said of it, so that it is built again with no network."""
    views: int | None = None
    """The flips and turns that its pooled features are the mean of. None for the upright image alone."""

    @property
    def is_precomputed(self) -> bool:
        return self.component.name == BOTTOM_UP

    @property
    def weights_file(self) -> str:
        return f"backbones/{self.weights_digest}.safetensors"

    @property
    def files(self) -> dict[str, str]:
        """Where each part's weights lie in the store."""
        classifier = {"classifier": f"backbones/{self.classifier_digest}.safetensors"} if self.classes else {}
        return {} if self.is_precomputed else {"backbone": self.weights_file, **classifier}

    def without_classifier(self) -> "Backbone":
        return replace(self, classifier_digest=None, classes=None)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "component" and value is not None}
