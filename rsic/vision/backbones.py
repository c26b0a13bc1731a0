"""Describing a backbone, and fetching its weights into the store, where workers and later runs read them."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rsic.errors import InputError, describe
from rsic.spec.registry import BOTTOM_UP, DETECTOR, Component, is_transformers_model, parts_of
from rsic.store import Store, key_of

if TYPE_CHECKING:
    from torch import Tensor, nn


FORMAT = 1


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
    """The configuration of a model from the Hugging Face Hub, so that it can be rebuilt offline."""
    views: int | None = None
    """The number of rotations and flips that pooled features are averaged over. None means the upright image only."""

    @property
    def is_precomputed(self) -> bool:
        return self.component.name == BOTTOM_UP

    @property
    def weights_file(self) -> str:
        return f"backbones/{self.weights_digest}.safetensors"

    @property
    def files(self) -> dict[str, str]:
        """The file in the store for each part's weights."""
        classifier = {"classifier": f"backbones/{self.classifier_digest}.safetensors"} if self.classes else {}
        return {} if self.is_precomputed else {"backbone": self.weights_file, **classifier}

    def without_classifier(self) -> "Backbone":
        return replace(self, classifier_digest=None, classes=None)

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "component" and value is not None}


@dataclass(frozen=True)
class BackboneRequest:
    component: Component
    weights: str
    """`pretrained`, `random` or a file."""
    with_classifier: bool
    key: str

    @classmethod
    def named(cls, name: str, weights: str, with_classifier: bool = False) -> "BackboneRequest":
        component = Component.named(name)
        if weights.lower() in ("pretrained", "random"):
            weights = origin = weights.lower()
        else:
            try:
                origin = _digest(Path(weights).expanduser())
            except OSError as error:
                raise InputError(
                    f"weights of {name}: {weights}: {error.strerror}. Give pretrained, random or a file."
                ) from error
        for folder in (Path(part) for part in parts_of(name) or [name] if is_transformers_model(part)):
            origin += "".join(_digest(file) for file in sorted(folder.glob("*")) if file.is_file())
        return cls(component, weights, with_classifier, key_of(FORMAT, component.identity, origin, ""))

    @property
    def record_file(self) -> str:
        return f"backbones/{self.key}{'-with-classifier' * self.with_classifier}.json"

    def stored(self, store: Store) -> Backbone | None:
        record = store.read_record(self.record_file, FORMAT)
        backbone = Backbone(self.component, **record["backbone"]) if record else None
        return backbone if backbone and all(map(store.exists, backbone.files.values())) else None

    def fetch(self, store: Store) -> Backbone:
        backbone, parts = self.build()
        for part, file in backbone.files.items():
            store.write(file, parts[part])
        record = {"format": FORMAT, "name": self.component.name, "backbone": backbone.as_dict()}
        store.write_json(self.record_file, record)
        return backbone

    def build(self) -> tuple[Backbone, dict[str, bytes]]:
        """Download, read or randomly initialize the weights, and test them on a blank image."""
        import torch

        from rsic.vision import networks, torchvision_backbones

        is_file = self.weights not in ("pretrained", "random")
        state = networks.read_weights_file(self.component.name, Path(self.weights).expanduser()) if is_file else None
        network = self._network(state, classes=0)
        side, mean, std = networks.input_of(network)
        if self.component.name == DETECTOR:
            size = torchvision_backbones.REGION_SIZE
        else:
            with self.component.blamed("must turn images [B, 3, S, S] into [B, F] or [B, F, H, W]"), torch.no_grad():
                _, size = networks.run_network(network, torch.zeros(1, 3, side, side))[0].shape
        parts = {"backbone": as_bytes(trunk := network.state_dict())}
        digest, architecture = hashlib.sha256(parts["backbone"]).hexdigest(), networks.architecture_of(self.component)
        backbone = Backbone(self.component, digest, side, mean, std, size, architecture=architecture)
        if not self.with_classifier:
            return backbone, parts

        full = self._network(state, classes=None if state is None else networks.classes_in(state, network))
        head = {key: tensor for key, tensor in full.state_dict().items() if key not in trunk}
        if not (classes := networks.classes_in(head, full)):
            raise InputError(
                f"{self.component.name} has no classifier (weights: {self.weights}), and fc-att and sm-att need its "
                "class scores. Choose other weights or another backbone."
            )
        parts["classifier"] = as_bytes(head)
        classifier_digest = hashlib.sha256(parts["classifier"]).hexdigest()
        return replace(backbone, classifier_digest=classifier_digest, classes=classes), parts

    def _network(self, state: "Mapping[str, Tensor] | None", classes: int | None) -> "nn.Module":
        from rsic.vision import networks

        name = self.component.name
        try:
            with self.component.blamed("cannot be built"):
                network = networks.build_network(self.component, self.weights == "pretrained", classes)
        except InputError as error:
            if any(map(is_transformers_model, parts_of(name) or [name])):
                raise InputError(
                    f"backbone: {name} cannot be loaded ({describe(error.__cause__ or error)}).\n"
                    "Name a vision model that transformers supports, or a folder from `hf download --local-dir`. "
                    "For a timm model on the Hugging Face Hub, write hf-hub:OWNER/MODEL."
                ) from error
            if self.weights != "pretrained" or self.component.source is not None:
                raise
            raise InputError(
                f"the pretrained weights of {name} cannot be downloaded ({error.__cause__}).\n"
                f"Download them elsewhere and pass --set weights.{name}=FILE, or weights.{name}=random for a test."
            ) from error
        if state is not None:
            networks.load_weights(network, state, name, self.weights)
        return network


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_bytes(tensors: "Mapping[str, Tensor]") -> bytes:
    import safetensors.torch

    # The tensors are copied because safetensors refuses tied weights.
    return safetensors.torch.save({key: tensor.to("cpu", copy=True).contiguous() for key, tensor in tensors.items()})
