"""Backbones in the store. Weights are fetched once, and reach workers and later runs from there."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rsic.components import Component
from rsic.errors import InputError
from rsic.store import Store, key_of

FORMAT = 1


@dataclass(frozen=True)
class Backbone:
    component: Component
    weights_digest: str
    side: int
    mean: list[float]
    std: list[float]
    feature_size: int

    @property
    def weights_file(self) -> str:
        return f"backbones/{self.weights_digest}.safetensors"

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "component"}


@dataclass(frozen=True)
class BackboneRequest:
    """A backbone as a spec names it."""

    component: Component
    weights: str
    """`pretrained`, `random` or a file."""
    record_file: str

    @classmethod
    def named(cls, name: str, weights: str, salt: str) -> "BackboneRequest":
        component = Component.named(name)
        if weights.lower() in ("pretrained", "random"):
            weights = origin = weights.lower()
        else:
            try:
                with Path(weights).expanduser().open("rb") as file:
                    origin = hashlib.file_digest(file, "sha256").hexdigest()
            except OSError as error:
                raise InputError(
                    f"weights of {name}: {weights}: {error.strerror}. Give pretrained, random or a file."
                ) from error
        return cls(component, weights, f"backbones/{key_of(FORMAT, component.identity, origin, salt)}.json")

    def stored(self, store: Store) -> Backbone | None:
        record = store.read_record(self.record_file, FORMAT)
        backbone = Backbone(self.component, **record["backbone"]) if record else None
        return backbone if backbone and store.exists(backbone.weights_file) else None

    def fetch(self, store: Store) -> Backbone:
        """Build the backbone and store it."""
        backbone, weights = self.build()
        store.write(backbone.weights_file, weights)
        record = {"format": FORMAT, "name": self.component.name, "backbone": backbone.as_dict()}
        store.write_json(self.record_file, record)
        return backbone

    def build(self) -> tuple[Backbone, bytes]:
        """Download, read or draw the weights, and try them on a blank image."""
        import safetensors.torch
        import torch

        from rsic.vision import networks

        name = self.component.name
        try:
            with self.component.blamed("cannot be built"):
                network = networks.build_network(self.component, pretrained=self.weights == "pretrained")
        except InputError as error:
            if self.weights != "pretrained" or self.component.source is not None:
                raise
            raise InputError(
                f"the pretrained weights of {name} cannot be had ({error.__cause__}).\n"
                f"Download them elsewhere and pass --set weights.{name}=FILE, or weights.{name}=random for a trial run."
            ) from error
        if self.weights not in ("pretrained", "random"):
            networks.load_weights_file(network, name, Path(self.weights).expanduser())
        side, mean, std = networks.input_of(network)
        with self.component.blamed("must turn images [B, 3, S, S] into [B, F] or [B, F, H, W]"), torch.no_grad():
            _, feature_size = networks.pooled(network, torch.zeros(1, 3, side, side)).shape

        data = safetensors.torch.save(
            {key: tensor.contiguous().clone() for key, tensor in network.state_dict().items()}
        )
        return Backbone(self.component, hashlib.sha256(data).hexdigest(), side, mean, std, feature_size), data
