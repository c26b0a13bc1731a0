"""A backbone made ready for inference: pixels in, features out."""

from collections.abc import Iterator

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from rsic.vision.backbones import Backbone
from rsic.vision.features import Features, ImageRows, read_pixels, shard_rows
from rsic.vision.folding import fold_batch_norm
from rsic.vision.networks import build_network, pooled
from rsic.vision.winograd import use_winograd

# On a CPU, larger batches fall out of the cache, and smaller ones wait for the last layers' weights.
PIXELS_AT_ONCE = {"cpu": 16 * 224**2, "cuda": 64 * 224**2}


class Extractor:
    def __init__(self, backbone: Backbone, weights: bytes, device: torch.device) -> None:
        network = build_network(backbone.component, pretrained=False)
        network.load_state_dict(safetensors.torch.load(weights))
        probe = torch.randn(1, 3, backbone.side, backbone.side, generator=torch.Generator().manual_seed(0))
        network = fold_batch_norm(network, lambda candidate: pooled(candidate, probe))
        if device.type == "cpu":
            use_winograd(network)
        self._at_once = max(PIXELS_AT_ONCE[device.type] // backbone.side**2, 1)
        self._network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device = device
        self._mean = 255 * torch.tensor(backbone.mean, device=device)
        self._std = 255 * torch.tensor(backbone.std, device=device)

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """[B, S, S, 3] to [B, F]."""
        batches = torch.tensor(pixels, device=self._device).split(self._at_once)
        with torch.inference_mode():
            return torch.cat([self._features(batch) for batch in batches]).cpu().numpy()

    def _features(self, pixels: Tensor) -> Tensor:
        # Pixels are already channels-last in memory, so the permutation copies nothing.
        return pooled(self._network, ((pixels - self._mean) / self._std).permute(0, 3, 1, 2)).float()


def extract_here(images: ImageRows, features: Features, device: torch.device) -> Iterator[int]:
    """Store the missing features from this process. Yields how many images are done, after each shard."""
    side = features.backbone.side
    extractor = Extractor(features.backbone, features.store.read(features.backbone.weights_file), device)
    for shard in features.missing_shards():
        rows = shard_rows(shard, features.images)
        features.write_shard(shard, extractor(read_pixels(images.files, [images.names[r] for r in rows], [side])[side]))
        yield rows.stop
    features.join_shards(images.digests)
